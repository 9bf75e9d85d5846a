// The source of CUDAPinnedPlace.
#pragma once

#include <onloan/allocator.h>

// ol_cuda_source for that place.
OL_CHECKED ol_status ol_pinned_source(ol_allocator **source);
