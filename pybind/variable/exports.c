#include "pybind/variable/exports.h"

#include "pybind/numpy_allocator/pins.h"
#include "pybind/runtime/deferred_release.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/cpython_compat.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/free_list.h"
#include "pybind/variable/methods.h"

#include <onloan/gradient.h>
#include <onloan/view.h>

// The `base` of an exported array and the `obj` of an exported buffer. The access ends with this
// object and not with the buffer, since NumPy keeps the object and releases the buffer at once.
typedef struct export_holder {
  PyObject_HEAD
  ol_access access;
  ol_tensor *layout; // for a buffer, which points to its shape and strides; else NULL
} export_holder;

static PyTypeObject *export_type;
static ol_py_free_list free_list;

// The allocation that `object` keeps alive, if it is a Variable or the base of an export; or NULL.
static ol_allocation *find_allocation(PyObject *object) {
  if (Py_IS_TYPE(object, export_type)) return ((export_holder *)object)->access.allocation;
  return ol_py_is_variable(object) ? ol_py_tensor(object)->allocation : NULL;
}

int ol_py_check_implicit_export(PyObject *variable, PyObject *error) {
  if (!ol_tensor_needs_gradient(ol_py_tensor(variable)) || ol_py_context().no_grad) return 0;
  PyErr_SetString(error, "converting this Variable to an array would lose its gradient. Use "
                         "onloan's operators, or pass its numpy() or detach() if that is meant");
  return -1;
}

static inline export_holder *create_export(const ol_tensor *tensor, bool writable,
                                           PyObject *error) {
  if (OL_UNLIKELY(!ol_place_is_host(tensor->allocation->place))) {
    PyErr_Format(error, "the processor can't read memory on %s; copy it with .to(CPUPlace())",
                 ol_place_name(tensor->allocation->place));
    return NULL;
  }
  ol_access access;
  const ol_access_mode mode = writable ? OL_WRITE : OL_READ;
  if (ol_py_check(ol_allocation_acquire(tensor->allocation, mode, &access)) < 0) return NULL;
  // So that the source of a queued copy is thawed by the time that its result is seen.
  if (OL_UNLIKELY(ol_py_has_deferred_releases())) ol_py_drain_deferred_releases();
  export_holder *self = ol_py_free_list_pop(&free_list, export_type);
  if (!self) self = PyObject_New(export_holder, export_type);
  if (OL_UNLIKELY(!self)) {
    ol_access_release(&access);
    return NULL;
  }
  self->access = access;
  self->layout = NULL;
  return self;
}

static void destroy_export(PyObject *object) {
  const ol_access access = ((export_holder *)object)->access;
  ol_tensor *layout = ((export_holder *)object)->layout;
  ol_py_free_list_push(&free_list, object);
  if (layout) ol_tensor_release(layout);
  ol_access_release(&access);
}

// Given NULL, which an empty tensor may have, NumPy would allocate.
static void *address_of(const ol_tensor *tensor) {
  static max_align_t nowhere;
  return tensor->data ? (void *)tensor->data : &nowhere;
}

PyObject *ol_py_to_array(const ol_tensor *tensor, bool writable) {
  writable = writable && !tensor->readonly;
  PyArray_Descr *descr = ol_py_descr_of(tensor->dtype);
  export_holder *base = descr ? create_export(tensor, writable, PyExc_TypeError) : NULL;
  if (OL_UNLIKELY(!base)) return NULL;
  Py_INCREF(descr);
  PyObject *array =
      PyArray_NewFromDescr(&PyArray_Type, descr, tensor->ndim, (const npy_intp *)tensor->shape,
                           (const npy_intp *)ol_strides(tensor), address_of(tensor),
                           writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
  if (OL_UNLIKELY(!array))
    Py_DECREF(base);
  else if (OL_UNLIKELY(PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)base) < 0))
    Py_CLEAR(array);
  return array;
}

PyObject *ol_py_variable_numpy(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return ol_py_to_array(ol_py_tensor(self), true);
}

PyObject *ol_py_variable_to_array(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                  PyObject *kwnames) {
  static ol_py_signature signature = {"__array__", {"dtype", "copy"}, .positional = 2};
  PyObject *values[2] = {0};
  bool copy = false;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_flag("copy", values[1], &copy) < 0 ||
      ol_py_check_implicit_export(self, PyExc_RuntimeError) < 0)
    return NULL;
  // The copy is NumPy's, since the wanted dtype may be one that onloan lacks.
  PyObject *shared = ol_py_to_array(ol_py_tensor(self), !copy);
  PyArray_Descr *wanted = NULL;
  if (!shared || !PyArray_DescrConverter2(values[0] ? values[0] : Py_None, &wanted)) {
    Py_XDECREF(shared);
    return NULL;
  }
  const int flags = NPY_ARRAY_FORCECAST | (copy ? NPY_ARRAY_ENSURECOPY : 0);
  PyObject *result = PyArray_FromAny(shared, wanted, 0, 0, flags, NULL);
  if (result && !copy && ol_py_is_given(values[1]) &&
      PyArray_DATA((PyArrayObject *)result) != PyArray_DATA((PyArrayObject *)shared)) {
    PyErr_Format(PyExc_ValueError, "copy=False can't convert %s to %S",
                 ol_dtypes[ol_py_tensor(self)->dtype].name, values[0]);
    Py_CLEAR(result);
  }
  Py_DECREF(shared);
  return result;
}

static const char *find_buffer_obstacle(const Py_buffer *view, int flags) {
  if ((flags & PyBUF_WRITABLE) && view->readonly) return "the Variable is read-only";
  if ((flags & PyBUF_FORMAT) && !view->format) return "buffers have no format for this dtype";
  const bool strided = (flags & PyBUF_STRIDES) == PyBUF_STRIDES;
  if (((flags & PyBUF_C_CONTIGUOUS) == PyBUF_C_CONTIGUOUS || !strided) &&
      !PyBuffer_IsContiguous(view, 'C'))
    return "the Variable is not in C order; use its contiguous()";
  if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && !PyBuffer_IsContiguous(view, 'F'))
    return "the Variable is not in Fortran order";
  if ((flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS && !PyBuffer_IsContiguous(view, 'A'))
    return "the Variable is not contiguous; use its contiguous()";
  return NULL;
}

// As NumPy's own. A long has 32 bits on Windows.
#define FORMAT_64(of_long, of_long_long) (sizeof(long) == 8 ? (of_long) : (of_long_long))

// Fills in all but `obj`. The buffer points to the tensor's shape and strides.
static int describe_buffer(const ol_tensor *tensor, Py_buffer *view, int flags) {
  static char *const formats[OL_DTYPE_COUNT] = {[OL_BOOL] = "?",
                                                [OL_INT8] = "b",
                                                [OL_INT16] = "h",
                                                [OL_INT32] = "i",
                                                [OL_INT64] = FORMAT_64("l", "q"),
                                                [OL_UINT8] = "B",
                                                [OL_UINT16] = "H",
                                                [OL_UINT32] = "I",
                                                [OL_UINT64] = FORMAT_64("L", "Q"),
                                                [OL_FLOAT16] = "e",
                                                [OL_FLOAT32] = "f",
                                                [OL_FLOAT64] = "d",
                                                [OL_COMPLEX64] = "Zf",
                                                [OL_COMPLEX128] = "Zd"};
  *view = (Py_buffer){.buf = address_of(tensor),
                      .len = ol_nbytes(tensor),
                      .itemsize = ol_itemsize(tensor),
                      .readonly = tensor->readonly,
                      .ndim = tensor->ndim,
                      .format = formats[tensor->dtype],
                      .shape = tensor->ndim ? (Py_ssize_t *)tensor->shape : NULL,
                      .strides = tensor->ndim ? (Py_ssize_t *)ol_strides(tensor) : NULL};
  const char *obstacle = find_buffer_obstacle(view, flags);
  if (obstacle) {
    PyErr_SetString(PyExc_BufferError, obstacle);
    return -1;
  }
  if (!(flags & PyBUF_FORMAT)) view->format = NULL;
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view->strides = NULL;
  if (!(flags & PyBUF_ND)) {
    view->shape = NULL;
    view->ndim = 1;
  }
  return 0;
}

int ol_py_variable_get_buffer(PyObject *self, Py_buffer *view, int flags) {
  ol_tensor *tensor = NULL;
  view->obj = NULL;
  // torch.asarray asks so, and takes the bytes for float32.
  if (!(flags & (PyBUF_FORMAT | PyBUF_ND))) {
    PyErr_SetString(PyExc_BufferError, "this consumer asks for neither a Variable's dtype nor its "
                                       "shape; pass memoryview(variable) if it wants plain bytes");
    return -1;
  }
  if (ol_py_check_implicit_export(self, PyExc_BufferError) < 0 ||
      ol_py_check(ol_tensor_detach(ol_py_tensor(self), &tensor)) < 0)
    return -1;
  export_holder *holder = describe_buffer(tensor, view, flags) < 0
                              ? NULL
                              : create_export(tensor, !tensor->readonly, PyExc_BufferError);
  if (!holder) {
    ol_tensor_release(tensor);
    return -1;
  }
  holder->layout = tensor;
  view->obj = (PyObject *)holder;
  // This is how np.ndarray(buffer=variable) asks, which then keeps the Variable and not `obj`.
  if ((flags & ~PyBUF_WRITABLE) == PyBUF_ANY_CONTIGUOUS)
    tensor->allocation->flags |= OL_ALLOCATION_ESCAPED;
  return 0;
}

// PickleBuffer and others export again from a buffer's `obj`, and must get the same elements. An
// array's base gives all its bytes: NumPy asks for them before it sets the writeable flag.
static int get_export_buffer(PyObject *object, Py_buffer *view, int flags) {
  const export_holder *self = (export_holder *)object;
  if (!self->layout)
    return PyBuffer_FillInfo(view, object, self->access.data,
                             (Py_ssize_t)self->access.allocation->block.size,
                             self->access.mode == OL_READ, flags);
  if (describe_buffer(self->layout, view, flags) < 0) return -1;
  view->obj = Py_NewRef(object);
  return 0;
}

// Its presence makes np.frombuffer hold a memoryview, and with it the export.
void ol_py_variable_release_buffer(PyObject *Py_UNUSED(self), Py_buffer *Py_UNUSED(view)) {}

static int escape(const ol_tensor *tensor) {
  const ol_access_mode mode = tensor->readonly ? OL_READ_UNTRUSTED : OL_WRITE;
  return ol_py_check(ol_gate_escape(tensor->allocation, mode));
}

PyObject *ol_py_variable_data_ptr(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return escape(ol_py_tensor(self)) < 0 ? NULL : PyLong_FromVoidPtr(ol_py_tensor(self)->data);
}

// The consumer keeps the Variable and an address, so the memory counts as exported from then on.
// Whatever stands in the way is an AttributeError, since libraries probe with hasattr.
PyObject *ol_py_variable_get_array_interface(PyObject *self, void *Py_UNUSED(closure)) {
  const ol_tensor *tensor = ol_py_tensor(self);
  if (!ol_place_is_host(tensor->allocation->place) || !ol_numpy_has(tensor->dtype))
    return PyErr_Format(PyExc_AttributeError, "__array_interface__ can't describe %s on %s",
                        ol_dtypes[tensor->dtype].name, ol_place_name(tensor->allocation->place));
  if (ol_py_check_implicit_export(self, PyExc_AttributeError) < 0 || escape(tensor) < 0)
    return NULL;
  // With no strides, Pillow would ask for a buffer of plain bytes and not call tobytes().
  return Py_BuildValue(
      "{sisNsNsNs(NO)}", "version", 3, "typestr",
      PyObject_GetAttrString((PyObject *)ol_py_descr_of(tensor->dtype), "str"), "shape",
      PyArray_IntTupleFromIntp(tensor->ndim, (const npy_intp *)tensor->shape), "strides",
      PyArray_IntTupleFromIntp(tensor->ndim, (const npy_intp *)ol_strides(tensor)), "data",
      PyLong_FromVoidPtr(address_of(tensor)), tensor->readonly ? Py_True : Py_False);
}

static int setup(PyObject *Py_UNUSED(module)) {
  ol_py_pin_hooks.exported_allocation = find_allocation;
  PyType_Slot slots[] = {{Py_tp_doc, "Keeps exported memory alive."},
                         {Py_tp_dealloc, destroy_export},
                         {Py_bf_getbuffer, get_export_buffer},
                         {0}};
  PyType_Spec spec = {"onloan._core.Export", sizeof(export_holder), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  export_type = (PyTypeObject *)PyType_FromSpec(&spec);
  if (!export_type) return -1;
  ol_py_immortalize(export_type);
  return 0;
}

const ol_py_part ol_py_exports_part = {.setup = setup};
