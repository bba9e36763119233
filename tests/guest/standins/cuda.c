// Stands in for libcuda. It does the canary kernel's arithmetic on the CPU, so the agent has real results to check.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

enum { OK = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, LAUNCH_FAILED = 719, SMS = 2 };

int cuInit(unsigned flags) { return open("/dev/nvidia0", O_RDWR) < 0 ? NO_DEVICE : OK; }
int cuDeviceGetByPCIBusId(int *device, const char *address) { return *device = 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return !(*value = SMS); }
int cuDevicePrimaryCtxRetain(void **context, int device) { return OK; }
int cuCtxSetCurrent(void *context) { return OK; }
int cuModuleLoadData(void **module, const void *ptx) { return OK; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return OK; }
int cuMemAlloc_v2(void **memory, size_t size) { return (*memory = malloc(size)) ? OK : OUT_OF_MEMORY; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int cuCtxSynchronize(void) { return get("wedged") ? LAUNCH_FAILED : OK; }

int cuLaunchKernel(void *function, unsigned blocks, unsigned y, unsigned z, unsigned width, unsigned height,
		   unsigned depth, unsigned shared, void *stream, void **arguments, void **extra)
{
	uint32_t *out = *(uint32_t **)arguments[0], *ran_on = *(uint32_t **)arguments[1], **word = (uint32_t **)arguments;
	uint32_t seed = *word[2], period = *word[3], rounds = *word[4], mask = *word[5], words = blocks * width;

	for (uint32_t i = 0; i < period && i < words; i++) {
		uint32_t x = seed + i;
		for (uint32_t left = rounds; left; left--) {
			x = x * 747796405u + left;
			x ^= x >> 15;
		}
		out[i] = x ^ mask;
	}
	for (uint32_t i = period; i < words; i += period)
		memcpy(out + i, out, sizeof *out * (words - i < period ? words - i : period));
	for (uint32_t block = 0; block < blocks; block++)
		ran_on[block] = block % SMS;
	return OK;
}
