// Between Python objects and tensors. These need the GIL (an attached thread state where there is
// none), and fail as CPython's own functions do: with NULL and an exception.
#ifndef ONLOAN_PYTHON_H
#define ONLOAN_PYTHON_H

#include <Python.h>

#include <onloan/context.h>
#include <onloan/requirements.h>

OL_EXTERN_C_BEGIN

// Anything that to_variable takes, as a tensor that meets the requirements; NULL stands for
// ol_any_tensor(). The caller owns one reference, which keeps the memory valid, and which any
// thread may release without the GIL. A Variable gives its own tensor, or a copy that passes
// gradients back to it.
ol_tensor *ol_tensor_from_python(PyObject *value, const ol_requirements *requirements);

// Flags for ol_tensor_from_python_with.
enum {
  // Keeps an ndarray read-only for as long as it is borrowed, as to_variable's `freeze` does. Other
  // writable memory has no flag to clear, and raises TypeError unless the rule is OL_COPY_ALWAYS.
  OL_BORROW_FROZEN = 1 << 0,
  // Takes a Variable, or a tensor of torch or Paddle, outside its graph.
  OL_BORROW_CONSTANT = 1 << 1,
  // The caller releases the tensor before it returns to Python, and nobody resizes or shares the
  // value meanwhile. A torch tensor then stays resizable.
  OL_BORROW_FOR_CALL = 1 << 2,
  // Raises ValueError for a conversion that changes a value, unless it only rounds a float.
  OL_BORROW_EXACT = 1 << 3,
};

ol_tensor *ol_tensor_from_python_with(PyObject *value, const ol_requirements *requirements,
                                      unsigned flags);

// A new reference to a Variable, or to an ndarray, on the tensor's memory. The caller keeps its
// reference to the tensor.
PyObject *ol_tensor_to_variable(ol_tensor *tensor);
PyObject *ol_tensor_to_ndarray(const ol_tensor *tensor);

// NumpyAllocator, which lives for ever. It is the ol_allocation_allocator of every borrowed
// ndarray. Its `allocate` makes an ndarray and borrows it, so that needs the GIL. This call and its
// `free` work on any thread, and never wait for the GIL.
ol_allocator *ol_numpy_allocator(void);

// Raises the exception for a status that this thread has just been given, and returns NULL. Call it
// before releasing anything, since an owner's finalizer may replace the message.
PyObject *ol_python_raise(ol_status status);

// The place, tracer and gradient mode that `guard` and `no_grad` have set. Never fails. The tracer
// lives until Python code leaves the guard.
ol_context ol_python_context(void);

OL_EXTERN_C_END
#endif
