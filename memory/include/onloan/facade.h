// The facade: each place's chain of allocators. All calls work from any thread.
#ifndef ONLOAN_FACADE_H
#define ONLOAN_FACADE_H

#include <onloan/decorators.h>

OL_EXTERN_C_BEGIN

// The top of the place's chain, which lives for ever. Fails if the place can't be used here.
// Free each block through the pointer that allocated it, since ol_place_install changes the answer.
OL_CHECKED ol_status ol_place_allocator(ol_place place, ol_allocator **allocator);

// The allocator that serves the place by default, beneath its limit and statistics. It lives for
// ever; stack decorators on it and install the result.
OL_CHECKED ol_status ol_place_default(ol_place place, ol_allocator **allocator);

// Serves the place's later requests from `allocator`, or from the default again if it is NULL.
// The place's limit and statistics still apply. The caller keeps ownership, and may destroy it
// once it has been replaced and all its blocks are back. On SharedPlace it must pass on the
// default allocator's blocks unchanged, since other processes find them by their tokens.
OL_CHECKED ol_status ol_place_install(ol_place place, ol_allocator *allocator);

// Caps the place's `allocated` bytes, and shrinks its cache to fit. OL_NO_LIMIT removes the cap.
OL_CHECKED ol_status ol_place_set_limit(ol_place place, size_t bytes);

// Gives all the place's cached memory back to the system. Does nothing for a place never used.
// For CPUPlace it also trims the C library's heap, which holds every place's bookkeeping.
OL_CHECKED ol_status ol_place_empty_cache(ol_place place);

// The same for every place.
void ol_empty_caches(void);

OL_EXTERN_C_END
#endif
