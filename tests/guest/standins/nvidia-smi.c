// Stands in for nvidia-smi. Like the real one, it needs a writable /sys, and refuses to reset a GPU that anyone holds.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "state.h"

static int reset(void)
{
	if (get("clients") || get("persistence")) {
		puts("The following GPUs could not be reset:\n  GPU 00000000:07:00.0: In use by another client");
		return 255;
	}
	sleep(get("reset_seconds"));
	if (get("wedged")) {
		puts("The following GPUs could not be reset:\n  GPU 00000000:07:00.0: Unknown Error");
		return 255;
	}
	if (!set("resets", get("resets") + 1))
		return 4;
	puts("GPU 00000000:07:00.0 was successfully reset.");
	return 0;
}

int main(int count, char **arguments)
{
	if (get("clients") < 0)
		return 9;
	for (int i = 1; i + 1 < count; i++)
		if (!strcmp(arguments[i], "-i") && strcmp(arguments[i + 1], UUID))
			return 6;
	for (int i = 1; i < count; i++) {
		if (!strcmp(arguments[i], "--gpu-reset"))
			return reset();
		if (!strcmp(arguments[i], "-pm") && i + 1 < count)
			return set("persistence", atoi(arguments[i + 1])) ? 0 : 4;
	}
	return 2;
}
