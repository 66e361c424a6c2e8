// Stands in for libnvidia-ml.so.1: an A100, an H100 with one MIG device, and another A100.
// $FAIL has a function's name and a status for it to return.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  int major, minor;
  const char *name, *uuid;
} Device;

static Device devices[] = {
    {8, 0, "A100", "GPU-aa11"}, {9, 0, "H100", "GPU-bb22"}, {8, 0, "A100", "GPU-aa33"}};
static Device partition = {0, 0, "H100 MIG", "MIG-cc44"};
int users, starts;

static int status_of(const char *function) {
  const char *fail = getenv("FAIL");
  size_t length = strlen(function);
  if (fail && !strncmp(fail, function, length) && fail[length] == ' ') return atoi(fail + length);
  return users || !strcmp(function, "nvmlInit_v2") ? 0 : 1;
}

#define ENTER \
  if (status_of(__func__)) return status_of(__func__)

const char *nvmlErrorString(int status) {
  return status == 18 ? "Driver/library version mismatch" : "Insufficient Permissions";
}

int nvmlInit_v2(void) {
  ENTER;
  users++, starts++;
  return 0;
}

int nvmlShutdown(void) { return users-- ? 0 : 1; }

int nvmlSystemGetCudaDriverVersion(int *version) {
  ENTER;
  *version = 12040;
  return 0;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
  ENTER;
  *version = 13010;
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  ENTER;
  *count = 3;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **device) {
  ENTER;
  if (getenv("LOST") && atoi(getenv("LOST")) == (int)index) return 15;
  *device = &devices[index];
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(Device *device, int *major, int *minor) {
  ENTER;
  *major = device->major, *minor = device->minor;
  return 0;
}

int nvmlDeviceGetName(Device *device, char *text, unsigned size) {
  ENTER;
  return snprintf(text, size, "%s", device->name) < (int)size ? 0 : 7;
}

int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) {
  ENTER;
  return snprintf(text, size, "%s", device->uuid) < (int)size ? 0 : 7;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) {
  ENTER;
  *count = 7;
  return device->major == 9 ? 0 : 3;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned index, Device **found) {
  ENTER;
  *found = &partition;
  return device->major == 9 && index == 2 ? 0 : 6;
}
