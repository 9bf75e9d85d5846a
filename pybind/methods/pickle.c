// Pickles and copies of a Variable's values. A pickle is the call
//   onloan._core.unpickle_variable(1, dtype name, shape, order, byte order, bytes, traits)
// and every later release must go on opening it.
#include "pybind/methods/pickle.h"

#include "pybind/convert/to_variable.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/exports.h"
#include "pybind/variable/methods.h"

#include "imperative/autograd/node.h"
#include "imperative/copy/copy.h"
#include "memory/core/statistics.h"

enum { FORMAT_VERSION = 1, FIRST_PROTOCOL_WITH_BUFFERS = 5 };

static PyObject *unpickler;

PyObject *ol_py_traits_of(PyObject *variable) {
  const ol_tensor *tensor = ol_py_tensor(variable);
  const bool needed = ol_needs_gradient(tensor);
  if (needed && !ol_node_is_leaf(ol_node_of(tensor)))
    return PyErr_Format(
        PyExc_RuntimeError,
        "a pickle or copy of a result would be cut off from its leaves, and only "
        "a leaf keeps its gradient. Use its detach(), or clone() to keep the graph");
  return Py_BuildValue("NO", ol_py_get_name(variable), needed ? Py_False : Py_True);
}

PyObject *ol_py_variable_steal_with_traits(ol_tensor *tensor, PyObject *traits) {
  PyObject *variable = ol_py_variable_steal(tensor), *name = NULL;
  int stops = 1;
  if (variable &&
      (!PyArg_Parse(traits, "(Up)", &name, &stops) || ol_py_set_name(variable, name) < 0 ||
       (!stops && ol_py_check(ol_tensor_set_needs_gradient(tensor, true)) < 0)))
    Py_CLEAR(variable);
  return variable;
}

static void fortran_strides(int64_t itemsize, int ndim, const int64_t *shape, int64_t *strides) {
  for (int axis = 0; axis < ndim; axis++) {
    strides[axis] = itemsize;
    itemsize *= shape[axis] ? shape[axis] : 1;
  }
}

static bool is_in_fortran_order(const ol_tensor *tensor) {
  int64_t strides[OL_MAX_RANK];
  fortran_strides(ol_itemsize(tensor), tensor->ndim, tensor->shape, strides);
  for (int axis = 0; axis < tensor->ndim; axis++)
    if (tensor->shape[axis] != 1 && strides[axis] != ol_strides(tensor)[axis]) return false;
  return true;
}

static PyObject *bytes_in_c_order(const ol_tensor *tensor) {
  PyObject *bytes = PyBytes_FromStringAndSize(NULL, ol_nbytes(tensor));
  if (!bytes) return NULL;
  int64_t strides[OL_MAX_RANK];
  ol_c_strides(ol_itemsize(tensor), tensor->ndim, tensor->shape, strides);
  const ol_strided source = ol_elements(tensor);
  const ol_strided destination = {
      PyBytes_AS_STRING(bytes), tensor->dtype, false, tensor->ndim, tensor->shape, strides};
  ol_status status = ol_tensor_pass(tensor, OL_READ);
  if (status == OL_OK && tensor->size)
    status = ol_copy_across(ol_cpu_place(), &destination, ol_tensor_place(tensor), &source, NULL);
  if (ol_py_check(status) < 0)
    Py_CLEAR(bytes);
  else
    ol_count_copy(ol_cpu_place(), (size_t)ol_nbytes(tensor), NULL);
  return bytes;
}

// The tensor has no gaps. The buffer holds plain bytes, so it needs no dtype that NumPy knows.
static PyObject *export_bytes(const ol_tensor *tensor) {
  const int64_t length = ol_nbytes(tensor), stride = 1;
  const ol_strided elements = {tensor->data, OL_UINT8, false, 1, &length, &stride};
  ol_tensor *flat =
      ol_tensor_describe(ol_allocation_retain(tensor->allocation), &elements, tensor->readonly);
  if (!flat) return PyErr_NoMemory();
  PyObject *array = ol_py_to_array(flat, true);
  ol_tensor_release(flat);
  PyObject *buffer = array ? PyPickleBuffer_FromObject(array) : NULL;
  Py_XDECREF(array);
  return buffer;
}

static PyObject *buffer_of(const ol_tensor *tensor, int *order) {
  if (ol_place_is_host(ol_tensor_place(tensor))) {
    if (ol_tensor_is_contiguous(tensor)) return export_bytes(tensor);
    if (is_in_fortran_order(tensor)) {
      *order = 'F';
      return export_bytes(tensor);
    }
  }
  ol_tensor *packed = NULL;
  if (ol_py_check(ol_tensor_convert_unasked(tensor, OL_DTYPE_ANY, ol_cpu_place(),
                                            "a pickle needs host memory with no gaps", &packed)) <
      0)
    return NULL;
  PyObject *buffer = export_bytes(packed);
  ol_tensor_release(packed);
  return buffer;
}

// An element is pickled as `rank_0[()]`, so that it hashes by value again.
static PyObject *reduce_element(PyObject *self) {
  PyObject *rank_0 = PyObject_GetItem(self, Py_Ellipsis);
  return rank_0 ? Py_BuildValue("N(N())", ol_py_import("operator", "getitem"), rank_0) : NULL;
}

static bool is_constant_element(PyObject *self) {
  return ol_py_is_element(self) && !ol_needs_gradient(ol_py_tensor(self));
}

PyObject *ol_py_variable_reduce(PyObject *self, PyObject *argument) {
  const long protocol = PyLong_AsLong(argument);
  if (protocol == -1 && PyErr_Occurred()) return NULL;
  if (is_constant_element(self)) return reduce_element(self);
  const ol_tensor *tensor = ol_py_tensor(self);
  PyObject *traits = ol_py_traits_of(self);
  if (!traits) return NULL;
  int order = 'C';
  PyObject *data = protocol >= FIRST_PROTOCOL_WITH_BUFFERS ? buffer_of(tensor, &order)
                                                           : bytes_in_c_order(tensor);
  if (!data) {
    Py_DECREF(traits);
    return NULL;
  }
  return Py_BuildValue("O(isNCCNN)", unpickler, FORMAT_VERSION, ol_dtypes[tensor->dtype].name,
                       PyArray_IntTupleFromIntp(tensor->ndim, (const npy_intp *)tensor->shape),
                       order, NPY_NATBYTE, data, traits);
}

// `bytes` may be any tensor. The result may be unaligned or byte-swapped.
static ol_tensor *reinterpret(const ol_tensor *bytes, ol_dtype dtype, const ol_py_integers *shape,
                              int order, bool swapped) {
  int64_t size = 0, strides[OL_MAX_RANK];
  if (ol_py_check(ol_shape_check(dtype, shape->count, shape->values, &size)) < 0) return NULL;
  const int64_t itemsize = ol_dtypes[dtype].size;
  if (ol_nbytes(bytes) != size * itemsize || !ol_tensor_is_contiguous(bytes))
    return ol_py_raise(ol_fail(
        OL_ERROR_VALUE, "a pickled %s Variable of shape %s needs %lld bytes with no gaps, not %lld",
        ol_dtypes[dtype].name, ol_shape_text(shape->count, shape->values).text,
        (long long)(size * itemsize), (long long)ol_nbytes(bytes)));
  (order == 'F' ? fortran_strides : ol_c_strides)(itemsize, shape->count, shape->values, strides);
  const ol_strided elements = {bytes->data, dtype, swapped, shape->count, shape->values, strides};
  ol_tensor *tensor =
      ol_tensor_describe(ol_allocation_retain(bytes->allocation), &elements, bytes->readonly);
  return tensor ? tensor : (ol_tensor *)PyErr_NoMemory();
}

static ol_tensor *read_values(PyObject *data, ol_dtype dtype, const ol_py_integers *shape,
                              int order, bool swapped) {
  PyObject *view = PyMemoryView_FromObject(data);
  ol_tensor *bytes = view ? ol_py_as_source(view, OL_DTYPE_ANY) : NULL;
  Py_XDECREF(view);
  ol_tensor *borrowed = bytes ? reinterpret(bytes, dtype, shape, order, swapped) : NULL;
  ol_tensor_release(bytes);
  // Values inside a pickle may come as `bytes`, and should be writable all the same.
  if (!borrowed || (!borrowed->needs_copy && !PyBytes_CheckExact(data))) return borrowed;
  const char *reason =
      borrowed->needs_copy ? "a pickle's buffer is unaligned or in another byte order" : NULL;
  ol_tensor *copy = NULL;
  ol_py_check(ol_tensor_convert_unasked(borrowed, OL_DTYPE_ANY, ol_cpu_place(), reason, &copy));
  ol_tensor_release(borrowed);
  return copy;
}

// Before anything else is read, since another version may hold anything.
static int check_version(PyObject *args) {
  PyObject *version = PyTuple_GET_SIZE(args) ? PyTuple_GET_ITEM(args, 0) : Py_None;
  int overflow = 0;
  if (PyLong_Check(version) && PyLong_AsLongAndOverflow(version, &overflow) == FORMAT_VERSION)
    return 0;
  PyErr_Format(PyExc_ValueError,
               "this Variable was pickled in format %R, and onloan " OL_VERSION
               " reads format %d; upgrade onloan",
               version, FORMAT_VERSION);
  return -1;
}

static PyObject *unpickle_variable(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *version = NULL, *dtype_name = NULL, *lengths = NULL, *data = NULL, *traits = NULL;
  int order = 0, byte_order = 0;
  ol_dtype dtype = OL_DTYPE_ANY;
  ol_py_integers shape;
  if (check_version(args) < 0 ||
      !PyArg_ParseTuple(args, "OUO!CCOO:unpickle_variable", &version, &dtype_name, &PyTuple_Type,
                        &lengths, &order, &byte_order, &data, &traits) ||
      ol_py_parse_dtype(dtype_name, &dtype) < 0 ||
      ol_py_parse_integers(lengths, "shape", &shape) < 0)
    return NULL;
  if ((order != 'C' && order != 'F') || (byte_order != NPY_LITTLE && byte_order != NPY_BIG))
    return PyErr_Format(PyExc_ValueError, "a pickled Variable has the unknown order '%c%c'", order,
                        byte_order);
  return ol_py_variable_steal_with_traits(
      read_values(data, dtype, &shape, order, byte_order != NPY_NATBYTE), traits);
}

PyObject *ol_py_variable_copy_as_leaf(PyObject *self, PyObject *Py_UNUSED(memo)) {
  if (is_constant_element(self)) return Py_NewRef(self);
  const ol_tensor *tensor = ol_py_tensor(self);
  PyObject *traits = ol_py_traits_of(self), *copy = NULL;
  ol_tensor *values = NULL;
  if (traits &&
      ol_py_check(ol_tensor_convert(tensor, OL_DTYPE_ANY, ol_tensor_place(tensor), &values)) == 0)
    copy = ol_py_variable_steal_with_traits(values, traits);
  Py_XDECREF(traits);
  return copy;
}

static int setup(PyObject *module) {
  unpickler = PyObject_GetAttrString(module, "unpickle_variable");
  return unpickler ? 0 : -1;
}

static PyMethodDef functions[] = {
    {"unpickle_variable", unpickle_variable, METH_VARARGS,
     "unpickle_variable($module, version, /, *fields)\n--\n\nWhat a pickled Variable calls."},
    {0}};

const ol_py_part ol_py_pickle_part = {.inner_functions = functions, .setup = setup};
