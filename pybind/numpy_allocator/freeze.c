#include "pybind/numpy_allocator/freeze.h"

#include "pybind/support/locks.h"

// An array has one plain weak reference, whose address stays unique for as long as a freeze holds
// it. The array's own address could pass to another array.
struct ol_py_freeze {
  PyObject *weak, *key;
  size_t count;
};

static PyObject *freezes; // address of a weak reference -> address of its freeze

static int identify(PyArrayObject *array, ol_py_freeze *identity) {
  identity->weak = PyWeakref_NewRef((PyObject *)array, NULL);
  identity->key = identity->weak ? PyLong_FromVoidPtr(identity->weak) : NULL;
  return identity->key ? 0 : -1;
}

static void release_identity(const ol_py_freeze *identity) {
  Py_XDECREF(identity->key);
  Py_XDECREF(identity->weak);
}

static ol_py_freeze *find(const ol_py_freeze *identity) {
  PyObject *address = PyDict_GetItemWithError(freezes, identity->key);
  return address ? PyLong_AsVoidPtr(address) : NULL;
}

static ol_py_freeze *insert(const ol_py_freeze *identity) {
  ol_py_freeze *freeze = malloc(sizeof *freeze);
  PyObject *address = freeze ? PyLong_FromVoidPtr(freeze) : PyErr_NoMemory();
  const int inserted = address ? PyDict_SetItem(freezes, identity->key, address) : -1;
  Py_XDECREF(address);
  if (!freeze || inserted < 0) {
    free(freeze);
    return NULL;
  }
  *freeze = (ol_py_freeze){Py_NewRef(identity->weak), Py_NewRef(identity->key), 0};
  return freeze;
}

int ol_py_freeze_array(PyArrayObject *array, ol_py_freeze **freeze) {
  ol_py_freeze identity = {0};
  int result = identify(array, &identity);
  if (result == 0) {
    ol_py_lock(OL_PY_FREEZES);
    *freeze = find(&identity);
    if (!*freeze && PyArray_ISWRITEABLE(array)) {
      *freeze = insert(&identity);
      if (!*freeze) result = -1;
    }
    if (*freeze) {
      (*freeze)->count++;
      PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE);
    }
    ol_py_unlock(OL_PY_FREEZES);
  }
  release_identity(&identity);
  return result;
}

void ol_py_thaw(ol_py_freeze *freeze) {
  PyObject *array = ol_py_dereference(freeze->weak);
  ol_py_lock(OL_PY_FREEZES);
  const bool last = --freeze->count == 0;
  if (last) {
    // In C, since Python can't make every array writable again.
    if (array) PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    PyDict_DelItem(freezes, freeze->key);
  }
  ol_py_unlock(OL_PY_FREEZES);
  if (last) {
    release_identity(freeze);
    free(freeze);
  }
  Py_XDECREF(array);
}

int ol_py_was_writable(PyArrayObject *array) {
  ol_py_lock(OL_PY_FREEZES);
  const bool any_frozen = PyDict_GET_SIZE(freezes) != 0;
  int result = PyArray_ISWRITEABLE(array); // again, in case another thread has just thawed it
  ol_py_unlock(OL_PY_FREEZES);
  if (result || !any_frozen) return result;
  ol_py_freeze identity = {0};
  result = identify(array, &identity);
  if (result == 0) {
    ol_py_lock(OL_PY_FREEZES);
    result = find(&identity) || PyArray_ISWRITEABLE(array);
    ol_py_unlock(OL_PY_FREEZES);
  }
  release_identity(&identity);
  return result;
}

static int setup(PyObject *Py_UNUSED(module)) {
  freezes = PyDict_New();
  return freezes ? 0 : -1;
}

const ol_py_part ol_py_freeze_part = {.setup = setup};
