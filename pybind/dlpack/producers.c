#include "pybind/dlpack/producers.h"

#include "pybind/numpy_allocator/torch_storage.h"
#include "pybind/support/cpython_compat.h"
#include "pybind/support/locks.h"

#include "imperative/dlpack/import.h"

enum { MAX_KNOWN_TYPES = 16, MAX_OLDER_TABLES = 16 };

static struct {
  PyObject *table, *dlpack, *torch_function, *requires_grad, *stop_gradient, *is_conj, *is_neg,
      *storage;
} names;

// The tables of torch and Paddle skip checks that their `__dlpack__` makes, so onloan makes them.
typedef struct producer {
  PyTypeObject *type;
  const DLPackExchangeAPI *table;
  bool has_requires_grad, has_stop_gradient, has_is_conj, has_is_neg;
  bool needs_no_struct; // since its storage is pinned instead
} producer;

// Entries never change once they are counted, and each holds its type for ever.
static producer known[MAX_KNOWN_TYPES];
static _Atomic size_t known_count;

// An inherited table ignores a subclass's changes to how it is exported.
static bool overrides_table(PyTypeObject *type) {
  const Py_ssize_t depth = ol_py_find_definition(type, names.table);
  if (ol_py_find_definition(type, names.dlpack) < depth ||
      ol_py_find_definition(type, names.storage) < depth)
    return true;
  if (ol_py_find_definition(type, names.torch_function) >= depth) return false;
  // torch.nn.Parameter only switches the hook off, by naming a built-in function.
  PyObject *hook = PyObject_GetAttr((PyObject *)type, names.torch_function);
  const bool is_off = hook && PyCFunction_Check(hook);
  if (!hook) PyErr_Clear();
  Py_XDECREF(hook);
  return !is_off;
}

static const DLPackExchangeAPI *find_table(PyTypeObject *type) {
  if (overrides_table(type)) return NULL;
  PyObject *capsule = PyObject_GetAttr((PyObject *)type, names.table);
  const DLPackExchangeAPIHeader *header =
      capsule ? PyCapsule_GetPointer(capsule, OL_PY_EXCHANGE_CAPSULE) : NULL;
  if (!header) PyErr_Clear();
  Py_XDECREF(capsule);
  for (int age = 0; header && age < MAX_OLDER_TABLES; age++, header = header->prev_api) {
    if (header->version.major != OL_DLPACK_MAJOR) continue;
    const DLPackExchangeAPI *table = (const DLPackExchangeAPI *)header;
    return table->managed_tensor_from_py_object_no_sync ? table : NULL;
  }
  return NULL;
}

static OL_COLD producer inspect_type(PyTypeObject *type) {
  producer found = {type, find_table(type)};
  if (!found.table) return found;
  found.has_requires_grad = ol_py_type_defines(type, names.requires_grad);
  found.has_stop_gradient = ol_py_type_defines(type, names.stop_gradient);
  found.has_is_conj = ol_py_type_defines(type, names.is_conj);
  found.has_is_neg = ol_py_type_defines(type, names.is_neg);
  found.needs_no_struct = found.table->dltensor_from_py_object_no_sync &&
                          ol_py_type_defines(type, names.torch_function) &&
                          ol_py_type_defines(type, names.storage);
  ol_py_lock(OL_PY_PRODUCERS);
  if (known_count < MAX_KNOWN_TYPES) {
    Py_INCREF(type);
    known[known_count] = found;
    known_count++;
  }
  ol_py_unlock(OL_PY_PRODUCERS);
  return found;
}

static inline const producer *find_known(const PyTypeObject *type) {
  const size_t count = ol_load_acquire(&known_count);
  for (size_t i = 0; i < count; i++)
    if (known[i].type == type) return &known[i];
  return NULL;
}

static inline producer producer_of(PyTypeObject *type) {
  const producer *found = find_known(type);
  if (found) return *found;
  return ol_py_type_defines(type, names.table) ? inspect_type(type) : (producer){0};
}

// Returns 1 if the memory alone would misrepresent the value.
static int has_hidden_state(PyObject *value, const producer *kind, const DLTensor *tensor) {
  int found = 0;
  if (kind->has_requires_grad)
    found = ol_py_has_truth(PyObject_GetAttr(value, names.requires_grad), true);
  if (!found && kind->has_stop_gradient)
    found = ol_py_has_truth(PyObject_GetAttr(value, names.stop_gradient), false);
  if (!found && kind->has_is_conj && tensor->dtype.code == kDLComplex)
    found = ol_py_has_truth(PyObject_CallMethodNoArgs(value, names.is_conj), true);
  if (!found && kind->has_is_neg)
    found = ol_py_has_truth(PyObject_CallMethodNoArgs(value, names.is_neg), true);
  return found;
}

static inline int call_table(const producer *kind, PyObject *value, DLManagedTensorVersioned *room,
                             DLManagedTensorVersioned **managed) {
  if (!kind->needs_no_struct)
    return kind->table->managed_tensor_from_py_object_no_sync(value, managed);
  *room = (DLManagedTensorVersioned){.version = kind->table->header.version};
  *managed = room;
  return kind->table->dltensor_from_py_object_no_sync(value, &room->dl_tensor);
}

int ol_py_export_through_table(PyObject *value, DLManagedTensorVersioned *room, ol_dlpack *managed,
                               const DLPackExchangeAPI **table) {
  const producer kind = producer_of(Py_TYPE(value));
  *managed = (ol_dlpack){0};
  *table = kind.table;
  if (!kind.table) return 0;
  if (call_table(&kind, value, room, &managed->versioned) != 0) {
    // The refusal should be the one that `__dlpack__` gives.
    if (!PyErr_Occurred()) return 0;
    if (!PyErr_ExceptionMatches(PyExc_Exception) || !ol_py_type_defines(kind.type, names.dlpack))
      return -1;
    PyErr_Clear();
    return 0;
  }
  if (!ol_dlpack_is_readable(*managed)) return 1;
  const int hidden = has_hidden_state(value, &kind, &managed->versioned->dl_tensor);
  if (OL_LIKELY(!hidden)) return 1;
  ol_py_release_dlpack(*managed);
  return hidden < 0 ? -1 : 0;
}

void ol_py_release_dlpack(ol_dlpack managed) {
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  ol_dlpack_delete(managed);
  PyErr_Restore(type, value, traceback);
}

bool ol_py_offers_capsules(PyObject *value) {
  return ol_py_type_defines(Py_TYPE(value), names.dlpack) || PyObject_HasAttr(value, names.dlpack);
}

// A proxy that forwards `__dlpack__` forwards other methods too.
static inline bool is_proxy(PyObject *value) {
  return !ol_py_type_defines(Py_TYPE(value), names.dlpack);
}

// A view of a storage with no memory has its offset for an address. Real memory is seldom so low.
static bool may_be_unallocated(const void *data) { return (uintptr_t)data < (uintptr_t)1 << 40; }

static OL_COLD int refuse_unallocated(PyObject *storage) {
  const int is_real = ol_py_has_truth(PyObject_CallMethod(storage, "data_ptr", NULL), true);
  if (is_real > 0) return 0;
  if (is_real < 0 && !PyErr_ExceptionMatches(PyExc_RuntimeError)) return -1;
  PyErr_SetString(PyExc_BufferError, "the tensor's storage has no memory: it was freed, or it only "
                                     "stands in for one during a transform");
  return -1;
}

// Returns 1 if the view lies in the storage. `__dlpack__` is free to export something else.
static int is_in_storage(const ol_tensor *view, PyObject *storage) {
  ol_block block;
  return ol_py_read_torch_storage(storage, &block) < 0
             ? -1
             : ol_block_lies_inside(&view->allocation->block, &block);
}

int ol_py_pin_producer(PyObject *value, bool through_table, const ol_tensor *view, PyObject **pin) {
  PyObject *storage = NULL;
  if (!view->size) return 0;
  if (ol_py_find_torch_storage(value, !through_table && is_proxy(value), &storage) < 0) return -1;
  if (!storage) return 0;
  int result = may_be_unallocated(view->data) ? refuse_unallocated(storage) : 0;
  if (result == 0) result = through_table ? 1 : is_in_storage(view, storage);
  if (result > 0) {
    *pin = ol_place_is_host(view->allocation->place)
               ? ol_py_pin_torch_storage(value, storage, view->data)
               : Py_NewRef(storage);
    result = *pin ? 0 : -1;
  }
  Py_DECREF(storage);
  return result;
}

// Returns false, with no exception, unless the value is a torch tensor on the CPU.
static inline bool describe(const producer *kind, PyObject *value, DLTensor *tensor) {
  if (!kind->needs_no_struct) return false;
  if (OL_LIKELY(kind->table->dltensor_from_py_object_no_sync(value, tensor) == 0))
    return tensor->device.device_type == kDLCPU;
  PyErr_Clear();
  return false;
}

int ol_py_is_plain_tensor(PyObject *value) {
  const producer kind = producer_of(Py_TYPE(value));
  DLTensor tensor;
  if (!describe(&kind, value, &tensor)) return 0;
  const int hidden = has_hidden_state(value, &kind, &tensor);
  if (hidden || OL_LIKELY(!may_be_unallocated(tensor.data))) return hidden < 0 ? -1 : !hidden;
  PyObject *storage = PyObject_CallMethodNoArgs(value, names.storage);
  const int result = storage ? refuse_unallocated(storage) : -1;
  Py_XDECREF(storage);
  if (result == 0) return 1;
  if (!PyErr_ExceptionMatches(PyExc_BufferError)) return -1;
  PyErr_Clear();
  return 0;
}

bool ol_py_peek_tensor(PyObject *value, ol_strided *elements, int64_t *strides, int capacity) {
  const producer *kind = find_known(Py_TYPE(value));
  DLTensor tensor;
  ol_block block;
  return kind && describe(kind, value, &tensor) && tensor.ndim <= capacity &&
         ol_dlpack_read_layout(&tensor, strides, elements, &block) == OL_OK &&
         ol_is_aligned(elements->data, elements->dtype);
}

int ol_py_refuse_negated(PyObject *value) {
  if (!ol_py_type_defines(Py_TYPE(value), names.is_neg) &&
      !(is_proxy(value) && PyObject_HasAttr(value, names.is_neg)))
    return 0;
  const int negated = ol_py_has_truth(PyObject_CallMethodNoArgs(value, names.is_neg), true);
  if (negated > 0)
    PyErr_SetString(PyExc_BufferError, "DLPack would lose the sign of this lazily negated view; "
                                       "pass its .resolve_neg() instead");
  return negated ? -1 : 0;
}

static int intern_names(PyObject *Py_UNUSED(module)) {
  names.table = PyUnicode_InternFromString(OL_PY_EXCHANGE_ATTRIBUTE);
  names.dlpack = PyUnicode_InternFromString("__dlpack__");
  names.torch_function = PyUnicode_InternFromString("__torch_function__");
  names.requires_grad = PyUnicode_InternFromString("requires_grad");
  names.stop_gradient = PyUnicode_InternFromString("stop_gradient");
  names.is_conj = PyUnicode_InternFromString("is_conj");
  names.is_neg = PyUnicode_InternFromString("is_neg");
  names.storage = PyUnicode_InternFromString("untyped_storage");
  return PyErr_Occurred() ? -1 : 0;
}

const ol_py_part ol_py_dlpack_producers_part = {.setup = intern_names};
