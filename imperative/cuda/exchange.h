// Handing device memory to other libraries, and taking it from them.
//
// Memory that has once been borrowed or acquired is taken to be in use on any stream. onloan waits
// for the whole device before it touches or reuses such memory, so neither an import nor the end of
// an export needs a call here, and no stream handle is kept beyond the call that names it.
#ifndef OL_IMPERATIVE_CUDA_EXCHANGE_H
#define OL_IMPERATIVE_CUDA_EXCHANGE_H

#include <onloan/tensor.h>

// DLPack's numbers for streams. Any value above these is a CUstream.
enum { OL_NO_STREAM = -1, OL_LEGACY_STREAM = 1, OL_PER_THREAD_STREAM = 2 };

// The stream that onloan names to producers, and reports as its current one. It lives for ever.
// Fails if the place can't be used here. Any thread.
OL_CHECKED ol_status ol_device_stream(ol_place place, void **stream);

// ol_tensor_acquire for a tensor on CUDAPlace, on behalf of work that will run on `stream`. Kernels
// that others have pending on the memory hold up that stream rather than the caller. Refuses 0 and
// numbers below -1. Any thread.
OL_CHECKED ol_status ol_device_acquire(const ol_tensor *tensor, ol_access_mode mode,
                                       intptr_t stream, ol_access *access);

#endif
