#include "memory/conformance/buffer_heap.h"

enum { DEFAULT_SIZE = 1 << 20, BUFFER_ALIGNMENT = 4096 };

// malloc's interface has no context.
static struct {
  ol_malloc_adapter adapter;
  ol_subject subject;
  ol_allocator *beneath; // whose red zones show a write outside the buffer
  ol_block buffer;
  void *heap;
} current;

static void *allocate(size_t size) { return current.subject.heap.allocate(current.heap, size); }

static void free_block(void *data) { current.subject.heap.free(current.heap, data); }

static void *reallocate(void *data, size_t size) {
  return current.subject.heap.reallocate(current.heap, data, size);
}

static void *allocate_aligned(size_t alignment, size_t size) {
  return current.subject.heap.allocate_aligned(current.heap, alignment, size);
}

static void destroy(void *context, ol_allocator *allocator) {
  (void)context, (void)allocator;
  ol_free(current.beneath, &current.buffer);
}

static ol_status create(void *context, ol_allocator *beneath, ol_allocator **allocator) {
  const size_t size = current.subject.capacity;
  current.beneath = beneath;
  OL_TRY(ol_allocate(beneath, &(ol_request){size, BUFFER_ALIGNMENT}, &current.buffer));
  *allocator = &current.adapter.allocator;
  current.heap = current.subject.heap.init(current.buffer.data, size);
  if (current.heap) return OL_OK;
  destroy(context, *allocator);
  return ol_fail(OL_ERROR_RUNTIME, "`init` gave NULL for a buffer of %zu bytes", size);
}

ol_status ol_buffer_heap_adapt(ol_subject *subject, const ol_malloc_adapter **adapter) {
  const ol_buffer_heap *heap = &subject->heap;
  if (!heap->allocate || !heap->free)
    return ol_fail(OL_ERROR_VALUE, "a heap needs `init`, `allocate` and `free`");
  if (heap->alignment & (heap->alignment - 1) || heap->alignment > BUFFER_ALIGNMENT)
    return ol_fail(OL_ERROR_VALUE, "a heap's alignment must be a power of two up to %d, not %zu",
                   BUFFER_ALIGNMENT, heap->alignment);
  current.adapter = (ol_malloc_adapter){
      .functions = {allocate, free_block, .realloc = heap->reallocate ? reallocate : NULL,
                    .memalign = heap->allocate_aligned ? allocate_aligned : NULL},
      .least_alignment = heap->alignment ? heap->alignment : sizeof(void *)};
  subject->create = create;
  subject->destroy = destroy;
  subject->is_single_threaded |= !heap->is_thread_safe;
  if (!subject->capacity) subject->capacity = DEFAULT_SIZE;
  ol_adapter_complete(&current.adapter, subject);
  current.subject = *subject;
  *adapter = &current.adapter;
  return OL_OK;
}
