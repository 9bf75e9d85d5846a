// Device hooks: all that allocations and the gate know of the places that a device can reach.
#pragma once

#include <onloan/allocation.h>
#include <stdint.h>

// In an allocation's `streams`: any stream at all. The other bits are the device's to assign.
#define OL_UNKNOWN_STREAM (UINT64_C(1) << 63)

typedef struct ol_device_hooks {
  // Waits for the device work that other libraries have pending on a STREAMED allocation, as
  // ol_wait_until does. NULL if the place has no such wait.
  ol_status (*wait)(ol_allocation *allocation);
  // Frees the block of an owned allocation that has no references left.
  void (*free)(const ol_allocation *allocation);
} ol_device_hooks;

// By place kind; NULL where no device reaches the memory. The facade defines it.
extern const ol_device_hooks *const ol_devices[];
