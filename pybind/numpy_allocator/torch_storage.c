#include "pybind/numpy_allocator/torch_storage.h"

#include "pybind/support/cpython_compat.h"

static struct {
  PyObject *storage, *resizable, *swap, *note;
} names;

int ol_py_setup_torch_storage(void) {
  names.storage = PyUnicode_InternFromString("untyped_storage");
  names.resizable = PyUnicode_InternFromString("resizable");
  names.swap = PyUnicode_InternFromString("_swap_data_ptr_");
  names.note = PyUnicode_InternFromString("_onloan_owner");
  return PyErr_Occurred() ? -1 : 0;
}

int ol_py_find_torch_storage(PyObject *value, bool forwards, PyObject **storage) {
  *storage = NULL;
  if (!ol_py_type_defines(Py_TYPE(value), names.storage) &&
      !(forwards && PyObject_HasAttr(value, names.storage)))
    return 0;
  *storage = PyObject_CallMethodNoArgs(value, names.storage);
  if (!*storage) return -1;
  if (!ol_py_type_defines(Py_TYPE(*storage), names.resizable)) Py_CLEAR(*storage);
  return 0;
}

static size_t ask_for_number(PyObject *object, const char *method) {
  PyObject *answer = PyErr_Occurred() ? NULL : PyObject_CallMethod(object, method, NULL);
  const size_t number = answer ? PyLong_AsSize_t(answer) : 0;
  Py_XDECREF(answer);
  return number;
}

int ol_py_read_torch_storage(PyObject *storage, ol_block *block) {
  block->data = (void *)ask_for_number(storage, "data_ptr");
  block->size = ask_for_number(storage, "nbytes");
  return PyErr_Occurred() ? -1 : 0;
}

// Steals `object`, which is NULL after a failure.
static PyObject *call_and_release(PyObject *object, const char *method, PyObject *argument) {
  PyObject *result =
      object ? PyObject_CallMethod(object, method, argument ? "O" : NULL, argument) : NULL;
  Py_XDECREF(object);
  return result;
}

// numpy() is the one public call that clears `resizable`, and it refuses some dtypes. Gives None.
static PyObject *forbid_resizing(PyObject *storage) {
  PyObject *bytes = call_and_release(PyImport_ImportModule("torch"), "ByteTensor", NULL);
  PyObject *array = call_and_release(call_and_release(bytes, "set_", storage), "numpy", NULL);
  Py_XDECREF(array);
  return array ? Py_NewRef(Py_None) : NULL;
}

static PyObject *slice_of(PyObject *storage) {
  PyObject *all = PySlice_New(NULL, NULL, NULL);
  PyObject *slice = all ? PyObject_GetItem(storage, all) : NULL;
  Py_XDECREF(all);
  return slice;
}

static bool swap(PyObject *storage, PyObject *other) {
  PyObject *result = PyObject_CallMethodOneArg(storage, names.swap, other);
  Py_XDECREF(result);
  return result != NULL;
}

// Moves the memory's ownership to a new storage, which nobody else can resize or share, and makes
// `storage` a slice of that. A slice keeps its parent alive and isn't resizable. The address never
// changes, so other threads may go on using it.
// Gives a tuple of a weak reference to the new storage, its address and its size.
static PyObject *move_ownership(PyObject *storage) {
  ol_block block;
  if (ol_py_read_torch_storage(storage, &block) < 0) return NULL;
  PyObject *owner = slice_of(storage);
  PyObject *slice = owner ? slice_of(owner) : NULL;
  PyObject *note = slice ? Py_BuildValue("(Nnn)", PyWeakref_NewRef(owner, NULL),
                                         (Py_ssize_t)block.data, (Py_ssize_t)block.size)
                         : NULL;
  if (note && !swap(storage, slice)) Py_CLEAR(note);
  if (note && !swap(owner, slice)) {
    Py_CLEAR(note);
    Py_INCREF(slice); // it owns the memory that `storage` uses, so it can never be freed
  }
  Py_XDECREF(slice);
  Py_XDECREF(owner);
  return note;
}

// torch knows shared and page-locked memory by its owner, so those keep theirs.
static PyObject *protect(PyObject *tensor, PyObject *storage) {
  int stays = !ol_py_type_defines(Py_TYPE(storage), names.swap);
  if (!stays) stays = ol_py_has_truth(PyObject_CallMethod(storage, "is_shared", NULL), true);
  if (!stays) stays = ol_py_has_truth(PyObject_CallMethod(tensor, "is_pinned", NULL), true);
  if (stays < 0) return NULL;
  return stays ? forbid_resizing(storage) : move_ownership(storage);
}

// NULL, with no exception, if the storage still owns its memory or share_memory_ has replaced it.
static PyObject *owner_of(PyObject *note, const void *address) {
  if (!PyTuple_CheckExact(note)) return NULL;
  const size_t offset = (uintptr_t)address - PyLong_AsSize_t(PyTuple_GET_ITEM(note, 1));
  if (offset >= PyLong_AsSize_t(PyTuple_GET_ITEM(note, 2))) return NULL;
  return ol_py_dereference(PyTuple_GET_ITEM(note, 0));
}

PyObject *ol_py_pin_torch_storage(PyObject *tensor, PyObject *storage, const void *address) {
  // torch keeps a storage's Python object, and so its attributes, for as long as the storage.
  PyObject *attributes = PyObject_GenericGetDict(storage, NULL);
  if (!attributes) return NULL;
  PyObject *note = PyDict_GetItemWithError(attributes, names.note);
  if (OL_UNLIKELY(!note)) {
    PyObject *created = protect(tensor, storage);
    note = created ? PyDict_SetDefault(attributes, names.note, created) : NULL;
    Py_XDECREF(created);
  }
  Py_DECREF(attributes);
  if (!note) return NULL;
  PyObject *owner = owner_of(note, address);
  return owner ? owner : Py_NewRef(storage);
}
