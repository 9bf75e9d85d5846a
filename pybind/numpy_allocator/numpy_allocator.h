// NumpyAllocator: the borrower of NumPy's buffers.
#pragma once

#include "pybind/numpy_allocator/freeze.h"
#include "pybind/numpy_allocator/pins.h"

#include "memory/core/borrow.h"
#include "memory/core/source.h"

#include <onloan/python.h>

// The token of each of its blocks.
typedef struct ol_py_array_borrow {
  ol_borrow borrow;
  PyObject
      *owner; // the array or buffer exporter that was borrowed; NULL if `parent` owns the memory
  ol_py_pins pins;
  ol_py_freeze *freeze, *root_freeze;
  ol_access parent;                // on the allocation that the array was exported from, if any
  struct ol_py_gc_proxy *gc_proxy; // while Variables report the references above to the collector
} ol_py_array_borrow;

// A tensor on the array's memory. `needs_copy` is also set when the owner
// can't be pinned. `place` is a host place that the memory is on. Masks and
// units are the caller's business. A failure changes nothing.
ol_tensor *ol_py_borrow(PyArrayObject *array, ol_place place, bool freeze);

// Likewise for a buffer exporter, on CPUPlace. Returns 1; or with an exception, 0 if the exporter
// refuses and -1 after any other failure.
int ol_py_borrow_buffer(PyObject *exporter, ol_tensor **tensor);

// A tensor on memory that stays valid for as long as `owner` lives. Nothing is pinned.
ol_tensor *ol_py_borrow_elements(PyObject *owner, ol_place place, const ol_strided *elements,
                                 bool writable);

// `wanted` if that is the shared or pinned place and `data` lies in its memory; otherwise CPUPlace.
static inline ol_place ol_py_place_to_borrow_on(const void *data, ol_place wanted) {
  const bool is_there = (wanted.kind == OL_PLACE_SHARED && ol_shared_source_holds(data)) ||
                        (wanted.kind == OL_PLACE_CUDA_PINNED && ol_pinned_source_holds(data));
  return is_there ? wanted : ol_cpu_place();
}

// An array's elements, valid until Python code runs.
static inline ol_strided ol_py_array_elements(PyArrayObject *array, ol_dtype dtype) {
  return (ol_strided){PyArray_DATA(array),
                      dtype,
                      !PyArray_ISNOTSWAPPED(array),
                      PyArray_NDIM(array),
                      (const int64_t *)PyArray_DIMS(array),
                      (const int64_t *)PyArray_STRIDES(array)};
}
