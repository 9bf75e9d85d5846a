// Devices of your own. A registered place gets the pool, the limit, the statistics and transfers
// with any strides and dtype.
#ifndef ONLOAN_DEVICE_H
#define ONLOAN_DEVICE_H

#include <onloan/allocator.h>

OL_EXTERN_C_BEGIN

enum { OL_MAX_REGISTERED_PLACES = 16 }; // each device of each kind counts

// One side of a copy: rows of bytes that start `pitch` apart, which is no less than their size.
typedef struct ol_pitched {
  ol_place place;
  void *data;
  size_t pitch;
} ol_pitched;

// A kind of device. Each function gets `context`, may be called from any thread, concurrently and
// without the GIL, and fails through ol_fail.
typedef struct ol_device {
  const char *name;    // an identifier of at most 40 characters, such as "OpenCLPlace"
  int32_t dlpack_type; // its DLDeviceType
  int32_t count;       // of devices, whose ids start at 0
  void *context;

  // Gives the device's allocator, which lives for ever and has `zero`. onloan adds offsets to its
  // addresses, and never reads through them. This is asked on every use of the place, so it should
  // be cheap, and it can refuse a forked child. It and the allocator may be called with the GIL
  // held.
  ol_status (*open)(void *context, ol_place place, ol_allocator **source);

  // Copies `count` rows of `size` bytes, and is complete on return. Neither number is 0, and the
  // sides don't overlap. Each is host memory or a device of this kind, and one is such a device.
  ol_status (*copy)(void *context, const ol_pitched *to, const ol_pitched *from, size_t size,
                    size_t count);

  // Returns once all the work that anyone has given the device is done. onloan calls it before it
  // uses or reuses memory whose address has left it. May be NULL if there are fences.
  ol_status (*wait)(void *context, ol_place place);

  // All three or none. A fence stands behind all the work that the device has when it is created.
  // With them, freed blocks come back with no wait, and Ctrl-C ends a wait.
  ol_status (*create_fence)(void *context, ol_place place, void **fence);
  ol_status (*poll_fence)(void *context, void *fence, bool *is_passed);
  void (*destroy_fence)(void *context, void *fence);
} ol_device;

// Adds a kind of place for the life of the process, and gives its device 0; set `device` for the
// others. The struct and the name are copied. The name and the DLPack type must be new. Any thread.
OL_CHECKED ol_status ol_place_register(const ol_device *device, ol_place *place);

// The place with that name, such as "OpenCLPlace" or "CUDAPlace", and that id. Any thread.
OL_CHECKED ol_status ol_place_find(const char *name, int32_t id, ol_place *place);

OL_EXTERN_C_END
#endif
