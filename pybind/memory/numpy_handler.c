// NEP 49 handlers, which give NumPy's own arrays their memory from a place's allocators.
// NumPy calls them with or without the GIL, and in the midst of changing an array.
#include "pybind/memory/block_table.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"

#include <onloan/facade.h>

// They live for ever, since each array frees through the handler that made it.
static struct host_place {
  ol_place place;
  PyDataMem_Handler handler, exact_handler; // the second is for onloan.testing
  PyObject *capsule, *exact_capsule;
} host_places[OL_PLACE_CUDA];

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
  if (ol_place_allocator(*(const ol_place *)context, &owned.allocator) != OL_OK ||
      ol_allocate(owned.allocator, &request, &owned.block) != OL_OK)
    return NULL;
  if (OL_LIKELY(add_block(&owned, is_new_array))) return owned.block.data;
  ol_free(owned.allocator, &owned.block);
  return NULL;
}

static void *allocate(void *context, size_t size) {
  return allocate_block(context, size, false, true);
}

static void *allocate_zeros(void *context, size_t count, size_t itemsize) {
  size_t size = 0;
  return __builtin_mul_overflow(count, itemsize, &size) ? NULL
                                                        : allocate_block(context, size, true, true);
}

// The size that NumPy passes is only its guess.
static void free_block(void *Py_UNUSED(context), void *data, size_t Py_UNUSED(size)) {
  ol_owned_block owned;
  if (find_block(data, true, &owned)) ol_free(owned.allocator, &owned.block);
}

// NumPy's text readers grow an array in fixed steps, which must not copy it each time.
static void *reallocate(void *context, void *data, size_t size) {
  ol_owned_block old;
  if (!find_block(data, false, &old))
    return data ? NULL : allocate_block(context, size, false, false);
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
  if (!find_block(data, false, &old) ||
      (data == last_data && size > last_size && size > LARGEST_EXACT_GROWTH)) {
    moved = reallocate(context, data, size);
  } else if ((moved = allocate_block(context, size, false, false))) {
    memcpy(moved, data, size < old.block.size ? size : old.block.size);
    free_block(context, data, old.block.size);
  }
  last_data = moved;
  last_size = size;
  return moved;
}

static PyObject *numpy_handler(PyObject *Py_UNUSED(module), PyObject *argument) {
  ol_place place = ol_py_context().place;
  if (!ol_place_is_host(place)) place = ol_cpu_place();
  if (ol_py_parse_place(argument, &place) < 0) return NULL;
  if (!ol_place_is_host(place))
    return PyErr_Format(PyExc_ValueError, "NumPy can't read memory on %s; try CUDAPinnedPlace()",
                        ol_place_name(place));
  // The handler could only report an unusable place as a lack of memory.
  ol_allocator *allocator = NULL;
  if (ol_py_check(ol_place_allocator(place, &allocator)) < 0) return NULL;
  return Py_NewRef(host_places[place.kind].capsule);
}

static PyObject *exact_numpy_handler(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  PyObject *current = PyDataMem_GetHandler();
  if (!current) return NULL;
  const struct host_place *found = &host_places[OL_PLACE_CPU];
  for (size_t i = 0; i < OL_COUNT_OF(host_places); i++)
    if (current == host_places[i].capsule || current == host_places[i].exact_capsule)
      found = &host_places[i];
  Py_DECREF(current);
  return Py_NewRef(found->exact_capsule);
}

static PyObject *swap_numpy_handler(PyObject *Py_UNUSED(module), PyObject *capsule) {
  return PyCapsule_GetPointer(capsule, "mem_handler") ? PyDataMem_SetHandler(capsule) : NULL;
}

static int setup(PyObject *Py_UNUSED(module)) {
  for (ol_place_kind kind = OL_PLACE_CPU; kind < OL_PLACE_CUDA; kind++) {
    struct host_place *self = &host_places[kind];
    self->place = ol_place_of(kind, 0);
    self->handler = (PyDataMem_Handler){
        .version = 1,
        .allocator = {&self->place, allocate, allocate_zeros, reallocate, free_block}};
    PyOS_snprintf(self->handler.name, sizeof self->handler.name, "onloan.%s",
                  ol_place_name(self->place));
    self->exact_handler = self->handler;
    self->exact_handler.allocator.realloc = reallocate_exactly;
    if (!(self->capsule = PyCapsule_New(&self->handler, "mem_handler", NULL)) ||
        !(self->exact_capsule = PyCapsule_New(&self->exact_handler, "mem_handler", NULL)))
      return -1;
  }
  return 0;
}

static PyMethodDef functions[] = {
    {"numpy_handler", numpy_handler, METH_O,
     "numpy_handler($module, place, /)\n--\n\nThe NEP 49 handler of a host place."},
    {"exact_numpy_handler", exact_numpy_handler, METH_NOARGS,
     "exact_numpy_handler($module, /)\n--\n\n"
     "The handler for tests, on the place that NumPy uses now or else on CPUPlace."},
    {"swap_numpy_handler", swap_numpy_handler, METH_O,
     "swap_numpy_handler($module, handler, /)\n--\n\n"
     "Give the running thread or task this handler, and return the one it had."},
    {0}};

const ol_py_part ol_py_numpy_handler_part = {.inner_functions = functions, .setup = setup};
