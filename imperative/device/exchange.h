// Handing device memory to other libraries. Streams are given in DLPack's numbering. Any thread.
#pragma once

#include "memory/core/device.h"

#include <onloan/tensor.h>

// Refuses the numbers that DLPack forbids for the place's device.
OL_CHECKED ol_status ol_stream_check(ol_place place, intptr_t stream);

// ol_tensor_acquire for a tensor on a device, on behalf of work that will run on `stream`. If the
// device can, others' pending work on the memory holds up that stream rather than the caller.
OL_CHECKED ol_status ol_device_acquire(const ol_tensor *tensor, ol_access_mode mode,
                                       intptr_t stream, ol_access *access);
