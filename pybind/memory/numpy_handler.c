// NumPy calls a handler with or without the GIL, and in the midst of changing an array.
#include "pybind/memory/numpy_handler.h"

#include "pybind/memory/block_table.h"

#include <onloan/facade.h>

#define CAPSULE_NAME "mem_handler"

enum { LARGEST_EXACT_GROWTH = 256 << 10 };

static void *allocate_block(void *context, size_t size, bool zeroed) {
  const ol_request request = {
      .size = size, .alignment = OL_DEFAULT_ALIGNMENT, .zeroed = zeroed, .no_finalizers = true};
  ol_owned_block owned;
  if (ol_place_allocator(((const ol_py_handler *)context)->place, &owned.allocator) != OL_OK ||
      ol_allocate(owned.allocator, &request, &owned.block) != OL_OK)
    return NULL;
  if (OL_LIKELY(ol_block_table_add(&owned))) return owned.block.data;
  ol_free(owned.allocator, &owned.block);
  return NULL;
}

static inline const PyDataMemAllocator *fallback_of(void *context) {
  return ol_load_acquire(&((ol_py_handler *)context)->fallback);
}

static void *allocate(void *context, size_t size) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(fallback)) return fallback->malloc(fallback->ctx, size);
  return allocate_block(context, size, false);
}

static void *allocate_zeros(void *context, size_t count, size_t itemsize) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(fallback)) return fallback->calloc(fallback->ctx, count, itemsize);
  size_t size = 0;
  return __builtin_mul_overflow(count, itemsize, &size) ? NULL
                                                        : allocate_block(context, size, true);
}

// The size that NumPy passes is only its guess.
static void free_block(void *context, void *data, size_t size) {
  ol_owned_block owned;
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_LIKELY(ol_block_table_find(data, true, &owned)))
    ol_free(owned.allocator, &owned.block);
  else if (fallback)
    fallback->free(fallback->ctx, data, size);
}

// NumPy's text readers grow an array in fixed steps, which must not copy it each time.
static void *reallocate(void *context, void *data, size_t size) {
  ol_owned_block old;
  const bool is_ours = ol_block_table_find(data, false, &old);
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (fallback && (!is_ours || fallback->malloc == allocate))
    return fallback->realloc(fallback->ctx, data, size);
  if (!is_ours) return data ? NULL : allocate_block(context, size, false);
  const size_t capacity = old.block.size, grown = capacity + capacity / 4;
  if (size <= capacity && size >= capacity - capacity / 4) return data;
  void *moved = size > capacity && size < grown ? allocate_block(context, grown, false) : NULL;
  if (!moved) moved = allocate_block(context, size, false);
  if (!moved) return size <= capacity ? data : NULL;
  memcpy(moved, data, size < capacity ? size : capacity);
  free_block(context, data, capacity);
  return moved;
}

// Spare room would hide an overrun, and a second attempt would hide an injected failure. So only a
// large array that this thread grows twice in a row gets them.
static void *reallocate_exactly(void *context, void *data, size_t size) {
  static OL_THREAD_LOCAL void *last_data;
  static OL_THREAD_LOCAL size_t last_size;
  ol_owned_block old;
  void *moved = NULL;
  if (fallback_of(context) || !ol_block_table_find(data, false, &old) ||
      (data == last_data && size > last_size && size > LARGEST_EXACT_GROWTH)) {
    moved = reallocate(context, data, size);
  } else {
    moved = allocate_block(context, size, false);
    if (!moved) return NULL;
    memcpy(moved, data, size < old.block.size ? size : old.block.size);
    free_block(context, data, old.block.size);
  }
  last_data = moved;
  last_size = size;
  return moved;
}

static void destroy_handler(PyObject *capsule) {
  ol_py_handler *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  Py_XDECREF(self->outer);
  free(self);
}

PyObject *ol_py_create_handler(ol_place place, bool is_exact, PyObject *outer) {
  ol_py_handler *self = malloc(sizeof *self);
  if (!self) return PyErr_NoMemory();
  const PyDataMemAllocator functions = {self, allocate, allocate_zeros,
                                        is_exact ? reallocate_exactly : reallocate, free_block};
  *self = (ol_py_handler){{.version = 1, .allocator = functions}, place};
  PyOS_snprintf(self->numpy.name, sizeof self->numpy.name, "onloan.%s", ol_place_name(place));
  PyObject *capsule = PyCapsule_New(self, CAPSULE_NAME, destroy_handler);
  if (capsule)
    self->outer = Py_NewRef(outer);
  else
    free(self);
  return capsule;
}

ol_py_handler *ol_py_handler_in(PyObject *capsule) {
  PyDataMem_Handler *handler = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  return handler->allocator.malloc == allocate ? (ol_py_handler *)handler : NULL;
}

void ol_py_cancel_handler(ol_py_handler *handler) {
  const PyDataMem_Handler *outer = PyCapsule_GetPointer(handler->outer, CAPSULE_NAME);
  handler->fallback = &outer->allocator;
}
