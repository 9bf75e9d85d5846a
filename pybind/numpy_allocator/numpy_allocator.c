#include "pybind/numpy_allocator/numpy_allocator.h"

#include "pybind/numpy_allocator/buffer_layout.h"
#include "pybind/peers/masks_and_units.h"
#include "pybind/runtime/hooks.h"
#include "pybind/support/dtypes.h"

static const ol_borrower numpy_allocator;

ol_allocator *ol_numpy_allocator(void) { return (ol_allocator *)&numpy_allocator; }

static void release_owner(ol_borrow *borrow) {
  ol_py_array_borrow *state = (ol_py_array_borrow *)borrow;
  if (OL_UNLIKELY(state->root_freeze)) ol_py_thaw(state->root_freeze, state->pins.root);
  if (OL_UNLIKELY(state->freeze)) ol_py_thaw(state->freeze, state->owner);
  if (OL_UNLIKELY(state->parent.allocation)) ol_access_release(&state->parent);
  ol_py_unpin(&state->pins);
  ol_py_decref_shared(state->owner);
}

OL_INLINE ol_py_array_borrow *create_state(PyObject *owner) {
  ol_py_array_borrow *state = ol_borrow_create(&numpy_allocator);
  if (OL_UNLIKELY(!state)) return ol_py_raise(OL_ERROR_MEMORY);
  state->owner = ol_py_incref_shared(owner);
  state->freeze = state->root_freeze = NULL;
  state->parent.allocation = NULL;
  state->gc_proxy = NULL;
  ol_py_init_pins(&state->pins);
  return state;
}

OL_INLINE ol_py_array_borrow *create_pinned_state(PyArrayObject *array) {
  ol_py_array_borrow *state = create_state((PyObject *)array);
  if (OL_UNLIKELY(!state) || OL_LIKELY(ol_py_pin(array, &state->pins) == 0)) return state;
  ol_borrow_destroy(&state->borrow);
  return NULL;
}

// Holds the allocation that the array was exported from instead of the array, so that no chain of
// owners can grow. The caller releases the array and its pins.
static int attach_to_parent(ol_py_array_borrow *state, ol_allocation *parent, bool writable) {
  if (parent->allocator == ol_numpy_allocator()) {
    const ol_py_array_borrow *parent_state = parent->block.token;
    if (parent_state->parent.allocation) parent = parent_state->parent.allocation;
  }
  return ol_py_check(ol_allocation_acquire(parent, writable ? OL_WRITE : OL_READ, &state->parent));
}

// Freezes the array. Returns 1 if the memory's owner is then read-only too, so that it can give out
// no writable view. The owner is frozen only if it is read-only already or nobody else refers to
// it.
static int freeze_array(ol_py_array_borrow *state) {
  PyArrayObject *array = (PyArrayObject *)state->owner;
  if (ol_py_freeze_array(array, &state->freeze) < 0) return -1;
  PyArrayObject *root = ol_py_root_array(array);
  PyObject *base = PyArray_BASE(root);
  if (!PyArray_CHKFLAGS(root, NPY_ARRAY_OWNDATA) && !(base && PyBytes_CheckExact(base))) return 0;
  if (root == array) return 1;
  const bool is_private = PyArray_BASE(array) == (PyObject *)root &&
                          Py_REFCNT(root) == 1 + (state->pins.root == (PyObject *)root);
  if (PyArray_ISWRITEABLE(root) && !is_private) return 0;
  return ol_py_freeze_array(root, &state->root_freeze) < 0 ? -1 : 1;
}

OL_INLINE int measure(const ol_strided *elements, ol_block *block) {
  ol_reach reach;
  if (OL_UNLIKELY(!ol_measure_reach(ol_dtypes[elements->dtype].size, elements->ndim,
                                    elements->shape, elements->strides, &reach))) {
    PyErr_SetString(PyExc_ValueError, "the array's strides reach beyond the address space");
    return -1;
  }
  *block = (ol_block){elements->data + reach.low, (size_t)(reach.high - reach.low), NULL};
  return 0;
}

// Reads the array's layout, which stays valid until Python code runs.
OL_INLINE int read_layout(PyArrayObject *array, ol_strided *elements, ol_block *block) {
  const ol_dtype dtype = ol_py_dtype_of(PyArray_DESCR(array));
  if (OL_UNLIKELY(dtype == OL_DTYPE_ANY)) return -1;
  *elements = ol_py_array_elements(array, dtype);
  return measure(elements, block);
}

// Steals the state.
OL_INLINE ol_tensor *borrow_elements(ol_py_array_borrow *state, ol_place place, ol_block block,
                                     const ol_strided *elements, bool writable, uint32_t flags) {
  if (OL_UNLIKELY(state->pins.holders)) flags |= OL_ALLOCATION_COLLECTABLE;
  ol_allocation *allocation = ol_borrow_block(&state->borrow, place, block, flags, true);
  ol_tensor *tensor = allocation ? ol_tensor_describe(allocation, elements, !writable) : NULL;
  if (OL_UNLIKELY(!tensor)) return (ol_tensor *)PyErr_NoMemory();
  if (OL_UNLIKELY(state->pins.are_missing) && tensor->size) tensor->needs_copy = true;
  return tensor;
}

// For an array on memory that onloan exported. Steals the state.
OL_COLD static ol_tensor *borrow_export(ol_py_array_borrow *state, ol_place place, bool writable,
                                        bool freeze, uint32_t flags) {
  ol_allocation *exported = state->pins.exported;
  const bool needs_borrow = freeze || !ol_place_equal(exported->place, place);
  ol_strided elements;
  ol_block block;
  if ((needs_borrow && attach_to_parent(state, exported, writable) < 0) ||
      read_layout((PyArrayObject *)state->owner, &elements, &block) < 0) {
    ol_borrow_destroy(&state->borrow);
    return NULL;
  }
  if (!ol_block_lies_inside(&block, &exported->block))
    return borrow_elements(state, place, block, &elements, writable, flags);
  if (!needs_borrow) {
    ol_tensor *tensor = ol_tensor_describe(ol_allocation_retain(exported), &elements, !writable);
    ol_borrow_destroy(&state->borrow);
    return tensor ? tensor : (ol_tensor *)PyErr_NoMemory();
  }
  ol_tensor *tensor = borrow_elements(state, place, block, &elements, writable, flags);
  if (tensor) {
    Py_CLEAR(state->owner);
    Py_CLEAR(state->pins.root);
    Py_CLEAR(state->pins.holders);
  }
  return tensor;
}

ol_tensor *ol_py_borrow(PyArrayObject *array, ol_place place, bool freeze) {
  // Pinning can start the collector, and with it any code, so the layout is read afterwards.
  ol_py_array_borrow *state = create_pinned_state(array);
  if (OL_UNLIKELY(!state)) return NULL;
  const int writable = ol_py_is_writable(array);
  const int frozen = freeze && writable >= 0 ? freeze_array(state) : 0;
  if (OL_LIKELY(writable >= 0 && frozen >= 0)) {
    uint32_t flags = frozen ? OL_ALLOCATION_FROZEN : 0;
    if (OL_UNLIKELY(!PyArray_CheckExact(array) || state->pins.resize))
      flags |= OL_ALLOCATION_COLLECTABLE;
    if (state->pins.exported) return borrow_export(state, place, writable, freeze, flags);
    ol_strided elements;
    ol_block block;
    if (OL_LIKELY(read_layout(array, &elements, &block) == 0))
      return borrow_elements(state, place, block, &elements, writable, flags);
  }
  ol_borrow_destroy(&state->borrow);
  return NULL;
}

// For the formats that only NumPy parses, and for memory that onloan exported. Steals the state.
OL_COLD static ol_tensor *borrow_buffer_as_array(ol_py_array_borrow *state) {
  PyObject *view = PyMemoryView_FromObject(state->owner);
  PyObject *array = view ? PyArray_FromAny(view, NULL, 0, 0, 0, NULL) : NULL;
  ol_tensor *tensor = array ? ol_py_borrow((PyArrayObject *)array, ol_cpu_place(), false) : NULL;
  Py_XDECREF(array);
  Py_XDECREF(view);
  ol_borrow_destroy(&state->borrow);
  return tensor;
}

// Steals the state, which holds `view`.
static ol_tensor *borrow_view(ol_py_array_borrow *state, const Py_buffer *view) {
  ol_strided elements;
  ol_block block;
  int64_t strides[OL_MAX_RANK];
  const bool is_pinned = !view->obj || ol_py_is_plain_buffer(view->obj) ||
                         (ol_py_refuse_mask_or_unit(view->obj) == 0 &&
                          ol_py_search_for_owner(view->obj, view->buf, &state->pins) == 0);
  if (is_pinned && (state->pins.exported || !ol_py_buffer_elements(view, strides, &elements)))
    return borrow_buffer_as_array(state);
  if (is_pinned && measure(&elements, &block) == 0)
    return borrow_elements(state, ol_cpu_place(), block, &elements, !view->readonly, 0);
  ol_borrow_destroy(&state->borrow);
  return NULL;
}

int ol_py_borrow_buffer(PyObject *exporter, ol_tensor **tensor) {
  // An export of a memoryview would stop its `with` block from ending, and a second view doesn't.
  const bool is_view = PyMemoryView_Check(exporter);
  PyObject *owner = is_view ? PyMemoryView_FromObject(exporter) : Py_NewRef(exporter);
  if (!owner) return 0;
  ol_py_array_borrow *state = create_state(owner);
  Py_DECREF(owner);
  if (OL_UNLIKELY(!state)) return -1;
  if (!is_view && PyObject_GetBuffer(owner, &state->pins.buffer, PyBUF_FULL_RO) < 0) {
    state->pins.buffer.obj = NULL;
    ol_borrow_destroy(&state->borrow);
    return 0;
  }
  *tensor = borrow_view(state, is_view ? PyMemoryView_GET_BUFFER(owner) : &state->pins.buffer);
  return *tensor ? 1 : -1;
}

ol_tensor *ol_py_borrow_elements(PyObject *owner, ol_place place, const ol_strided *elements,
                                 bool writable) {
  ol_block block;
  ol_py_array_borrow *state = measure(elements, &block) == 0 ? create_state(owner) : NULL;
  if (!state) return NULL;
  return borrow_elements(state, place, block, elements, writable, OL_ALLOCATION_COLLECTABLE);
}

static ol_status allocate(ol_allocator *Py_UNUSED(self), const ol_request *request,
                          ol_block *block) {
  if (!ol_py_is_attached())
    return ol_fail(OL_ERROR_RUNTIME, "NumpyAllocator allocates only on a thread with the GIL");
  npy_intp length = 0;
  PyObject *array = NULL;
  if (!__builtin_add_overflow(request->size, request->alignment, &length))
    array = request->zeroed ? PyArray_ZEROS(1, &length, NPY_UINT8, 0)
                            : PyArray_EMPTY(1, &length, NPY_UINT8, 0);
  ol_py_array_borrow *state = array ? create_pinned_state((PyArrayObject *)array) : NULL;
  Py_XDECREF(array);
  if (!state) {
    if (PyErr_Occurred() && ol_py_forgive(PyExc_Exception) < 0)
      return ol_fail(OL_ERROR_HOST, "NumPy's allocation was interrupted");
    return ol_fail(OL_ERROR_MEMORY, "NumPy can't provide %zu bytes", request->size);
  }
  char *data = PyArray_DATA((PyArrayObject *)state->owner);
  *block = (ol_block){data + (-(uintptr_t)data & (request->alignment - 1)), request->size, state};
  ol_borrow_begin(&state->borrow, ol_cpu_place(), request->size, true);
  return OL_OK;
}

static const ol_allocator_ops ops = {.name = "numpy", .allocate = allocate, .free = ol_borrow_free};
static const ol_borrower numpy_allocator = {{&ops}, sizeof(ol_py_array_borrow), release_owner};
