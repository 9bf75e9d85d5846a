// A reference to an array doesn't keep its memory valid, so a borrow also pins the memory's owner.
//
// Take `as_strided(np.frombuffer(mapping))`. Its base is a plain holder object, whose dict has the
// array from `frombuffer`, whose base is a memoryview of the mmap. The search starts at the holder.
// That has no memory, so it is opened: the collector lists what it refers to, level by level, until
// an object turns up whose memory covers the borrowed address. That array's base is followed, and
// then the memoryview's exporter. The mmap owns its memory, and an export of it, which the borrow
// keeps, makes `close()` raise. Everything on the way is held too, in case it is the only holder.
#include "pybind/numpy_allocator/pins.h"

#include "pybind/peers/torch.h"

#include <numpy/arrayscalars.h>

// The attributes of a holder such as as_strided's could lead anywhere, so a search looks at about
// this many references at most.
enum { SEARCH_BUDGET = 4096 };

ol_py_free_list ol_py_free_pins;
struct ol_py_pin_hooks ol_py_pin_hooks;

static PyObject *get_referents;

typedef struct search {
  uintptr_t address;
  ol_py_pins *pins;
  PyObject *chain;   // a list of the objects that have the memory, to be examined
  PyObject *holders; // a list of the objects that may refer to such, to be opened
  PyObject *seen;    // a set of the addresses of the referents in both lists, or NULL
  Py_ssize_t budget;
  bool found_owner, gave_up;
} search;

static int pin_owning_array(PyObject *array, ol_py_pins *pins) {
  pins->root = ol_py_incref_shared(array);
  pins->weak = ol_py_create_weak_pin(array);
  if (!pins->weak) return -1;
  return PyObject_IS_GC(array) ? ol_py_create_resize_pin(array, &pins->resize) : 0;
}

// Steals the reference, which is NULL after a failure.
static int hold(search *self, PyObject *object) {
  const int result = object ? PyList_Append(self->pins->holders, object) : -1;
  Py_XDECREF(object);
  return result;
}

static int follow(search *self, PyObject *object) { return PyList_Append(self->chain, object); }

// Returns 1 if the search meets `object` for the first time, and then appends it to `list`.
static int append_once(search *self, PyObject *list, PyObject *object) {
  if (!self->seen) self->seen = PySet_New(NULL);
  PyObject *address = self->seen ? PyLong_FromVoidPtr(object) : NULL;
  if (!address) return -1;
  const Py_ssize_t before = PySet_GET_SIZE(self->seen);
  const int added = PySet_Add(self->seen, address);
  Py_DECREF(address);
  if (added < 0 || PySet_GET_SIZE(self->seen) == before) return added;
  return PyList_Append(list, object) < 0 ? -1 : 1;
}

static bool covers(const search *self, const void *data, Py_ssize_t itemsize, int ndim,
                   const Py_ssize_t *shape, const Py_ssize_t *strides) {
  ol_reach reach;
  return ol_measure_reach(itemsize, ndim, (const int64_t *)shape, (const int64_t *)strides,
                          &reach) &&
         self->address - ((uintptr_t)data + (uintptr_t)reach.low) <
             (uintptr_t)(reach.high - reach.low);
}

static int has_the_memory(const search *self, PyObject *object) {
  if (PyArray_Check(object)) {
    PyArrayObject *array = (PyArrayObject *)object;
    return covers(self, PyArray_DATA(array), PyArray_ITEMSIZE(array), PyArray_NDIM(array),
                  PyArray_DIMS(array), PyArray_STRIDES(array));
  }
  const ol_allocation *allocation = ol_py_pin_hooks.exported_allocation(object);
  if (allocation) return self->address - (uintptr_t)allocation->block.data < allocation->block.size;
  if (!PyObject_CheckBuffer(object)) return 0;
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES) < 0) return ol_py_forgive_refusal();
  const bool found =
      view.strides && view.shape
          ? covers(self, view.buf, view.itemsize, view.ndim, view.shape, view.strides)
          : self->address - (uintptr_t)view.buf < (uintptr_t)view.len;
  PyBuffer_Release(&view);
  return found;
}

static Py_ssize_t cost_of_opening(PyObject *object) {
  if (PyDict_Check(object)) return 1 + PyDict_Size(object);
  if (PyAnySet_Check(object)) return 1 + PySet_Size(object);
  return PyList_Check(object) || PyTuple_Check(object) ? 1 + Py_SIZE(object) : 1;
}

// Modules and classes hold nothing on an instance's behalf, unless the class describes an array.
static bool can_hold_owner(PyObject *object) {
  if (!PyObject_IS_GC(object) || PyModule_Check(object)) return false;
  if (PyType_Check(object))
    return ol_py_type_defines((PyTypeObject *)object, ol_py_names.__array_interface__);
  return !ol_py_pin_hooks.exported_allocation(object);
}

static int open_later(search *self, PyObject *object) {
  if (!object || !can_hold_owner(object)) return 0;
  if (PyFunction_Check(object)) { // its globals are a module's
    PyObject *captured[] = {PyFunction_GetClosure(object), PyFunction_GetDefaults(object),
                            PyFunction_GetKwDefaults(object)};
    for (size_t i = 0; i < OL_COUNT_OF(captured); i++)
      if (open_later(self, captured[i]) < 0) return -1;
    return 0;
  }
  const Py_ssize_t cost = cost_of_opening(object);
  self->gave_up |= cost > self->budget;
  const int added = cost > self->budget ? 0 : append_once(self, self->holders, object);
  if (added > 0) self->budget -= cost;
  return added < 0 ? -1 : 0;
}

// The collector sees neither an array's base nor its elements.
static int consider(search *self, PyObject *object) {
  for (int has = 0; object && (has = has_the_memory(self, object)) <= 0;) {
    if (has < 0 || open_later(self, object) < 0) return -1;
    if (!PyArray_Check(object)) return 0;
    self->gave_up |= PyArray_ISOBJECT((PyArrayObject *)object);
    object = PyArray_BASE((PyArrayObject *)object);
  }
  return object && append_once(self, self->chain, object) < 0 ? -1 : 0;
}

// Steals the list or tuple, which is NULL after a failure.
static int consider_all(search *self, PyObject *objects) {
  int result = objects ? 0 : -1;
  for (Py_ssize_t i = 0; result == 0 && i < PySequence_Fast_GET_SIZE(objects); i++)
    result = consider(self, PySequence_Fast_GET_ITEM(objects, i));
  Py_XDECREF(objects);
  return result;
}

static int examine_array(search *self, PyArrayObject *array) {
  if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) {
    self->found_owner = true;
    return pin_owning_array((PyObject *)array, self->pins);
  }
  return PyArray_BASE(array) ? follow(self, PyArray_BASE(array))
                             : hold(self, Py_NewRef((PyObject *)array));
}

// A chunk lies in an operand, or else in a buffer that the iterator refills and frees.
static int examine_iterator(search *self, PyObject *iterator) {
  PyObject *operands = PyObject_GetAttrString(iterator, "operands");
  if (!operands && PyErr_ExceptionMatches(PyExc_ValueError))
    PyErr_SetString(PyExc_ValueError, "the array is a chunk of an nditer that is closed");
  const Py_ssize_t known = PyList_GET_SIZE(self->chain);
  const int result = consider_all(self, operands);
  self->gave_up |= PyList_GET_SIZE(self->chain) == known;
  return result;
}

// A buffer export stops an mmap from closing and a bytearray from growing.
static int examine_exporter(search *self, PyObject *object) {
  PyObject *view = PyMemoryView_FromObject(object);
  if (!view) {
    // A ValueError says that the mmap or memoryview is closed, and so the array dangles already.
    if (!PyErr_ExceptionMatches(PyExc_BufferError) && !PyErr_ExceptionMatches(PyExc_TypeError))
      return -1;
    PyErr_Clear();
    return open_later(self, object);
  }
  PyObject *exporter = PyMemoryView_GET_BUFFER(view)->obj;
  if (hold(self, view) < 0) return -1;
  if (exporter != object) return exporter ? follow(self, exporter) : 0;
  if (ol_py_create_resize_pin(object, &self->pins->resize) < 0) return -1;
  self->found_owner = self->pins->resize || ol_py_is_plain_buffer(object);
  // Its resize() ignores exports.
  self->gave_up |= ol_py_is(object, OL_PY_PYARROW_RESIZABLE_BUFFER);
  return self->found_owner ? 0 : open_later(self, object);
}

static int examine_holder(search *self, PyObject *object) {
  PyObject *storage = NULL;
  if (ol_py_torch_storage_of(object, false, &storage) < 0) return -1;
  if (!storage) return open_later(self, object);
  self->found_owner = true;
  PyObject *pin = NULL;
  ol_py_torch_pin(storage, (void *)self->address, true, &pin); // the array is no safer itself
  Py_DECREF(storage);
  return hold(self, pin);
}

static int examine(search *self, PyObject *object) {
  if (PyArray_Check(object)) return examine_array(self, (PyArrayObject *)object);
  if (hold(self, Py_NewRef(object)) < 0) return -1;
  ol_allocation *allocation = ol_py_pin_hooks.exported_allocation(object);
  PyObject *array = NULL;
  // A structured scalar is a view too, and so are the arrays of its fields.
  if (PyArray_IsScalar(object, Void)) array = ((PyVoidScalarObject *)object)->base;
  if (PyCapsule_CheckExact(object))
    ol_py_pin_hooks.look_inside_capsule(object, &array, &allocation);
  self->pins->exported = allocation;
  self->found_owner = allocation || PyBytes_CheckExact(object);
  if (self->found_owner) return 0;
  if (array) return follow(self, array);
  if (Py_IS_TYPE(object, &NpyIter_Type)) return examine_iterator(self, object);
  return PyObject_CheckBuffer(object) ? examine_exporter(self, object)
                                      : examine_holder(self, object);
}

// Breadth first. Holders are opened only while nothing that has the memory is left to examine.
static int run(search *self) {
  int result = 0;
  for (Py_ssize_t examined = 0, opened = 0; result == 0 && !self->found_owner;) {
    const Py_ssize_t unopened = PyList_GET_SIZE(self->holders) - opened;
    if (examined < PyList_GET_SIZE(self->chain)) {
      result = examine(self, PyList_GET_ITEM(self->chain, examined++));
    } else if (unopened) {
      PyObject *const *level = PySequence_Fast_ITEMS(self->holders) + opened;
      opened += unopened;
      result =
          consider_all(self, PyObject_Vectorcall(get_referents, level, (size_t)unopened, NULL));
    } else {
      // A search that saw everything has met an owner that keeps its memory in C, and holds that.
      self->pins->are_missing = self->gave_up;
      break;
    }
  }
  return result;
}

int ol_py_search_for_owner(PyObject *holder, const void *address, ol_py_pins *pins) {
  search self = {(uintptr_t)address, pins, Py_BuildValue("[O]", holder), .budget = SEARCH_BUDGET};
  self.holders = self.chain ? PyList_New(0) : NULL;
  PyObject *held = self.holders ? PyList_New(0) : NULL;
  if (held) pins->holders = ol_py_incref_shared(held);
  const int result = held ? run(&self) : -1;
  Py_XDECREF(held);
  Py_XDECREF(self.chain);
  Py_XDECREF(self.holders);
  Py_XDECREF(self.seen);
  return result;
}

// Returns 1 if `base` is a plain buffer or a memoryview of one, and so needs no search.
static int pin_plain_buffer(PyObject *base, ol_py_pins *pins) {
  if (!PyMemoryView_Check(base) && !ol_py_is_plain_buffer(base)) return 0;
  if (PyObject_GetBuffer(base, &pins->buffer, PyBUF_FULL_RO) < 0) return -1;
  PyObject *exporter = PyMemoryView_Check(base) ? PyMemoryView_GET_BUFFER(base)->obj : base;
  if (!exporter || ol_py_is_plain_buffer(exporter)) return 1;
  PyBuffer_Release(&pins->buffer);
  return 0;
}

int ol_py_pin_slowly(PyArrayObject *array, ol_py_pins *pins) {
  PyArrayObject *root = ol_py_root_array(array);
  if (PyArray_CHKFLAGS(root, NPY_ARRAY_OWNDATA)) return pin_owning_array((PyObject *)root, pins);
  PyObject *base = PyArray_BASE(root);
  if (base) pins->exported = ol_py_pin_hooks.exported_allocation(base);
  if (!base || pins->exported || PyBytes_CheckExact(base)) {
    pins->root = ol_py_incref_shared(base ? base : (PyObject *)root);
    return 0;
  }
  const int plain = pin_plain_buffer(base, pins);
  if (plain) return plain < 0 ? -1 : 0;
  return ol_py_search_for_owner(base, PyArray_DATA(array), pins);
}

static void free_pin(void *pin) { Py_DECREF((PyObject *)pin); }

static int setup(PyObject *Py_UNUSED(module)) {
  ol_py_register_free_list(&ol_py_free_pins, free_pin);
  get_referents = ol_py_import("gc", "get_referents");
  return get_referents ? 0 : -1;
}

const ol_py_part ol_py_pins_part = {.setup = setup};
