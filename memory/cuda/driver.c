#include "memory/cuda/driver.h"

#include "memory/async/queue.h"
#include "memory/core/hooks.h"
#include "memory/os/fork.h"
#include "memory/os/wait.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_PATIENCE_NANOSECONDS = 2000000000 };

typedef enum phase { UNLOADED, RUNNING, FORKED, EXITING } phase;

ol_cuda_api ol_cu;
_Atomic uint32_t ol_cuda_open_devices;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // for loading and opening
static _Atomic phase current_phase;
static _Atomic int live_scopes;
static int device_count;
static ol_cu_context contexts[OL_MAX_CUDA_DEVICES];

OL_COLD ol_status ol_cuda_fail(ol_cu_result result, const char *to) {
  const char *text = NULL;
  if (ol_cu.cuGetErrorString(result, &text) != OL_CUDA_SUCCESS) text = "unknown error";
  return ol_fail(result == OL_CUDA_ERROR_OUT_OF_MEMORY ? OL_ERROR_MEMORY : OL_ERROR_RUNTIME,
                 "CUDA failed to %s: %s (error %u)", to, text, result);
}

bool ol_cuda_is_over(void) { return current_phase >= FORKED; }

static ol_status refuse_if_over(void) {
  if (current_phase == FORKED)
    return ol_fail(OL_ERROR_RUNTIME, "CUDA can't be used in a process that was forked after CUDA "
                                     "started; start it with the 'spawn' or 'forkserver' method");
  if (current_phase == EXITING)
    return ol_fail(OL_ERROR_RUNTIME, "CUDA can't be used while the process exits");
  return OL_OK;
}

// Registered after the driver's own exit handler, so it runs before the driver is torn down.
static void close_at_exit(void) {
  if (ol_cuda_is_over()) return;
  ol_queue_pause();
  current_phase = EXITING;
  ol_cuda_open_devices = 0;
  ol_queue_resume();
  for (int64_t start = 0; live_scopes && ol_back_off(&start) < EXIT_PATIENCE_NANOSECONDS;) {
  }
}

static ol_status find_functions(void *library) {
  static const struct {
    const char *symbol;
    size_t offset;
  } functions[] = {
#define OL_ROW(name, suffix, ...) {#name suffix, offsetof(ol_cuda_api, name)},
      OL_CUDA_FUNCTIONS(OL_ROW)
#undef OL_ROW
  };
  for (size_t i = 0; i < OL_COUNT_OF(functions); i++) {
    void *function = dlsym(library, functions[i].symbol);
    if (!function)
      return ol_fail(OL_ERROR_RUNTIME,
                     "the NVIDIA driver is too old: it lacks %s, and one for CUDA 12.5 or later "
                     "is needed",
                     functions[i].symbol);
    memcpy((char *)&ol_cu + functions[i].offset, &function, sizeof function);
  }
  return OL_OK;
}

static ol_status load(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    return ol_fail(OL_ERROR_RUNTIME, "CUDA needs a GPU, and no NVIDIA driver is installed (%s)",
                   dlerror());
  OL_TRY(find_functions(library));
  const ol_cu_result result = ol_cu.cuInit(0);
  if (result == OL_CUDA_ERROR_NO_DEVICE)
    return ol_fail(OL_ERROR_RUNTIME, "CUDA needs a GPU, and the NVIDIA driver sees none");
  // This is how the driver answers in the child of a process where another library started it.
  if (result == OL_CUDA_ERROR_NOT_INITIALIZED)
    return ol_cuda_fail(result, "start, as it does in a process that was forked after CUDA "
                                "started; use the 'spawn' or 'forkserver' method");
  OL_TRY(ol_cuda_check(result, "start"));
  OL_TRY(ol_cuda_check(ol_cu.cuDeviceGetCount(&device_count), "count the devices"));
  if (atexit(close_at_exit) != 0) return ol_fail(OL_ERROR_MEMORY, "out of memory for CUDA");
  current_phase = RUNNING;
  return OL_OK;
}

static ol_status retain_context(int device) {
  if (device >= device_count)
    return ol_fail(OL_ERROR_VALUE, "bad CUDA device id %d: the driver sees %d GPU%s", device,
                   device_count, device_count == 1 ? "" : "s");
  int handle = 0;
  OL_TRY(ol_cuda_check(ol_cu.cuDeviceGet(&handle, device), "find the device"));
  OL_TRY(ol_cuda_check(ol_cu.cuDevicePrimaryCtxRetain(&contexts[device], handle),
                       "start the device's context"));
  ol_cuda_open_devices |= 1U << device;
  return OL_OK;
}

// Loads the driver, and opens `device` unless it is negative. Both take a good part of a second.
static ol_status start(int device) {
  OL_TRY(refuse_if_over());
  void *token = ol_hooks.enter_wait();
  pthread_mutex_lock(&lock);
  ol_status status = current_phase == UNLOADED ? load() : OL_OK;
  if (status == OL_OK && device >= 0 && !contexts[device]) status = retain_context(device);
  pthread_mutex_unlock(&lock);
  ol_hooks.leave_wait(token);
  return status;
}

OL_COLD ol_status ol_cuda_open_slowly(int device) { return start(device); }

ol_status ol_cuda_count_devices(int *count) {
  if (current_phase != RUNNING) OL_TRY(start(-1));
  *count = device_count < OL_MAX_CUDA_DEVICES ? device_count : OL_MAX_CUDA_DEVICES;
  return OL_OK;
}

bool ol_cuda_is_active(int device) {
  if (ol_cuda_open_devices >> device & 1) return true;
  int handle = 0, active = 0;
  unsigned flags = 0;
  return ol_cu.cuDeviceGet(&handle, device) == OL_CUDA_SUCCESS &&
         ol_cu.cuDevicePrimaryCtxGetState(handle, &flags, &active) == OL_CUDA_SUCCESS && active;
}

ol_status ol_cuda_find_active_device(int *device) {
  int count = 0, found = 0;
  OL_TRY(ol_cuda_count_devices(&count));
  while (found < count && !ol_cuda_is_active(found)) found++;
  *device = found < count ? found : 0;
  return OL_OK;
}

ol_cu_context ol_cuda_context(int device) { return contexts[device]; }

ol_status ol_cuda_enter(int device, ol_cuda_scope *scope) {
  OL_TRY(ol_cuda_open(device));
  *scope =
      (ol_cuda_scope){contexts[device], OL_CU_STREAM_CAPTURE_MODE_RELAXED, ol_hooks.enter_wait()};
  live_scopes++; // before the look, so that either this thread or close_at_exit sees the other
  ol_status status = refuse_if_over();
  if (status == OL_OK)
    status = ol_cuda_check(ol_cu.cuCtxPushCurrent(scope->context), "enter the device's context");
  if (OL_LIKELY(status == OL_OK)) {
    // Otherwise an allocation or a wait here would break a graph that torch is capturing.
    ol_cu.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return OL_OK;
  }
  live_scopes--;
  ol_hooks.leave_wait(scope->wait_token);
  return status;
}

void ol_cuda_leave(ol_cuda_scope *scope) {
  ol_cu.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
  ol_cu.cuCtxPopCurrent(&scope->context);
  live_scopes--;
  ol_hooks.leave_wait(scope->wait_token);
}

static void close_in_child(void) {
  if (current_phase == RUNNING) current_phase = FORKED;
  ol_cuda_open_devices = 0;
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock, .child = close_in_child};
  ol_fork_register(OL_FORK_SOURCES, &handler);
}
