// NumPy calls a handler with or without the GIL, and in the midst of changing an array.
#include "pybind/memory/numpy_handler.h"

#include <onloan/malloc.h>

#define CAPSULE_NAME "mem_handler"

enum { LARGEST_EXACT_GROWTH = 256 << 10 };

static inline ol_place place_of(void *context) { return ((ol_py_handler *)context)->place; }

static inline const PyDataMemAllocator *fallback_of(void *context) {
  return ol_load_acquire(&((ol_py_handler *)context)->fallback);
}

static void *allocate(void *context, size_t size) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(fallback)) return fallback->malloc(fallback->ctx, size);
  return ol_malloc(place_of(context), size);
}

static void *allocate_zeros(void *context, size_t count, size_t itemsize) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(fallback)) return fallback->calloc(fallback->ctx, count, itemsize);
  return ol_calloc(place_of(context), count, itemsize);
}

// The size that NumPy passes is only its guess.
static void free_block(void *context, void *data, size_t size) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(!ol_malloc_free(data)) && fallback) fallback->free(fallback->ctx, data, size);
}

// NumPy's text readers grow an array in fixed steps, which must not copy it each time.
static void *reallocate(void *context, void *data, size_t size) {
  size_t capacity = 0;
  const bool is_ours = ol_malloc_size(data, &capacity);
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (fallback && (!is_ours || fallback->malloc == allocate))
    return fallback->realloc(fallback->ctx, data, size);
  const ol_place place = place_of(context);
  if (!is_ours) return ol_realloc(place, data, size);
  const size_t grown = capacity + capacity / 4;
  if (size <= capacity && size >= capacity - capacity / 4) return data;
  void *moved = size > capacity && size < grown ? ol_realloc(place, data, grown) : NULL;
  if (!moved) moved = ol_realloc(place, data, size);
  return !moved && size <= capacity ? data : moved;
}

// Spare room would hide an overrun, and a second attempt would hide an injected failure. So only a
// large array that this thread grows twice in a row gets them.
static void *reallocate_exactly(void *context, void *data, size_t size) {
  static OL_THREAD_LOCAL void *last_data;
  static OL_THREAD_LOCAL size_t last_size;
  const bool keeps_growing = data == last_data && size > last_size && size > LARGEST_EXACT_GROWTH;
  void *moved = fallback_of(context) || keeps_growing ? reallocate(context, data, size)
                                                      : ol_realloc(place_of(context), data, size);
  if (!moved) return NULL;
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
