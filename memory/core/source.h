// The sources at the bottom of the chains of the places other than CPUPlace. Each lives for ever.
#pragma once

#include <onloan/allocator.h>

// Reuses its own blocks, since only it knows when other processes are done with them, and keeps
// SharedPlace's `reserved` gauge. No pool goes on top of it.
OL_CHECKED ol_status ol_shared_source(ol_allocator **source);

// For CUDAPlace and CUDAPinnedPlace. Cheap after the first call, and asked on every use of the
// place, so that a forked child gets an error instead of its parent's cached blocks.
OL_CHECKED ol_status ol_cuda_source(ol_place place, ol_allocator **source);

// Whether `address` lies in a live block of SharedPlace, or of CUDAPinnedPlace.
bool ol_shared_source_holds(const void *address);
bool ol_pinned_source_holds(const void *address);
