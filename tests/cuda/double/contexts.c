// Devices and contexts, and the controls through which tests watch and break the double.
#include "tests/cuda/double/double.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

pthread_mutex_t double_lock = PTHREAD_MUTEX_INITIALIZER;

static struct CUctx_st contexts[DEVICE_COUNT];
static _Atomic pid_t started_in;
static OL_THREAD_LOCAL ol_cu_context stack[8];
static OL_THREAD_LOCAL int depth;
static OL_THREAD_LOCAL unsigned capture_mode;

static struct {
  const char *name;
  long count;
} calls[80];

static struct {
  char prefix[64];
  int countdown;
  ol_cu_result error;
} fault;

void violation(const char *what) {
  (void)fprintf(stderr, "the CUDA double caught %s\n", what);
  abort();
}

static bool starts_with(const char *name, const char *prefix) {
  return strncmp(name, prefix, strlen(prefix)) == 0;
}

// Fails the `nth` call from now whose name starts with `prefix`; 0 disarms. Returns how many calls
// the previous fault still had to go.
int double_fail(const char *prefix, int nth, ol_cu_result error) {
  pthread_mutex_lock(&double_lock);
  const int left = fault.countdown;
  (void)snprintf(fault.prefix, sizeof fault.prefix, "%s", prefix);
  fault.countdown = nth;
  fault.error = error;
  pthread_mutex_unlock(&double_lock);
  return left;
}

long double_count_calls(const char *prefix) {
  long total = 0;
  pthread_mutex_lock(&double_lock);
  for (int i = 0; calls[i].name; i++) total += starts_with(calls[i].name, prefix) * calls[i].count;
  pthread_mutex_unlock(&double_lock);
  return total;
}

ol_cu_result begin_call(const char *name, bool needs_context) {
  if (started_in != getpid()) return OL_CUDA_ERROR_NOT_INITIALIZED;
  if (needs_context && !depth) return ERROR_INVALID_CONTEXT;
  pthread_mutex_lock(&double_lock);
  int row = 0;
  while (calls[row].name && calls[row].name != name) row++;
  calls[row].name = name;
  calls[row].count++;
  const bool counts = fault.countdown && starts_with(name, fault.prefix);
  fault.countdown -= counts;
  const bool fails = counts && !fault.countdown;
  const ol_cu_result result = fails ? fault.error : OL_CUDA_SUCCESS;
  pthread_mutex_unlock(&double_lock);
  return result;
}

ol_cu_context current_context(void) { return depth ? stack[depth - 1] : NULL; }

unsigned current_capture_mode(void) { return capture_mode; }

int ordinal_of(ol_cu_context context) { return (int)(context - contexts); }

ol_cu_result cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (flags) return ERROR_INVALID_VALUE;
  if (visible && !*visible) return OL_CUDA_ERROR_NO_DEVICE;
  if (!started_in) started_in = getpid();
  return begin_call(__func__, false);
}

ol_cu_result cuGetErrorString(ol_cu_result error, const char **text) {
  *text = error == OL_CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an error of the double";
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuDeviceGetCount(int *count) {
  BEGIN(false);
  *count = DEVICE_COUNT;
  return OL_CUDA_SUCCESS;
}

// Handles differ from ordinals, as they may.
enum { FIRST_HANDLE = 100 };

ol_cu_result cuDeviceGet(int *device, int ordinal) {
  BEGIN(false);
  *device = FIRST_HANDLE + ordinal;
  return ordinal >= 0 && ordinal < DEVICE_COUNT ? OL_CUDA_SUCCESS : ERROR_INVALID_DEVICE;
}

static ol_cu_context context_of(int device) {
  if (device < FIRST_HANDLE || device >= FIRST_HANDLE + DEVICE_COUNT) violation("a made-up device");
  return &contexts[device - FIRST_HANDLE];
}

ol_cu_result cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  BEGIN(false);
  pthread_mutex_lock(&double_lock);
  *flags = 0;
  *active = context_of(device)->is_active;
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuDevicePrimaryCtxRetain(ol_cu_context *context, int device) {
  BEGIN(false);
  pthread_mutex_lock(&double_lock);
  *context = context_of(device);
  (*context)->is_active = true;
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuCtxPushCurrent_v2(ol_cu_context context) {
  BEGIN(false);
  if (!context) return ERROR_INVALID_CONTEXT;
  if (depth == OL_COUNT_OF(stack)) violation("contexts that are pushed and never popped");
  stack[depth++] = context;
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuCtxPopCurrent_v2(ol_cu_context *context) {
  if (!depth) violation("a pop without a push");
  *context = stack[--depth];
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuCtxGetCurrent(ol_cu_context *context) {
  *context = current_context();
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuThreadExchangeStreamCaptureMode(unsigned *mode) {
  const unsigned previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return OL_CUDA_SUCCESS;
}
