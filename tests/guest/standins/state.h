// The stand-in kernel module's parameters.
#include <stdio.h>

#define UUID "GPU-5a1d0c52-7b1e-4f6a-9c3d-2e8f41b7a690"

static inline FILE *parameter(const char *name, const char *mode)
{
	char path[128];
	snprintf(path, sizeof path, "/sys/module/nvidia/parameters/%s", name);
	return fopen(path, mode);
}

static inline int get(const char *name)
{
	int value = -1;
	FILE *file = parameter(name, "r");
	if (file && fscanf(file, "%d", &value) != 1)
		value = -1;
	if (file)
		fclose(file);
	return value;
}

static inline int set(const char *name, int value)
{
	FILE *file = parameter(name, "w");
	return file && fprintf(file, "%d", value) > 0 && fclose(file) == 0;
}
