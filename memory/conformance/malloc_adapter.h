// Presents functions with malloc's interface to the kit: a library's, or those of a heap in a
// buffer.
#pragma once

#include "memory/conformance/step.h"

#include <onloan/conformance.h>

// Any function but the first two may be NULL.
typedef struct ol_malloc_functions {
  void *(*malloc)(size_t size);
  void (*free)(void *data);
  void *(*calloc)(size_t count, size_t size);
  void *(*realloc)(void *data, size_t size);
  int (*posix_memalign)(void **data, size_t alignment, size_t size);
  void *(*aligned_alloc)(size_t alignment, size_t size);
  void *(*memalign)(size_t alignment, size_t size);
  size_t (*usable_size)(void *data);
  void (*trim)(size_t one); // a padding for glibc, and "force" for mimalloc
} ol_malloc_functions;

typedef struct ol_malloc_adapter {
  ol_allocator allocator; // only frees and trims, since an ol_request can't tell which call to make
  ol_malloc_functions functions;
  size_t least_alignment; // of every block; 0 means that of any object that fits in it
  // The rest is for a library, which follows the C standard, and is fresh only in a new process.
  bool is_library, is_preloaded;
  void (*starve)(bool is_starved); // makes the system refuse more memory
} ol_malloc_adapter;

// Sets up `self->allocator`, and what `subject` must say of the functions. Call it once they are
// set.
void ol_adapter_complete(ol_malloc_adapter *self, ol_subject *subject);

// Makes the call for an OL_STEP_ALLOCATE or OL_STEP_MISALIGN. A refusal gives OL_ERROR_MEMORY, or
// OL_ERROR_RUNTIME if it was not made as POSIX says. `block->data` is set if there is a block.
OL_CHECKED ol_status ol_adapter_allocate(const ol_malloc_adapter *self, const ol_step *step,
                                         ol_block *block);

// The step with the alignment and the zeroing that its call promises.
ol_step ol_adapter_promise(const ol_malloc_adapter *self, ol_step step);

enum { OL_CALL_CAPACITY = 80 };

// Writes that call as C. `self` may be NULL, for an ol_allocator.
void ol_adapter_print(const ol_malloc_adapter *self, const ol_step *step,
                      char text[OL_CALL_CAPACITY]);
