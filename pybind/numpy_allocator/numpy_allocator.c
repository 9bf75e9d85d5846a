#include "pybind/numpy_allocator/numpy_allocator.h"

#include "pybind/runtime/hooks.h"
#include "pybind/support/dtypes.h"

static ol_allocator numpy_allocator;

ol_allocator *ol_numpy_allocator(void) { return &numpy_allocator; }

int ol_py_refuse_masked(PyObject *value) {
  if (!PyArray_Check(value)) return 0;
  // By name, so that numpy.ma needn't be imported.
  PyObject *ancestors = Py_TYPE(value)->tp_mro;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(ancestors); i++) {
    if (strcmp(((PyTypeObject *)PyTuple_GET_ITEM(ancestors, i))->tp_name, "MaskedArray") != 0)
      continue;
    PyErr_SetString(PyExc_TypeError,
                    "a masked array would lose its mask; pass its .filled() instead");
    return -1;
  }
  return 0;
}

static inline void let_go(ol_py_array_borrow *record) {
  if (OL_UNLIKELY(record->freeze)) ol_py_thaw(record->freeze);
  if (OL_UNLIKELY(record->parent.allocation)) ol_access_release(&record->parent);
  ol_py_unpin(&record->pins);
  ol_py_decref_shared(record->owner);
  ol_object_free(record, sizeof *record);
}

static void give_back(ol_borrow *borrow) { let_go((ol_py_array_borrow *)borrow); }

OL_INLINE ol_py_array_borrow *create_record(PyArrayObject *array, ol_allocation **exported) {
  ol_py_array_borrow *record = ol_object_allocate(sizeof *record);
  if (OL_UNLIKELY(!record)) return ol_py_raise(OL_ERROR_MEMORY);
  record->owner = ol_py_incref_shared((PyObject *)array);
  record->freeze = NULL;
  record->parent.allocation = NULL;
  record->gc_proxy = NULL;
  if (OL_LIKELY(ol_py_pin(array, &record->pins, exported) == 0)) return record;
  let_go(record);
  return NULL;
}

// Holds the allocation that the array came from in the array's stead, so that no chain of owners
// can grow. The array and its pins stay in the record, for the caller to drop.
static int attach_to_parent(ol_py_array_borrow *record, ol_allocation *parent, bool writable) {
  if (parent->allocator == &numpy_allocator) {
    const ol_py_array_borrow *parent_record = parent->block.token;
    if (parent_record->parent.allocation) parent = parent_record->parent.allocation;
  }
  return ol_py_check(ol_allocation_acquire(parent, writable ? OL_WRITE : OL_READ, &record->parent));
}

static inline uint32_t flags_for(const ol_py_array_borrow *record, bool freeze) {
  uint32_t flags = OL_ALLOCATION_BORROWED | (freeze ? OL_ALLOCATION_FROZEN : 0);
  if (OL_UNLIKELY(!PyArray_CheckExact(record->owner) || record->pins.holders))
    flags |= OL_ALLOCATION_COLLECTABLE;
  return flags;
}

// Takes over the record.
OL_INLINE ol_tensor *begin_loan(ol_py_array_borrow *record, ol_place place, ol_block block,
                                const ol_strided *elements, bool writable, bool freeze) {
  block.token = record;
  ol_allocation *allocation =
      ol_allocation_adopt(&numpy_allocator, place, block, flags_for(record, freeze));
  if (OL_UNLIKELY(!allocation)) {
    let_go(record);
    return (ol_tensor *)PyErr_NoMemory();
  }
  ol_borrow_begin(&record->borrow, give_back, place, block.size, true);
  ol_tensor *tensor = ol_tensor_describe(allocation, elements, !writable);
  return OL_LIKELY(tensor) ? tensor : (ol_tensor *)PyErr_NoMemory();
}

// Reads the array's layout, which stays valid until Python code runs.
OL_INLINE int measure(PyArrayObject *array, ol_strided *elements, ol_block *block) {
  const ol_dtype dtype = ol_py_dtype_of(PyArray_DESCR(array));
  if (OL_UNLIKELY(dtype == OL_DTYPE_ANY)) return -1;
  *elements = ol_py_array_elements(array, dtype);
  ol_extent extent;
  if (OL_UNLIKELY(!ol_measure_extent(ol_dtypes[dtype].size, elements->ndim, elements->shape,
                                     elements->strides, &extent))) {
    PyErr_SetString(PyExc_ValueError, "the array's strides reach beyond the address space");
    return -1;
  }
  *block = (ol_block){elements->data + extent.low, (size_t)(extent.high - extent.low), NULL};
  return 0;
}

// For an array on memory that onloan exported. Takes over the record.
OL_COLD static ol_tensor *borrow_export(ol_py_array_borrow *record, ol_allocation *exported,
                                        ol_place place, bool writable, bool freeze) {
  const bool needs_loan = freeze || !ol_place_equal(exported->place, place);
  ol_strided elements;
  ol_block block;
  if ((needs_loan && attach_to_parent(record, exported, writable) < 0) ||
      measure((PyArrayObject *)record->owner, &elements, &block) < 0) {
    let_go(record);
    return NULL;
  }
  if (!ol_block_lies_inside(&block, &exported->block))
    return begin_loan(record, place, block, &elements, writable, freeze);
  if (!needs_loan) {
    ol_tensor *tensor = ol_tensor_describe(ol_allocation_retain(exported), &elements, !writable);
    let_go(record);
    return tensor ? tensor : (ol_tensor *)PyErr_NoMemory();
  }
  ol_tensor *tensor = begin_loan(record, place, block, &elements, writable, freeze);
  if (tensor) {
    Py_CLEAR(record->owner);
    Py_CLEAR(record->pins.root);
    Py_CLEAR(record->pins.holders);
  }
  return tensor;
}

ol_tensor *ol_py_borrow(PyArrayObject *array, ol_place place, bool freeze) {
  if (OL_UNLIKELY(!PyArray_CheckExact(array)) && ol_py_refuse_masked((PyObject *)array) < 0)
    return NULL;
  // Pinning can start the collector, and with it any code, so the layout is read afterwards.
  ol_allocation *exported = NULL;
  ol_py_array_borrow *record = create_record(array, &exported);
  if (OL_UNLIKELY(!record)) return NULL;
  const int writable = ol_py_is_writable(array);
  if (OL_LIKELY(writable >= 0) && (!freeze || ol_py_freeze_array(array, &record->freeze) == 0)) {
    if (exported) return borrow_export(record, exported, place, writable, freeze);
    ol_strided elements;
    ol_block block;
    if (OL_LIKELY(measure(array, &elements, &block) == 0))
      return begin_loan(record, place, block, &elements, writable, freeze);
  }
  let_go(record);
  return NULL;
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
  ol_allocation *exported = NULL;
  ol_py_array_borrow *record = array ? create_record((PyArrayObject *)array, &exported) : NULL;
  Py_XDECREF(array);
  if (!record) {
    PyErr_Clear();
    return ol_fail(OL_ERROR_MEMORY, "NumPy can't provide %zu bytes", request->size);
  }
  char *data = PyArray_DATA((PyArrayObject *)record->owner);
  *block = (ol_block){data + (-(uintptr_t)data & (request->alignment - 1)), request->size, record};
  ol_borrow_begin(&record->borrow, give_back, ol_cpu_place(), request->size, true);
  return OL_OK;
}

static const ol_allocator_ops ops = {.name = "numpy", .allocate = allocate, .free = ol_borrow_free};
static ol_allocator numpy_allocator = {&ops};
