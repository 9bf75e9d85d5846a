// Reference counts where there is no GIL. With one, these are the plain operations.
//
// There, an object has two counts: its first thread's own, and a shared one. If another thread
// drops a reference that is in the first count, the object lives on until the first thread runs
// Python code again. A lent array must not wait for that, so borrows keep their references in the
// shared one.
#ifndef OL_PYBIND_SUPPORT_CPYTHON_COMPAT_H
#define OL_PYBIND_SUPPORT_CPYTHON_COMPAT_H

#include "pybind/support/core.h"

#ifdef Py_GIL_DISABLED

// A new reference that any thread can drop for good. This is what Py_INCREF does on other threads.
static inline PyObject *ol_py_incref_shared(PyObject *object) {
  if (!_Py_IsOwnedByCurrentThread(object)) return Py_NewRef(object);
  _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
  return object;
}

// Py_XDECREF, but doesn't cost the first thread its own count.
static inline void ol_py_decref_shared(PyObject *object) {
  if (object && _Py_IsOwnedByCurrentThread(object)) _Py_DecRefShared(Py_NewRef(object));
  Py_XDECREF(object);
}

// For a new object that lives for ever, so that threads don't contend for its count.
static inline void ol_py_immortalize(void *object) {
  Py_SET_REFCNT((PyObject *)object, (Py_ssize_t)UINT32_MAX + 1);
}

#else

static inline PyObject *ol_py_incref_shared(PyObject *object) { return Py_NewRef(object); }
static inline void ol_py_decref_shared(PyObject *object) { Py_XDECREF(object); }
static inline void ol_py_immortalize(void *object) { (void)object; }

#endif
#endif
