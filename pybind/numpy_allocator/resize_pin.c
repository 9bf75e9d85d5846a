#include "pybind/numpy_allocator/resize_pin.h"

#include "pybind/peers/ctypes.h"
#include "pybind/support/locks.h"

#include "memory/util/address_map.h"

struct ol_py_resize_pin {
  PyObject *owner;
  int *needs_free; // of a ctypes object; NULL for an ndarray
  size_t count;
};

static ol_address_map pins; // by owner

static PyObject **base_of(PyObject *array) { return &((PyArrayObject_fields *)array)->base; }

static ol_py_resize_pin *insert(PyObject *owner, int *needs_free) {
  ol_py_resize_pin *pin = malloc(sizeof *pin);
  if (!pin || !ol_address_map_add(&pins, owner, pin)) {
    free(pin);
    return NULL;
  }
  *pin = (ol_py_resize_pin){owner, needs_free, 0};
  if (needs_free) {
    *needs_free = 0;
    Py_INCREF(owner); // hidden from the collector, which would now clear it without freeing it
  } else if (!*base_of(owner)) {
    *base_of(owner) = Py_NewRef(Py_None);
  }
  return pin;
}

int ol_py_create_resize_pin(PyObject *object, ol_py_resize_pin **pin) {
  int *needs_free = PyArray_Check(object) ? NULL : ol_py_ctypes_owns_flag(object);
  *pin = NULL;
  if (!needs_free && !PyArray_Check(object)) return 0;
  ol_py_lock(OL_PY_RESIZE_PINS);
  *pin = ol_address_map_find(&pins, object);
  const bool is_new = !*pin && (!needs_free || *needs_free);
  if (is_new) *pin = insert(object, needs_free);
  if (*pin) (*pin)->count++;
  ol_py_unlock(OL_PY_RESIZE_PINS);
  if (*pin || !is_new) return 0;
  PyErr_NoMemory();
  return -1;
}

void ol_py_release_resize_pin(ol_py_resize_pin *pin) {
  ol_py_lock(OL_PY_RESIZE_PINS);
  const bool last = --pin->count == 0;
  if (last) {
    ol_address_map_remove(&pins, pin->owner);
    if (pin->needs_free)
      *pin->needs_free = 1;
    else if (*base_of(pin->owner) == Py_None)
      Py_CLEAR(*base_of(pin->owner));
  }
  ol_py_unlock(OL_PY_RESIZE_PINS);
  if (!last) return;
  if (pin->needs_free) Py_DECREF(pin->owner);
  free(pin);
}
