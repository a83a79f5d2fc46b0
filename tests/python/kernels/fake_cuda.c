// A CUDA driver that runs no kernel. It keeps memory on the host, and prints each launch and graph call.
// Define INIT_STATUS as what cuInit gives, and CAPABILITY as the device's major version.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int contexts, capturing;

static int note(const char* call) { return puts(call), fflush(stdout); }
static int needs_context(void) { return contexts > 0 ? 0 : 201; }
static int give(void** handle) { return *handle = &contexts, needs_context(); }
static int allocate(void** block, size_t bytes) {
  return posix_memalign(block, 256, bytes) || needs_context();
}
static int copy(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), needs_context(); }

int cuInit(unsigned flags) { return INIT_STATUS; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDeviceGetName(char* name, int length, int device) { return strncpy(name, "Fake", length), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  return *value = which == 75 ? CAPABILITY : which == 76 ? 0 : which == 1 ? 256 : 1 << 16, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = &contexts, 0; }
int cuCtxPushCurrent_v2(void* context) { return ++contexts, 0; }
int cuCtxPopCurrent_v2(void** context) { return --contexts, 0; }
int cuStreamCreate(void** stream, unsigned flags) { return give(stream); }
int cuStreamSynchronize(void* stream) { return capturing ? 900 : needs_context(); }
int cuMemAlloc_v2(void** block, size_t bytes) { return allocate(block, bytes); }
int cuMemAllocHost_v2(void** block, size_t bytes) { return allocate(block, bytes); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* s) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* s) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* s) { return copy(to, from, bytes); }
int cuModuleLoadData(void** module, const char* ptx) { return *module = strdup(ptx), needs_context(); }
int cuModuleGetFunction(void** function, char* ptx, const char* name) {
  return strstr(ptx, name) ? give(function) : 500;
}
int cuFuncSetAttribute(void* function, int which, int value) { return needs_context(); }
int cuLaunchKernel(void* function, unsigned blocks, unsigned y, unsigned z, unsigned threads) {
  return printf("launch %ux%u\n", blocks, threads), fflush(stdout), needs_context();
}
int cuStreamBeginCapture_v2(void* stream, int mode) { return capturing = 1, note("capture"); }
int cuStreamEndCapture(void* stream, void** graph) { return capturing = 0, give(graph); }
int cuGraphInstantiateWithFlags(void** executable, void* graph, size_t flags) {
  return graph ? give(executable) : 1;
}
int cuGraphLaunch(void* executable, void* stream) { return executable ? note("replay") : 1; }
