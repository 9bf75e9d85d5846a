// malloc and its kin on a host place, for libraries that hand back nothing but the pointer.
//
// A block is aligned to OL_DEFAULT_ALIGNMENT and has no header, so the place's limit, statistics
// and debug allocator see its exact size. The calls work from any thread, and run no owner's
// finalizer. On failure they return NULL, and ol_last_error says why.
#ifndef ONLOAN_MALLOC_H
#define ONLOAN_MALLOC_H

#include <onloan/allocator.h>

OL_EXTERN_C_BEGIN

// The caller owns the block until it passes it to ol_malloc_free. A size of 0 gives an address too.
OL_CHECKED void *ol_malloc(ol_place place, size_t size);
OL_CHECKED void *ol_calloc(ol_place place, size_t count, size_t size);

// Moves a block's bytes into a new one on `place`, and frees it. `data` may be NULL. On failure the
// old block is still the caller's.
OL_CHECKED void *ol_realloc(ol_place place, void *data, size_t size);

// Both do nothing, and return false, unless `data` is a live block from the calls above.
bool ol_malloc_free(void *data);
bool ol_malloc_size(const void *data, size_t *size);

OL_EXTERN_C_END
#endif
