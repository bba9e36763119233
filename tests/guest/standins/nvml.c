// Stands in for NVML, with one A100. A function that is not here reads as "this driver does not have it".
#include <fcntl.h>
#include <string.h>

#include "state.h"

enum { OK = 0, TOO_SMALL = 7, DRIVER_NOT_LOADED = 9 };
struct pci { char old_address[16]; unsigned domain, bus, device, id, subsystem; char address[32]; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };

// The handle stays open, as the real library's does.
int nvmlInitWithFlags(unsigned flags) { return open("/dev/nvidia0", O_RDWR) < 0 ? DRIVER_NOT_LOADED : OK; }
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
	int pid = get("context"), room = *count;
	*count = pid > 0;
	if (*count && !room)
		return TOO_SMALL;
	if (*count)
		*processes = (struct process){.pid = pid};
	return OK;
}
