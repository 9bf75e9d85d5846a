#include "pybind/numpy_allocator/pins.h"

#include <numpy/arrayscalars.h>

// How far to look inside a holder such as as_strided's, whose attributes could lead anywhere.
enum { MAX_HOLDER_DEPTH = 8, MAX_CONTAINER_LENGTH = 256, MAX_REFERENTS = 1024 };

ol_py_free_list ol_py_free_pins;
struct ol_py_pin_hooks ol_py_pin_hooks;

static PyObject *get_referents;

typedef struct search {
  uintptr_t address; // of the borrowed array's first element
  PyObject *chain;   // a list: the objects to examine, which grows as they are examined
  PyObject *seen;    // a set of their addresses, made once a holder may lead in a circle
  PyObject *held;    // a list: the pins, and the objects that may own the memory
  ol_allocation *exported;
} search;

// Steals the reference, which is NULL after a failure.
static int hold(search *self, PyObject *object) {
  const int result = object ? PyList_Append(self->held, object) : -1;
  Py_XDECREF(object);
  return result;
}

static int follow(search *self, PyObject *object) { return PyList_Append(self->chain, object); }

// Returns 1 if the search meets `object` for the first time.
static int meet(search *self, PyObject *object) {
  if (!self->seen) self->seen = PySet_New(NULL);
  PyObject *address = self->seen ? PyLong_FromVoidPtr(object) : NULL;
  if (!address) return -1;
  const Py_ssize_t before = PySet_GET_SIZE(self->seen);
  const int added = PySet_Add(self->seen, address);
  Py_DECREF(address);
  return added < 0 ? -1 : PySet_GET_SIZE(self->seen) > before;
}

static bool covers(const search *self, const void *data, Py_ssize_t itemsize, int ndim,
                   const Py_ssize_t *shape, const Py_ssize_t *strides) {
  ol_extent extent;
  return ol_measure_extent(itemsize, ndim, (const int64_t *)shape, (const int64_t *)strides,
                           &extent) &&
         self->address - ((uintptr_t)data + (uintptr_t)extent.low) <
             (uintptr_t)(extent.high - extent.low);
}

static bool has_the_memory(const search *self, PyObject *object) {
  if (PyArray_Check(object)) {
    PyArrayObject *array = (PyArrayObject *)object;
    return covers(self, PyArray_DATA(array), PyArray_ITEMSIZE(array), PyArray_NDIM(array),
                  PyArray_DIMS(array), PyArray_STRIDES(array));
  }
  const ol_allocation *allocation = ol_py_pin_hooks.exported_allocation(object);
  if (allocation) return self->address - (uintptr_t)allocation->block.data < allocation->block.size;
  if (!PyObject_CheckBuffer(object)) return false;
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES) < 0) {
    PyErr_Clear();
    return false;
  }
  const bool found =
      view.strides && view.shape
          ? covers(self, view.buf, view.itemsize, view.ndim, view.shape, view.strides)
          : self->address - (uintptr_t)view.buf < (uintptr_t)view.len;
  PyBuffer_Release(&view);
  return found;
}

static bool is_worth_opening(PyObject *object) {
  if (!PyObject_IS_GC(object) || PyType_Check(object) || PyModule_Check(object) ||
      PyFunction_Check(object) || ol_py_pin_hooks.exported_allocation(object))
    return false;
  if (PyDict_Check(object)) return PyDict_Size(object) <= MAX_CONTAINER_LENGTH;
  if (PyAnySet_Check(object)) return false;
  return !(PyList_Check(object) || PyTuple_Check(object)) ||
         Py_SIZE(object) <= MAX_CONTAINER_LENGTH;
}

// Follows the referents of `level` that have the memory, and returns a list of those to open next.
static PyObject *open_level(search *self, PyObject *level) {
  PyObject *referents = PyObject_Vectorcall(get_referents, PySequence_Fast_ITEMS(level),
                                            (size_t)PyList_GET_SIZE(level), NULL);
  PyObject *next = referents ? PyList_New(0) : NULL;
  for (Py_ssize_t i = 0; next && i < PyList_GET_SIZE(referents) && i < MAX_REFERENTS; i++) {
    PyObject *referent = PyList_GET_ITEM(referents, i);
    int result = 0;
    if (has_the_memory(self, referent)) {
      result = meet(self, referent);
      if (result > 0) result = follow(self, referent);
    } else if (is_worth_opening(referent)) {
      result = PyList_Append(next, referent);
    }
    if (result < 0) Py_CLEAR(next);
  }
  Py_XDECREF(referents);
  return next;
}

// Stops at the first depth that has the memory.
static int search_holder(search *self, PyObject *holder) {
  if (!is_worth_opening(holder)) return 0;
  const Py_ssize_t known = PyList_GET_SIZE(self->chain);
  PyObject *level = Py_BuildValue("[O]", holder);
  for (int depth = 0; level && depth < MAX_HOLDER_DEPTH; depth++) {
    if (PyList_GET_SIZE(level) == 0 || PyList_GET_SIZE(self->chain) > known) break;
    Py_SETREF(level, open_level(self, level));
  }
  Py_XDECREF(level);
  return level ? 0 : -1;
}

static int examine_array(search *self, PyObject *object) {
  PyArrayObject *array = (PyArrayObject *)object;
  const bool owns = PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
  if (!owns && PyArray_BASE(array)) return follow(self, PyArray_BASE(array));
  if (owns && hold(self, PyWeakref_NewRef(object, NULL)) < 0) return -1;
  return hold(self, Py_NewRef(object));
}

// A buffer export stops an mmap from closing and a bytearray from growing.
static int examine_exporter(search *self, PyObject *object) {
  PyObject *view = PyMemoryView_FromObject(object);
  if (!view) {
    // A ValueError says that the mmap or memoryview is closed, and so the array dangles already.
    if (!PyErr_ExceptionMatches(PyExc_BufferError) && !PyErr_ExceptionMatches(PyExc_TypeError))
      return -1;
    PyErr_Clear();
    return search_holder(self, object);
  }
  PyObject *exporter = PyMemoryView_GET_BUFFER(view)->obj;
  if (hold(self, view) < 0) return -1;
  if (exporter == object) return search_holder(self, object);
  return exporter ? follow(self, exporter) : 0;
}

static int examine(search *self, PyObject *object) {
  if (PyArray_Check(object)) return examine_array(self, object);
  if (hold(self, Py_NewRef(object)) < 0) return -1;
  ol_allocation *allocation = ol_py_pin_hooks.exported_allocation(object);
  PyObject *array = NULL;
  // A structured scalar is a view too, and so are the arrays of its fields.
  if (PyArray_IsScalar(object, Void)) array = ((PyVoidScalarObject *)object)->base;
  if (PyCapsule_CheckExact(object))
    ol_py_pin_hooks.look_inside_capsule(object, &array, &allocation);
  if (allocation) self->exported = allocation;
  if (allocation || PyBytes_CheckExact(object)) return 0;
  if (array) return follow(self, array);
  return PyObject_CheckBuffer(object) ? examine_exporter(self, object)
                                      : search_holder(self, object);
}

static bool is_plain_buffer(PyObject *object) {
  return PyByteArray_CheckExact(object) || PyBytes_CheckExact(object) ||
         strcmp(Py_TYPE(object)->tp_name, "mmap.mmap") == 0;
}

// Returns 1 if `base` is a plain buffer or a memoryview of one, and so needs no search.
static int pin_plain_buffer(PyObject *base, ol_py_pins *pins) {
  if (!PyMemoryView_Check(base) && !is_plain_buffer(base)) return 0;
  if (PyObject_GetBuffer(base, &pins->buffer, PyBUF_FULL_RO) < 0) return -1;
  PyObject *exporter = PyMemoryView_Check(base) ? PyMemoryView_GET_BUFFER(base)->obj : base;
  if (!exporter || is_plain_buffer(exporter)) return 1;
  PyBuffer_Release(&pins->buffer);
  return 0;
}

int ol_py_pin_through_holders(PyArrayObject *array, ol_py_pins *pins, ol_allocation **exported) {
  PyObject *base = PyArray_BASE(array);
  while (base && PyArray_Check(base) &&
         !PyArray_CHKFLAGS((PyArrayObject *)base, NPY_ARRAY_OWNDATA) &&
         PyArray_BASE((PyArrayObject *)base))
    base = PyArray_BASE((PyArrayObject *)base);
  if (!base) return 0;
  *exported = ol_py_pin_hooks.exported_allocation(base);
  if (*exported || PyBytes_CheckExact(base)) {
    pins->root = ol_py_incref_shared(base);
    return 0;
  }
  const int plain = pin_plain_buffer(base, pins);
  if (plain) return plain < 0 ? -1 : 0;
  search self = {.address = (uintptr_t)PyArray_DATA(array), .chain = Py_BuildValue("[O]", base)};
  self.held = self.chain ? PyList_New(0) : NULL;
  int result = self.held ? 0 : -1;
  for (Py_ssize_t i = 0; result == 0 && i < PyList_GET_SIZE(self.chain); i++)
    result = examine(&self, PyList_GET_ITEM(self.chain, i));
  Py_XDECREF(self.chain);
  Py_XDECREF(self.seen);
  pins->holders = self.held ? ol_py_incref_shared(self.held) : NULL;
  Py_XDECREF(self.held);
  *exported = self.exported;
  return result;
}

static int setup(PyObject *Py_UNUSED(module)) {
  get_referents = ol_py_import("gc", "get_referents");
  return get_referents ? 0 : -1;
}

const ol_py_part ol_py_pins_part = {.setup = setup};
