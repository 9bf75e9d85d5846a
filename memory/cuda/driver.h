// The CUDA driver, loaded at first use, and the primary context of each device. Any thread.
#pragma once

#include "memory/cuda/api.h"
#include "memory/util/compiler.h"

#include <onloan/place.h>

// Valid once any call below has succeeded.
extern ol_cuda_api ol_cu;

// The devices that are open and usable, a bit for each.
extern _Atomic uint32_t ol_cuda_open_devices;

// Loads the driver, and gives the number of devices that places can name.
OL_CHECKED ol_status ol_cuda_count_devices(int *count);

// Whether any library in the process has started the device's primary context.
bool ol_cuda_is_active(int device);

// The first such device, or 0: so a process that works on another GPU starts no context on the
// first.
OL_CHECKED ol_status ol_cuda_find_active_device(int *device);

OL_CHECKED ol_status ol_cuda_open_slowly(int device);

// Fails, saying why, if the device can't be used. May release the GIL.
static inline OL_CHECKED ol_status ol_cuda_open(int device) {
  if (OL_LIKELY(ol_load_acquire(&ol_cuda_open_devices) >> device & 1)) return OL_OK;
  return ol_cuda_open_slowly(device);
}

// True at exit and in a forked child, where the driver must not be called again.
bool ol_cuda_is_over(void);

// A stretch of driver calls on one device. It releases the GIL, since any of them may block.
typedef struct ol_cuda_scope {
  ol_cu_context context;
  unsigned capture_mode;
  void *wait_token;
} ol_cuda_scope;

// Opens the device and makes its primary context current. Hold no lock.
OL_CHECKED ol_status ol_cuda_enter(int device, ol_cuda_scope *scope);

// Leaves the thread as ol_cuda_enter found it.
void ol_cuda_leave(ol_cuda_scope *scope);

// Of a device that is open.
ol_cu_context ol_cuda_context(int device);

// Sets the message for a call that failed while onloan tried `to`.
OL_CHECKED ol_status ol_cuda_fail(ol_cu_result result, const char *to);

static inline OL_CHECKED ol_status ol_cuda_check(ol_cu_result result, const char *to) {
  return OL_LIKELY(result == OL_CUDA_SUCCESS) ? OL_OK : ol_cuda_fail(result, to);
}

static inline ol_cu_address ol_cuda_address(const void *data) { return (uintptr_t)data; }
