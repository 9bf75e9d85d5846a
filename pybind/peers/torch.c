#include "pybind/peers/torch.h"

#include "imperative/dlpack/import.h"
#include "memory/core/hooks.h"

static int ask(PyObject *object, PyObject *method) {
  return ol_py_has_truth(PyObject_CallMethodNoArgs(object, method), true);
}

int ol_py_torch_hides_state(PyObject *tensor, bool is_complex) {
  int found = ol_py_has_truth(PyObject_GetAttr(tensor, ol_py_names.requires_grad), true);
  if (!found && is_complex) found = ask(tensor, ol_py_names.is_conj);
  return found ? found : ask(tensor, ol_py_names.is_neg);
}

// A subclass's hook may refuse every question, as that of a read-only wrapper does.
static PyObject *without_hook(PyObject *tensor) {
  PyObject *type = ol_py_import("torch", "Tensor");
  PyObject *plain = type ? PyObject_CallMethod(type, "as_subclass", "OO", tensor, type) : NULL;
  Py_XDECREF(type);
  return plain;
}

int ol_py_torch_storage_of(PyObject *value, bool refuses_negated, PyObject **storage) {
  const ol_py_type type = ol_py_type_of(value);
  const bool is_tensor = type.peer == OL_PY_TORCH_TENSOR;
  *storage = NULL;
  // A proxy that forwards `__dlpack__` forwards other methods too.
  if (!is_tensor && (!refuses_negated || (type.traits & OL_PY_HAS_DLPACK))) return 0;
  const int is_like_one = is_tensor ? 1 : ol_py_has_attribute(value, ol_py_names.untyped_storage);
  if (is_like_one <= 0) return is_like_one;
  PyObject *tensor =
      is_tensor && (type.traits & OL_PY_HAS_TORCH_HOOK) ? without_hook(value) : Py_NewRef(value);
  const int negated = !tensor ? -1 : refuses_negated ? ask(tensor, ol_py_names.is_neg) : 0;
  if (negated > 0)
    PyErr_SetString(PyExc_BufferError, "DLPack would lose the sign of this lazily negated view; "
                                       "pass its .resolve_neg() instead");
  if (!negated) *storage = PyObject_CallMethodNoArgs(tensor, ol_py_names.untyped_storage);
  Py_XDECREF(tensor);
  if (!*storage && !negated && PyErr_ExceptionMatches(PyExc_NotImplementedError))
    PyErr_SetString(PyExc_BufferError, "a sparse or nested tensor has no strided memory; pass its "
                                       ".to_dense() or .to_padded_tensor() instead");
  if (!*storage) return -1;
  if (!ol_py_is(*storage, OL_PY_TORCH_STORAGE)) Py_CLEAR(*storage);
  return 0;
}

static size_t ask_for_number(PyObject *object, const char *method) {
  PyObject *answer = PyErr_Occurred() ? NULL : PyObject_CallMethod(object, method, NULL);
  const size_t number = answer ? PyLong_AsSize_t(answer) : 0;
  Py_XDECREF(answer);
  return number;
}

static int refuse_unallocated(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_RuntimeError)) return -1;
  PyErr_SetString(PyExc_BufferError, "the tensor's storage has no memory: it was freed, or it only "
                                     "stands in for one during a transform");
  return -1;
}

int ol_py_torch_read_storage(PyObject *storage, ol_block *block) {
  block->data = (void *)ask_for_number(storage, "data_ptr");
  block->size = ask_for_number(storage, "nbytes");
  return PyErr_Occurred() ? refuse_unallocated() : 0;
}

bool ol_py_torch_lacks_memory(PyObject *value) {
  if (!ol_py_is(value, OL_PY_TORCH_TENSOR) || !PyErr_ExceptionMatches(PyExc_Exception))
    return false;
  PyObject *type = NULL, *error = NULL, *traceback = NULL, *storage = NULL;
  PyErr_Fetch(&type, &error, &traceback);
  ol_block block = {0};
  if (ol_py_torch_storage_of(value, false, &storage) == 0 && storage)
    ol_py_torch_read_storage(storage, &block);
  Py_XDECREF(storage);
  if (!PyErr_Occurred()) return PyErr_Restore(type, error, traceback), !block.data;
  Py_XDECREF(type), Py_XDECREF(error), Py_XDECREF(traceback);
  return true;
}

PyObject *ol_py_torch_bools_as_bytes(PyObject *tensor) {
  return ol_py_call("onloan._peers.torch", "bools_as_bytes", "(O)", tensor);
}

// A view of a storage with no memory has its offset for an address. Real memory is seldom so low.
static bool may_be_unallocated(const void *data) { return (uintptr_t)data < (uintptr_t)1 << 40; }

int ol_py_torch_check_address(PyObject *storage, const void *data) {
  if (OL_LIKELY(!may_be_unallocated(data)) || ask_for_number(storage, "data_ptr") + 1 > 1) return 0;
  return refuse_unallocated();
}

// NULL, with no exception, if the storage still owns its memory or share_memory_ has replaced it.
static PyObject *owner_of(PyObject *note, const void *address) {
  if (!PyTuple_CheckExact(note)) return NULL;
  const size_t offset = (uintptr_t)address - PyLong_AsSize_t(PyTuple_GET_ITEM(note, 1));
  if (offset >= PyLong_AsSize_t(PyTuple_GET_ITEM(note, 2))) return NULL;
  return ol_py_dereference(PyTuple_GET_ITEM(note, 0));
}

// onloan._peers.torch protects a storage once, and leaves a note on it.
int ol_py_torch_pin(PyObject *storage, const void *address, bool insists, PyObject **pin) {
  PyObject *note = NULL;
  if (ol_py_find_attribute(storage, ol_py_names._onloan_owner, &note) == 0)
    note = ol_py_call("onloan._peers.torch", "protect", "(Oi)", storage, insists);
  if (!note) return -1;
  *pin = owner_of(note, address);
  if (!*pin && (insists || note != Py_False)) *pin = Py_NewRef(storage);
  Py_DECREF(note);
  return *pin != NULL;
}

// Returns false, with no exception, unless the value is a tensor on the CPU.
static inline bool describe(PyObject *value, DLTensor *tensor) {
  const ol_py_type type = ol_py_type_of(value);
  const DLPackExchangeAPI *table = ol_py_exchange_table(type);
  if (type.peer != OL_PY_TORCH_TENSOR || !table || !table->dltensor_from_py_object_no_sync)
    return false;
  if (OL_LIKELY(table->dltensor_from_py_object_no_sync(value, tensor) == 0))
    return tensor->device.device_type == kDLCPU && !may_be_unallocated(tensor->data);
  PyErr_Clear(); // the call runs no Python code, and the import fails in the same way
  return false;
}

int ol_py_torch_is_plain(PyObject *value) {
  const ol_py_type type = ol_py_type_of(value);
  if (type.peer != OL_PY_TORCH_TENSOR || !ol_py_exchange_table(type)) return 0;
  const int hides = ol_py_torch_hides_state(value, false);
  return hides < 0 ? -1 : !hides;
}

bool ol_py_torch_peek(PyObject *value, ol_strided *elements, int64_t *strides, int capacity) {
  DLTensor tensor;
  ol_block block;
  // A complex one may be lazily conjugated.
  return describe(value, &tensor) && tensor.ndim <= capacity && tensor.dtype.code != kDLComplex &&
         ol_dlpack_read_layout(&tensor, strides, elements, &block) == OL_OK;
}

static PyObject *worker_module_name, *worker_info_name;

// For the default number of threads, which is asked for where no Python code may run. So this looks
// at what get_worker_info would return. Without that name, workers just take more threads.
static bool is_loader_worker(void) {
  static _Atomic bool is_worker; // remembered for threads that aren't attached
  if (is_worker || !ol_hooks.is_attached() || PyErr_Occurred()) return is_worker;
  PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), worker_module_name);
  PyObject *info = module && PyModule_Check(module)
                       ? PyDict_GetItem(PyModule_GetDict(module), worker_info_name)
                       : NULL;
  if (info && info != Py_None) is_worker = true;
  return is_worker;
}

static int setup(PyObject *Py_UNUSED(module)) {
  worker_module_name = PyUnicode_InternFromString("torch.utils.data._utils.worker");
  worker_info_name = worker_module_name ? PyUnicode_InternFromString("_worker_info") : NULL;
  ol_hooks.is_loader_worker = is_loader_worker;
  return worker_info_name ? 0 : -1;
}

const ol_py_part ol_py_torch_part = {.setup = setup};
