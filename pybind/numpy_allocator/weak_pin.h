// The weak reference that makes an owning array's resize(refcheck=False) raise. Allocating one is a
// quarter of a borrow's cost, so they are reused.
#pragma once

#include "pybind/support/cpython_compat.h"
#include "pybind/support/free_list.h"

extern ol_py_free_list ol_py_free_pins;

// The array's one plain weak reference, as PyWeakref_NewRef gives it.
static inline PyObject *ol_py_create_weak_pin(PyObject *array) {
  PyObject **list = &((PyArrayObject_fields *)array)->weakreflist;
  if (!ol_py_free_pins.count || *list) return PyWeakref_NewRef(array, NULL);
  PyObject *pin = ol_py_free_pins.objects[--ol_py_free_pins.count];
  if (OL_LIKELY(Py_REFCNT(pin) == 1)) return ol_py_reuse_weakref(pin, array, list);
  Py_DECREF(pin); // someone found it through gc.get_objects(), so it must stay dead
  return PyWeakref_NewRef(array, NULL);
}

static inline void ol_py_release_weak_pin(PyObject *pin) {
  if (Py_REFCNT(pin) == 1 && ol_py_free_pins.count < OL_COUNT_OF(ol_py_free_pins.objects) &&
      ol_py_clear_weakref(pin))
    ol_py_free_pins.objects[ol_py_free_pins.count++] = pin;
  else
    Py_DECREF(pin);
}
