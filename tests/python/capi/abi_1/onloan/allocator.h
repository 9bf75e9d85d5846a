// The raw allocator interface. Sources and decorators implement it, and stack in any order.
#ifndef ONLOAN_ALLOCATOR_H
#define ONLOAN_ALLOCATOR_H

#include <onloan/place.h>
#include <stddef.h>

OL_EXTERN_C_BEGIN

enum { OL_DEFAULT_ALIGNMENT = 64 };

typedef struct ol_request {
  size_t size;        // may be 0; the block still gets an address of its own
  size_t alignment;   // a power of two
  void *stream;       // the device stream that will use the block first, or NULL
  bool zeroed;        // the block must read as zeros
  bool no_finalizers; // the caller can't let owners of borrowed memory run their code now
} ol_request;

typedef struct ol_block {
  void *data;
  size_t size; // as requested
  void *token; // the allocator's own, so that its bookkeeping can live outside the block
} ol_block;

typedef struct ol_allocator ol_allocator;

// Every function but `destroy` may be called from any thread, concurrently.
typedef struct ol_allocator_ops {
  const char *name;
  // On failure, sets a message with ol_fail and leaves nothing allocated.
  ol_status (*allocate)(ol_allocator *self, const ol_request *request, ol_block *block);
  // Takes back a block exactly as `allocate` gave it, possibly on another thread.
  void (*free)(ol_allocator *self, const ol_block *block);
  // Returns cached memory to the allocator beneath, and trims that. May be NULL.
  void (*trim)(ol_allocator *self);
  // Frees the allocator, but not the one beneath it, once all its blocks are back. May be NULL.
  void (*destroy)(ol_allocator *self);
  // Clears part of a live block of memory that the host can't touch. NULL for host memory.
  ol_status (*zero)(ol_allocator *self, void *data, size_t size, void *stream);
} ol_allocator_ops;

// The first member of every allocator.
struct ol_allocator {
  const ol_allocator_ops *ops;
};

// The caller owns `*block` until it passes it to ol_free. Any thread.
static inline OL_CHECKED ol_status ol_allocate(ol_allocator *allocator, const ol_request *request,
                                               ol_block *block) {
  if (request->alignment == 0 || (request->alignment & (request->alignment - 1)) != 0)
    return ol_fail(OL_ERROR_VALUE, "alignment %zu is not a power of two", request->alignment);
  return allocator->ops->allocate(allocator, request, block);
}

static inline void ol_free(ol_allocator *allocator, const ol_block *block) {
  allocator->ops->free(allocator, block);
}

static inline void ol_allocator_trim(ol_allocator *allocator) {
  if (allocator->ops->trim) allocator->ops->trim(allocator);
}

static inline void ol_allocator_destroy(ol_allocator *allocator) {
  if (allocator && allocator->ops->destroy) allocator->ops->destroy(allocator);
}

static inline OL_CHECKED ol_status ol_allocator_zero(ol_allocator *allocator, void *data,
                                                     size_t size, void *stream) {
  if (allocator->ops->zero) return allocator->ops->zero(allocator, data, size, stream);
  return ol_fail(OL_ERROR_RUNTIME, "the %s allocator can't clear device memory",
                 allocator->ops->name);
}

// Aligned host memory from the operating system. Large blocks are mappings whose pages stay
// untouched even when zeroed, and use huge pages where they can. Lives for ever.
ol_allocator *ol_system_allocator(void);

OL_EXTERN_C_END
#endif
