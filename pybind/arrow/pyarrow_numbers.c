// The fast path for PyArrow's arrays of numbers. DLPack's export of one costs a third of Arrow's,
// and needs none of the checks for what other producers' tensors may hide.
#include "pybind/arrow/arrow.h"

#include "imperative/dlpack/types.h"

// PyArrow's types are static, so these live for ever. `numeric_type` is set last.
static PyObject *_Atomic export_method, *_Atomic version, *_Atomic keywords;
static const PyTypeObject *_Atomic numeric_type;

static OL_COLD bool learn(PyTypeObject *type) {
  if (strcmp(type->tp_name, "pyarrow.lib.NumericArray") != 0) return false;
  version = Py_BuildValue("(ii)", OL_DLPACK_MAJOR, OL_DLPACK_MINOR);
  keywords = version ? Py_BuildValue("(N)", PyUnicode_InternFromString("max_version")) : NULL;
  export_method = keywords ? PyObject_GetAttrString((PyObject *)type, "__dlpack__") : NULL;
  const bool learned = export_method != NULL;
  if (learned) numeric_type = type;
  PyErr_Clear();
  return learned;
}

// The types of integers and floats lie two levels below the numeric one, and those of times one.
bool ol_py_is_pyarrow_numbers(PyObject *value) {
  const PyTypeObject *parent = Py_TYPE(value)->tp_base, *known = ol_load_acquire(&numeric_type);
  if (!parent || !parent->tp_base || (Py_TYPE(value)->tp_flags & Py_TPFLAGS_HEAPTYPE)) return false;
  return known ? parent->tp_base == known : learn(parent->tp_base);
}

// The capsule is never marked as used, so its own destructor calls the deleter.
typedef struct capsule_borrow {
  ol_borrow borrow;
  PyObject *capsule;
} capsule_borrow;

static void release_capsule(ol_borrow *borrow) { Py_DECREF(((capsule_borrow *)borrow)->capsule); }

static const ol_allocator_ops ops = {
    .name = "arrow", .allocate = ol_refuse_to_allocate, .free = ol_borrow_free};
static const ol_borrower borrower = {{&ops}, sizeof(capsule_borrow), release_capsule};

ol_tensor *ol_py_share_pyarrow_numbers(PyObject *value) {
  PyObject *capsule =
      PyObject_Vectorcall(export_method, (PyObject *[]){value, version}, 1, keywords);
  const DLManagedTensorVersioned *managed =
      capsule ? PyCapsule_GetPointer(capsule, "dltensor_versioned") : NULL;
  const DLTensor *given =
      managed && managed->version.major == OL_DLPACK_MAJOR ? &managed->dl_tensor : NULL;
  ol_dtype dtype = OL_DTYPE_ANY;
  const bool is_plain = given && given->ndim == 1 && given->device.device_type == kDLCPU &&
                        ol_dtype_from_dlpack(given->dtype, &dtype) == OL_OK;
  capsule_borrow *state = is_plain ? ol_borrow_create(&borrower) : NULL;
  if (OL_UNLIKELY(!state)) {
    PyErr_Clear();
    Py_XDECREF(capsule);
    return NULL;
  }
  state->capsule = capsule;
  const int64_t size = ol_dtypes[dtype].size;
  const ol_strided elements = {
      (char *)given->data + given->byte_offset, dtype, false, 1, given->shape, &size};
  const ol_block block = {elements.data, (size_t)(given->shape[0] * size)};
  ol_allocation *allocation = ol_borrow_block(&state->borrow, ol_cpu_place(), block, 0, true);
  return allocation ? ol_tensor_describe(allocation, &elements, true) : NULL;
}
