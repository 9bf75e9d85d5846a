// The segments that this process owns, by size class: reuse of their blocks, and their removal.
// Calls need the shared source's lock.
#pragma once

#include "memory/shared/segments.h"

enum { OL_SHARED_GRAIN = 64 }; // every block's size and address are multiples of it

// An owned segment with an idle block of at least `size` bytes, or NULL.
ol_segment *ol_bins_find(size_t size);

// Likewise, taken from another member. Workers that take turns thus need no more large blocks than
// are in flight.
ol_segment *ol_bins_take(ol_store *store, size_t size);

// A new segment for such blocks.
OL_CHECKED ol_status ol_bins_add(ol_store *store, size_t size, ol_segment **segment);

// After this process has released a block of the segment, which need not be its own.
void ol_bins_on_release(ol_segment *segment);

// Frees every unused segment; or, as one round of the purge thread, those that have long been so.
void ol_bins_purge(bool everything);

// Before `size` more bytes are taken: frees unused segments, if they outweigh those in use.
void ol_bins_make_room(size_t size);

// A forked child owns nothing.
void ol_bins_reset_in_child(void);
