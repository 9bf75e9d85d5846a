// The functions behind Variable's members. pybind/methods/type.c lists and documents them.
#pragma once

#include "pybind/variable/variable.h"

typedef PyObject *ol_py_getter(PyObject *self, void *closure);
typedef int ol_py_setter(PyObject *self, PyObject *value, void *closure);
typedef PyObject *ol_py_unary_method(PyObject *self);
typedef PyObject *ol_py_method(PyObject *self, PyObject *argument);
typedef PyObject *ol_py_positional_method(PyObject *self, PyObject *const *args, Py_ssize_t nargs);
typedef PyObject *ol_py_keywords_method(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                        PyObject *kwnames);

// methods/properties.c
ol_py_getter ol_py_variable_get_shape, ol_py_variable_get_strides, ol_py_variable_get_ndim,
    ol_py_variable_get_size, ol_py_variable_get_nbytes, ol_py_variable_get_dtype,
    ol_py_variable_get_place, ol_py_variable_get_name, ol_py_variable_get_is_borrowed,
    ol_py_variable_get_readonly;
ol_py_setter ol_py_variable_set_name;
ol_py_method ol_py_variable_is_contiguous;
Py_ssize_t ol_py_variable_length(PyObject *self);

// methods/values.c
ol_py_method ol_py_variable_item, ol_py_variable_tolist, ol_py_variable_tobytes,
    ol_py_variable_to_complex, ol_py_variable_format;
ol_py_unary_method ol_py_variable_to_float, ol_py_variable_to_int, ol_py_variable_to_index,
    ol_py_variable_repr;
int ol_py_variable_to_bool(PyObject *self);

// methods/indexing.c and elements.c
ol_py_method ol_py_variable_subscript;
ol_py_unary_method ol_py_variable_iterate;
int ol_py_variable_assign(PyObject *self, PyObject *key, PyObject *value);
PyObject *ol_py_variable_row(PyObject *self, Py_ssize_t position);
Py_hash_t ol_py_variable_hash(PyObject *self);

// methods/views.c
ol_py_getter ol_py_variable_get_transposed;
ol_py_method ol_py_variable_detach, ol_py_variable_broadcast_to;
ol_py_positional_method ol_py_variable_reshape, ol_py_variable_transpose;
ol_py_keywords_method ol_py_variable_squeeze, ol_py_variable_unsqueeze, ol_py_variable_swapaxes;

// methods/copies.c, pending.c and pickle.c
ol_py_method ol_py_variable_clone, ol_py_variable_contiguous, ol_py_variable_wait_to_read,
    ol_py_variable_wait_to_write, ol_py_variable_reduce, ol_py_variable_copy_as_leaf,
    ol_py_variable_pin_memory;
ol_py_keywords_method ol_py_variable_astype, ol_py_variable_to, ol_py_variable_copy_from,
    ol_py_variable_copy, ol_py_variable_ravel, ol_py_variable_flatten;

// variable/exports.c
ol_py_getter ol_py_variable_get_array_interface;
ol_py_method ol_py_variable_numpy, ol_py_variable_data_ptr;
ol_py_keywords_method ol_py_variable_to_array;
int ol_py_variable_get_buffer(PyObject *self, Py_buffer *view, int flags);
void ol_py_variable_release_buffer(PyObject *self, Py_buffer *view);

// methods/interop.c
ol_py_getter ol_py_variable_get_ctypes;
ol_py_method ol_py_variable_to_numpy;
ol_py_keywords_method ol_py_variable_array_namespace;

// dlpack/export.c
ol_py_method ol_py_variable_dlpack_device;
ol_py_keywords_method ol_py_variable_dlpack, ol_py_variable_to_dlpack_for_read,
    ol_py_variable_to_dlpack_for_write;

// ops/gradients.c
ol_py_getter ol_py_variable_get_stop_gradient, ol_py_variable_get_grad;
ol_py_setter ol_py_variable_set_stop_gradient, ol_py_variable_set_grad;
ol_py_method ol_py_variable_copy_gradient, ol_py_variable_clear_gradient;
ol_py_keywords_method ol_py_variable_backward;

// ops/numpy_calls.c, numpy_methods.c and network.c
ol_py_keywords_method ol_py_variable_array_ufunc;
ol_py_positional_method ol_py_variable_array_function, ol_py_variable_round;
ol_py_method ol_py_variable_matmul_operator, ol_py_variable_matmul_in_place;

// The operators that onloan computes, and those that NumPy does. Each ends with a zeroed entry.
extern const PyType_Slot ol_py_elementwise_slots[], ol_py_numpy_slots[];
