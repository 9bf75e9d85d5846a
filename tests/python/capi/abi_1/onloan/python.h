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

// A new reference to a Variable, or to an ndarray, on the tensor's memory. The caller keeps its
// reference to the tensor.
PyObject *ol_tensor_to_variable(ol_tensor *tensor);
PyObject *ol_tensor_to_ndarray(const ol_tensor *tensor);

// Raises the exception for a status that this thread has just been given, and returns NULL. Call it
// before releasing anything, since an owner's finalizer may replace the message.
PyObject *ol_python_raise(ol_status status);

// The place, tracer and gradient mode that `guard` and `no_grad` have set. Never fails. The tracer
// lives until Python code leaves the guard.
ol_context ol_python_context(void);

OL_EXTERN_C_END
#endif
