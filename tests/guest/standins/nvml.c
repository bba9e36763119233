// Stands in for NVML, with one A100. A function that is not here reads as "this driver does not have it".
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "state.h"

enum { OK = 0, NOT_FOUND = 6, TOO_SMALL = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10 };
enum { XID_EVENT = 8, NO_INSTANCE = -1, POLL_MILLISECONDS = 500 };
struct pci { char old_address[16]; unsigned domain, bus, device, id, subsystem; char address[32]; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
struct memory { unsigned long long total, free, used; };
struct event { const void *gpu; unsigned long long type, xid; unsigned gpu_instance, compute_instance; };
struct event_set { unsigned long long types; int xids_seen; };

// As with the real library, the GPU stays open until each start has had its shutdown.
static int device, users;

int nvmlInitWithFlags(unsigned flags)
{
	if (!users && (device = open("/dev/nvidia0", O_RDWR)) < 0)
		return DRIVER_NOT_LOADED;
	users++;
	return OK;
}

int nvmlShutdown(void)
{
	if (users && !--users)
		close(device);
	return OK;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return !strcpy(text, "580.95.05"); }
int nvmlDeviceGetCount_v2(unsigned *count) { return !(*count = 1); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const void **gpu) { return !(*gpu = UUID); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, const void **gpu) { return !(*gpu = UUID); }
int nvmlDeviceGetPciInfo_v3(void *gpu, struct pci *pci) { return !strcpy(pci->address, "00000000:07:00.0"); }
int nvmlDeviceGetUUID(void *gpu, char *text, unsigned size) { return !strcpy(text, UUID); }
int nvmlDeviceGetName(void *gpu, char *text, unsigned size) { return !strcpy(text, "Stand-in A100"); }
int nvmlDeviceGetMinorNumber(void *gpu, unsigned *minor) { return *minor = 0; }
int nvmlDeviceGetArchitecture(void *gpu, unsigned *ampere) { return !(*ampere = 7); }
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *milliwatts) { return !(*milliwatts = 60000); }
int nvmlDeviceGetMigMode(void *gpu, unsigned *now, unsigned *pending) { return *now = *pending = 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, const void **gpu)
{
	*gpu = UUID;
	return strcmp(uuid, UUID) ? NOT_FOUND : OK;
}

int nvmlDeviceGetCudaComputeCapability(void *gpu, int *major, int *minor)
{
	*major = 8, *minor = 0;
	return OK;
}

int nvmlDeviceGetMemoryInfo(void *gpu, struct memory *memory)
{
	unsigned long long total = 80ull << 30, used = get("context") > 0 ? total / 2 : 0;
	*memory = (struct memory){total, total - used, used};
	return OK;
}

int nvmlDeviceGetPersistenceMode(void *gpu, int *mode)
{
	*mode = get("persistence");
	return OK;
}

int nvmlDeviceGetUtilizationRates(void *gpu, unsigned percent[2])
{
	percent[0] = percent[1] = get("context") ? 60 : 0;
	return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct process *processes)
{
	int pid = get("context"), capacity = *count;
	*count = pid > 0;
	if (*count && !capacity)
		return TOO_SMALL;
	if (*count)
		*processes = (struct process){.pid = pid};
	return OK;
}

// NVIDIA's device plugin learns of an Xid through an event set.
int nvmlDeviceGetSupportedEventTypes(void *gpu, unsigned long long *types) { return !(*types = XID_EVENT); }
int nvmlEventSetCreate(struct event_set **set) { return !(*set = calloc(1, sizeof **set)); }

int nvmlEventSetFree(struct event_set *set)
{
	free(set);
	return OK;
}

int nvmlDeviceRegisterEvents(void *gpu, unsigned long long types, struct event_set *set)
{
	*set = (struct event_set){types, get("xids")};
	return OK;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned milliseconds)
{
	for (unsigned waited = 0; waited < milliseconds; waited += POLL_MILLISECONDS) {
		if (set->types & XID_EVENT && get("xids") > set->xids_seen) {
			set->xids_seen++;
			*event = (struct event){UUID, XID_EVENT, get("last_xid"), NO_INSTANCE, NO_INSTANCE};
			return OK;
		}
		usleep(POLL_MILLISECONDS * 1000);
	}
	return TIMEOUT;
}
