// Ordering after other libraries' streams.
//
// A stream's handle is undefined once it is destroyed, and nobody reports that, so no handle is
// kept. Memory is *followed* while it has only been exchanged with the framework, on the legacy
// stream. Its uses come after that stream and the framework's current one, as the framework's own
// would. Any other exchange sets OL_ALLOCATION_ON_ANY_STREAM, and then they come after the whole
// context. Any thread.
#pragma once

#include "memory/core/device.h"
#include "memory/cuda/driver.h"

#define OL_LEGACY_HANDLE ((ol_cu_stream)OL_LEGACY_STREAM)

// Gives the calling thread's current stream in the framework, or NULL for the legacy one. Needs no
// GIL. NULL until a framework is found, and then set for good.
typedef ol_cu_stream ol_stream_finder(int device);
extern ol_stream_finder *_Atomic ol_framework_stream;

// Whether a consumer may be another library, with a current stream of its own.
extern _Atomic bool ol_framework_has_rivals;

// The framework's, or the legacy one if there is no framework.
ol_cu_stream ol_current_stream(int device);

// Says that an allocation, which has just been borrowed, is the framework's.
void ol_follow_import(ol_allocation *allocation);

// The CUDAPlace that `address` belongs to. NULL belongs to the first device that is in use.
OL_CHECKED ol_status ol_cuda_locate(const void *address, ol_place *place);
