// What all decorators share.
#pragma once

#include "memory/util/arithmetic.h"

#include <onloan/decorators.h>

// The first member of every decorator.
typedef struct ol_decorator {
  ol_allocator allocator;
  ol_allocator *beneath;
} ol_decorator;

// Zeroed heap memory for a decorator of `size` bytes, which `free` ends.
OL_CHECKED ol_status ol_decorator_create(const ol_allocator_ops *ops, ol_allocator *beneath,
                                         size_t size, ol_allocator **decorator);

// Fails unless `allocator` was created with `ops`.
OL_CHECKED ol_status ol_decorator_check(const ol_allocator *allocator, const ol_allocator_ops *ops);

// Operations that only pass the call down.
void ol_decorator_free(ol_allocator *self, const ol_block *block);
void ol_decorator_trim(ol_allocator *self);
ol_status ol_decorator_zero(ol_allocator *self, void *data, size_t size, void *stream);

// Leaves room for any padding without overflow.
#define OL_LARGEST_REQUEST (SIZE_MAX / 4)

// Fails if the size or the alignment is above OL_LARGEST_REQUEST.
OL_CHECKED ol_status ol_request_check(const ol_request *request);
