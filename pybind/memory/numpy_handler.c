// NumPy calls a handler with or without the GIL, and in the midst of changing an array.
#include "pybind/memory/numpy_handler.h"

#include "pybind/memory/block_table.h"

#include <onloan/facade.h>

#define CAPSULE_NAME "mem_handler"

// Small arrays come and go too often for the table's lock, so they try a slot of their own first.
enum { SLOT_COUNT = 4096, LARGEST_SMALL_ARRAY = 1023 };

enum { LARGEST_EXACT_GROWTH = 256 << 10 };

static struct slot {
  _Alignas(32) void *_Atomic data; // NULL if free; only the block's owner reads the rest
  size_t size;
  void *token;
  ol_allocator *allocator;
} slots[SLOT_COUNT];

static inline struct slot *slot_for(const void *data) {
  return &slots[(uintptr_t)data / OL_DEFAULT_ALIGNMENT % SLOT_COUNT];
}

// Where there is a GIL, NumPy holds it when it allocates a small array: its own cache needs that.
static inline bool claim(struct slot *slot, void *data) {
  void *occupant = ol_load_acquire(&slot->data);
  if (occupant) return false;
#ifdef Py_GIL_DISABLED
  return atomic_compare_exchange_strong(&slot->data, &occupant, data);
#else
  ol_store_relaxed(&slot->data, data);
  return true;
#endif
}

static inline bool add_block(const ol_owned_block *owned, bool is_new_array) {
  struct slot *slot = slot_for(owned->block.data);
  if (!is_new_array || owned->block.size > LARGEST_SMALL_ARRAY || !claim(slot, owned->block.data))
    return ol_block_table_add(owned);
  slot->size = owned->block.size;
  slot->token = owned->block.token;
  slot->allocator = owned->allocator;
  return true;
}

static inline bool find_block(void *data, bool removes, ol_owned_block *owned) {
  struct slot *slot = slot_for(data);
  if (!data || ol_load_relaxed(&slot->data) != data)
    return ol_block_table_find(data, removes, owned);
  *owned = (ol_owned_block){{data, slot->size, slot->token}, slot->allocator};
  if (removes) ol_store_release(&slot->data, NULL);
  return true;
}

OL_INLINE void *allocate_block(void *context, size_t size, bool zeroed, bool is_new_array) {
  const ol_request request = {
      .size = size, .alignment = OL_DEFAULT_ALIGNMENT, .zeroed = zeroed, .no_finalizers = true};
  ol_owned_block owned;
  if (ol_place_allocator(((const ol_py_handler *)context)->place, &owned.allocator) != OL_OK ||
      ol_allocate(owned.allocator, &request, &owned.block) != OL_OK)
    return NULL;
  if (OL_LIKELY(add_block(&owned, is_new_array))) return owned.block.data;
  ol_free(owned.allocator, &owned.block);
  return NULL;
}

static inline const PyDataMemAllocator *fallback_of(void *context) {
  return ol_load_acquire(&((ol_py_handler *)context)->fallback);
}

static void *allocate(void *context, size_t size) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(fallback)) return fallback->malloc(fallback->ctx, size);
  return allocate_block(context, size, false, true);
}

static void *allocate_zeros(void *context, size_t count, size_t itemsize) {
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_UNLIKELY(fallback)) return fallback->calloc(fallback->ctx, count, itemsize);
  size_t size = 0;
  return __builtin_mul_overflow(count, itemsize, &size) ? NULL
                                                        : allocate_block(context, size, true, true);
}

// The size that NumPy passes is only its guess.
static void free_block(void *context, void *data, size_t size) {
  ol_owned_block owned;
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (OL_LIKELY(find_block(data, true, &owned)))
    ol_free(owned.allocator, &owned.block);
  else if (fallback)
    fallback->free(fallback->ctx, data, size);
}

// NumPy's text readers grow an array in fixed steps, which must not copy it each time.
static void *reallocate(void *context, void *data, size_t size) {
  ol_owned_block old;
  const bool is_ours = find_block(data, false, &old);
  const PyDataMemAllocator *fallback = fallback_of(context);
  if (fallback && (!is_ours || fallback->malloc == allocate))
    return fallback->realloc(fallback->ctx, data, size);
  if (!is_ours) return data ? NULL : allocate_block(context, size, false, false);
  const size_t capacity = old.block.size, grown = capacity + capacity / 4;
  if (size <= capacity && size >= capacity - capacity / 4) return data;
  void *moved =
      size > capacity && size < grown ? allocate_block(context, grown, false, false) : NULL;
  if (!moved) moved = allocate_block(context, size, false, false);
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
  if (fallback_of(context) || !find_block(data, false, &old) ||
      (data == last_data && size > last_size && size > LARGEST_EXACT_GROWTH)) {
    moved = reallocate(context, data, size);
  } else {
    moved = allocate_block(context, size, false, false);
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
