// Handing device memory to other libraries, and taking it from them. Each allocation keeps the set
// of streams that have been named for it, and its later uses are ordered after those. Streams are
// given in DLPack's numbering. All calls work from any thread.
#pragma once

#include "memory/cuda/streams.h"

#include <onloan/tensor.h>

// Not DLPack's: the framework's current stream, for a consumer that is told which that is.
enum { OL_CURRENT_STREAM = INT32_MIN };

// Refuses 0 and the numbers below -1.
OL_CHECKED ol_status ol_stream_check(intptr_t stream);

// ol_tensor_acquire for a tensor on CUDAPlace, on behalf of work that will run on `stream`. Kernels
// that others have pending on the memory hold up that stream rather than the caller. With
// OL_CURRENT_STREAM only those on tracked streams do, so that the device is never synchronised.
OL_CHECKED ol_status ol_device_acquire(const ol_tensor *tensor, ol_access_mode mode,
                                       intptr_t stream, ol_access *access);

// ol_gate_escape for a tensor on CUDAPlace. Gives the stream that its new user must wait for, which
// covers the pending work on tracked streams, or OL_NO_STREAM if there is none.
OL_CHECKED ol_status ol_device_escape(const ol_tensor *tensor, intptr_t *stream);

// Says that the producer of a tensor on CUDAPlace, which has just been imported, has ordered its
// work on `stream`. Without this call the tensor's uses wait for the whole device.
void ol_device_note_import(const ol_tensor *tensor, intptr_t stream);

// The CUDAPlace that `address` belongs to. NULL belongs to the first device that is in use.
OL_CHECKED ol_status ol_device_locate(const void *address, ol_place *place);
