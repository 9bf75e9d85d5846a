// The Variable type, and the list of its members. Operators that are also functions, such as
// `x.exp()` and `x.sum()`, become methods through their part's `operator_methods`.
#include "pybind/support/cpython_compat.h"
#include "pybind/variable/methods.h"

#include <structmember.h>

// Stated, since a type that compares elementwise inherits no hash.
static Py_hash_t hash_by_identity(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

static PyObject *refuse_call(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(args),
                             PyObject *Py_UNUSED(kwargs)) {
  return PyErr_Format(PyExc_TypeError, "make a Variable with onloan.to_variable(value)");
}

static PyGetSetDef properties[] = {
    // methods/properties.c
    {"shape", ol_py_variable_get_shape, NULL, "The length of each axis."},
    {"strides", ol_py_variable_get_strides, NULL, "The step along each axis, in bytes."},
    {"ndim", ol_py_variable_get_ndim, NULL, "The number of axes."},
    {"size", ol_py_variable_get_size, NULL, "The number of elements."},
    {"nbytes", ol_py_variable_get_nbytes, NULL,
     "The bytes that the elements would take with no gaps."},
    {"dtype", ol_py_variable_get_dtype, NULL, "The type of the elements, as a NumPy dtype."},
    {"place", ol_py_variable_get_place, NULL, "Where the memory lives."},
    {"name", ol_py_variable_get_name, ol_py_variable_set_name,
     "The name that was given, or an automatic one."},
    {"is_borrowed", ol_py_variable_get_is_borrowed, NULL, "Whether the memory is somebody else's."},
    {"readonly", ol_py_variable_get_readonly, NULL, "Whether writes are refused."},
    // methods/views.c
    {"T", ol_py_variable_get_transposed, NULL, "A view with the axes reversed."},
    // ops/gradients.c
    {"stop_gradient", ol_py_variable_get_stop_gradient, ol_py_variable_set_stop_gradient,
     "Whether no gradient flows to or through the Variable. Set it to False to make a leaf."},
    {"grad", ol_py_variable_get_grad, ol_py_variable_set_grad,
     "What backward has collected for a leaf, or None. An assigned value is copied."},
    // ops/numpy_calls.c
    {"_data", ol_py_variable_get_masked_data, NULL, "Keeps numpy.ma from dropping a gradient."},
    {0}};

static PyMethodDef methods[] = {
    // methods/properties.c
    {"is_contiguous", ol_py_variable_is_contiguous, METH_NOARGS,
     "is_contiguous($self, /)\n--\n\nWhether the elements are in C order with no gaps."},
    // methods/values.c
    {"item", ol_py_variable_item, METH_NOARGS,
     "item($self, /)\n--\n\nThe only element, as a Python number."},
    {"tolist", ol_py_variable_tolist, METH_NOARGS,
     "tolist($self, /)\n--\n\nThe elements, as nested lists of Python numbers."},
    {"__complex__", ol_py_variable_to_complex, METH_NOARGS,
     "__complex__($self, /)\n--\n\ncomplex(self)"},
    {"__format__", ol_py_variable_format, METH_O,
     "__format__($self, format_spec, /)\n--\n\nFormat the only element as a Python number."},
    // methods/views.c
    {"reshape", OL_PY_FUNCTION(ol_py_variable_reshape), METH_FASTCALL,
     "reshape($self, /, *shape)\n--\n\n"
     "The elements in another shape, where one length may be -1.\n\n"
     "A view if strides can describe it, and otherwise a copy."},
    {"transpose", OL_PY_FUNCTION(ol_py_variable_transpose), METH_FASTCALL,
     "transpose($self, /, *axes)\n--\n\nA view with the axes in this order, or reversed."},
    {"squeeze", OL_PY_FUNCTION(ol_py_variable_squeeze), OL_PY_KEYWORDS,
     "squeeze($self, /, axis=None)\n--\n\nA view without these axes of length 1, or without "
     "any."},
    {"unsqueeze", OL_PY_FUNCTION(ol_py_variable_unsqueeze), OL_PY_KEYWORDS,
     "unsqueeze($self, /, axis)\n--\n\nA view with a new axis of length 1."},
    {"detach", ol_py_variable_detach, METH_NOARGS,
     "detach($self, /)\n--\n\nA view that no gradient flows through."},
    // methods/copies.c
    {"clone", ol_py_variable_clone, METH_NOARGS,
     "clone($self, /)\n--\n\nA writable copy in C order."},
    {"contiguous", ol_py_variable_contiguous, METH_NOARGS,
     "contiguous($self, /)\n--\n\nThe Variable itself if it is in C order, or else a clone."},
    {"astype", OL_PY_FUNCTION(ol_py_variable_astype), OL_PY_KEYWORDS,
     "astype($self, /, dtype)\n--\n\nA copy in C order, converted to `dtype`."},
    {"to", OL_PY_FUNCTION(ol_py_variable_to), OL_PY_KEYWORDS,
     "to($self, /, place, *, non_blocking=False)\n--\n\n"
     "The Variable itself if it is on `place`, or else a copy there."},
    {"copy_", OL_PY_FUNCTION(ol_py_variable_copy_from), OL_PY_KEYWORDS,
     "copy_($self, /, src, *, non_blocking=False)\n--\n\n"
     "Convert and broadcast `src` into the Variable, and return the Variable.\n\n"
     "With `non_blocking`, the copy is queued if that is safe, and later uses wait for it."},
    // methods/pending.c
    {"wait_to_read", ol_py_variable_wait_to_read, METH_NOARGS,
     "wait_to_read($self, /)\n--\n\nWait for the pending writes to the Variable's memory."},
    {"wait_to_write", ol_py_variable_wait_to_write, METH_NOARGS,
     "wait_to_write($self, /)\n--\n\n"
     "Wait for the pending reads and writes of the Variable's memory."},
    // variable/exports.c
    {"numpy", ol_py_variable_numpy, METH_NOARGS,
     "numpy($self, /)\n--\n\nAn ndarray on the same memory, read-only if the Variable is."},
    {"__array__", OL_PY_FUNCTION(ol_py_variable_to_array), OL_PY_KEYWORDS,
     "__array__($self, /, dtype=None, copy=None)\n--\n\nAn ndarray, shared where possible."},
    {"data_ptr", ol_py_variable_data_ptr, METH_NOARGS,
     "data_ptr($self, /)\n--\n\n"
     "The address of the element at index 0, once pending work on it is over."},
    // dlpack/export.c
    {"__dlpack__", OL_PY_FUNCTION(ol_py_variable_dlpack), OL_PY_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
     "A DLPack capsule on the same memory, once pending work on it is over.\n\n"
     "Unless `copy` is False, negative strides give a read-only copy, and so does read-only\n"
     "memory in a legacy capsule."},
    {"__dlpack_device__", ol_py_variable_dlpack_device, METH_NOARGS,
     "__dlpack_device__($self, /)\n--\n\nDLPack's device type and device id for the place."},
    {"to_dlpack_for_read", OL_PY_FUNCTION(ol_py_variable_to_dlpack_for_read), OL_PY_KEYWORDS,
     "to_dlpack_for_read($self, /, max_version=(1, 3))\n--\n\n"
     "Wait for pending writes, and return a DLPack capsule that is flagged read-only."},
    {"to_dlpack_for_write", OL_PY_FUNCTION(ol_py_variable_to_dlpack_for_write), OL_PY_KEYWORDS,
     "to_dlpack_for_write($self, /, max_version=(1, 3))\n--\n\n"
     "Wait for pending reads and writes, and return a DLPack capsule on the same memory.\n\n"
     "Raises BufferError if the Variable is read-only or has negative strides."},
    // methods/pickle.c
    {"__reduce_ex__", ol_py_variable_reduce, METH_O,
     "__reduce_ex__($self, protocol, /)\n--\n\nPickle the values, `name` and `stop_gradient`."},
    {"__copy__", ol_py_variable_copy, METH_NOARGS,
     "__copy__($self, /)\n--\n\n"
     "A new leaf on the same place, with the same values, `name` and `stop_gradient`."},
    {"__deepcopy__", ol_py_variable_copy, METH_O,
     "__deepcopy__($self, memo, /)\n--\n\nThe same as `__copy__`."},
    // ops/gradients.c
    {"gradient", ol_py_variable_copy_gradient, METH_NOARGS,
     "gradient($self, /)\n--\n\nA copy of `grad` as an ndarray, or None."},
    {"clear_gradient", ol_py_variable_clear_gradient, METH_NOARGS,
     "clear_gradient($self, /)\n--\n\nSet `grad` to None."},
    {"backward", OL_PY_FUNCTION(ol_py_variable_backward), OL_PY_KEYWORDS,
     "backward($self, /, gradient=None, retain_graph=False)\n--\n\n"
     "Add the Variable's gradient to the `grad` of every leaf that it depends on.\n\n"
     "gradient: the seed, of the Variable's shape; by default ones.\n"
     "retain_graph: keep the graph for another backward instead of freeing it."},
    // ops/numpy_calls.c
    {"__array_ufunc__", OL_PY_FUNCTION(ol_py_variable_array_ufunc), OL_PY_KEYWORDS,
     "__array_ufunc__($self, ufunc, method, /, *inputs, **kwargs)\n--\n\n"
     "Run onloan's operator if there is one, and otherwise NumPy's on the shared values."},
    {"__array_function__", OL_PY_FUNCTION(ol_py_variable_array_function), METH_FASTCALL,
     "__array_function__($self, func, types, args, kwargs, /)\n--\n\n"
     "Run NumPy's function, and raise TypeError if its result would lack a gradient."},
    {0}};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(ol_py_variable, weak_references), READONLY}, {0}};

static int create_type(PyObject *module) {
  PyType_Slot slots[Py_am_send + 1] = {
      // room for every kind of slot
      {Py_tp_doc, "A tensor on memory that onloan owns or has borrowed.\n\n"
                  "Make one with to_variable, from_dlpack, empty, zeros, ones or full."},
      {Py_tp_new, refuse_call},
      {Py_tp_dealloc, ol_py_variable_dealloc},
      {Py_tp_traverse, ol_py_variable_traverse},
      {Py_tp_hash, hash_by_identity},
      {Py_tp_members, members},
      {Py_tp_methods, methods},
      {Py_tp_getset, properties},
      {Py_mp_length, ol_py_variable_length},
      {Py_sq_length, ol_py_variable_length},
      {Py_nb_float, ol_py_variable_to_float},
      {Py_nb_int, ol_py_variable_to_int},
      {Py_nb_index, ol_py_variable_to_index},
      {Py_nb_bool, ol_py_variable_to_bool},
      {Py_tp_repr, ol_py_variable_repr},
      {Py_mp_subscript, ol_py_variable_subscript},
      {Py_mp_ass_subscript, ol_py_variable_assign},
      {Py_sq_item, ol_py_variable_row},
      {Py_tp_iter, ol_py_variable_iterate},
      {Py_bf_getbuffer, ol_py_variable_get_buffer},
      {Py_bf_releasebuffer, ol_py_variable_release_buffer},
      {Py_nb_matrix_multiply, ol_py_variable_matmul_operator},
      {Py_nb_inplace_matrix_multiply, ol_py_variable_matmul_in_place},
  };
  PyType_Slot *end = slots;
  while (end->slot) end++;
  for (const PyType_Slot *slot = ol_py_elementwise_slots; slot->slot; slot++) *end++ = *slot;
  PyType_Spec spec = {"onloan.Variable", sizeof(ol_py_variable), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots};
  ol_py_variable_type = (PyTypeObject *)PyType_FromSpec(&spec);
  if (!ol_py_variable_type) return -1;
  ol_py_immortalize(ol_py_variable_type);
  return ol_py_export_name(module, "Variable", (PyObject *)ol_py_variable_type);
}

const ol_py_part ol_py_type_part = {.setup = create_type};
