#include "pybind/dlpack/producers.h"

#include "pybind/dlpack/dlpack.h"
#include "pybind/peers/paddle.h"
#include "pybind/peers/torch.h"

#include "imperative/dlpack/import.h"

// Returns 1 if the memory alone would misrepresent the value.
static int hides_state(PyObject *value, ol_py_peer peer, const DLTensor *tensor) {
  if (peer == OL_PY_TORCH_TENSOR)
    return ol_py_torch_hides_state(value, tensor->dtype.code == kDLComplex);
  return peer == OL_PY_PADDLE_TENSOR ? ol_py_paddle_hides_state(value) : 0;
}

// A torch tensor needs no struct that holds it, since its storage is held instead.
static inline int call_table(const DLPackExchangeAPI *table, ol_py_peer peer, PyObject *value,
                             DLManagedTensorVersioned *room, DLManagedTensorVersioned **managed) {
  if (peer != OL_PY_TORCH_TENSOR || !table->dltensor_from_py_object_no_sync)
    return table->managed_tensor_from_py_object_no_sync(value, managed);
  *room = (DLManagedTensorVersioned){.version = table->header.version};
  *managed = room;
  return table->dltensor_from_py_object_no_sync(value, &room->dl_tensor);
}

int ol_py_export_through_table(PyObject *value, DLManagedTensorVersioned *room, ol_dlpack *managed,
                               const DLPackExchangeAPI **table) {
  const ol_py_type type = ol_py_type_of(value);
  *managed = (ol_dlpack){0};
  *table = ol_py_exchange_table(type);
  if (!*table) return 0;
  if (call_table(*table, type.peer, value, room, &managed->versioned) != 0) {
    // The refusal should be the one that `__dlpack__` gives.
    if (!PyErr_Occurred()) return 0;
    return type.traits & OL_PY_HAS_DLPACK ? ol_py_forgive_refusal() : -1;
  }
  if (!ol_dlpack_is_readable(*managed)) return 1;
  const int hides = hides_state(value, type.peer, &managed->versioned->dl_tensor);
  if (OL_LIKELY(!hides)) return 1;
  ol_py_release_dlpack(*managed);
  return hides < 0 ? -1 : 0;
}

void ol_py_release_dlpack(ol_dlpack managed) {
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  ol_dlpack_delete(managed);
  PyErr_Restore(type, value, traceback);
}

// The two differ only in saying whether the storage has been pinned.
static void release_storage(void *storage) { Py_DECREF((PyObject *)storage); }
static void release_pin(void *pin) { Py_XDECREF((PyObject *)pin); }

ol_lender ol_py_storage_lender(PyObject *storage) { return (ol_lender){release_storage, storage}; }

int ol_py_keep_import(const ol_tensor *tensor, bool insists) {
  ol_lender *held = ol_dlpack_pin_of(tensor);
  if (!held || held->release != release_storage || !ol_place_is_host(tensor->allocation->place))
    return 1;
  PyObject *storage = held->context, *pin = NULL;
  const int is_pinned = ol_py_torch_pin(storage, tensor->data, insists, &pin);
  if (is_pinned <= 0) return is_pinned;
  *held = (ol_lender){release_pin, pin};
  Py_DECREF(storage);
  return 1;
}
