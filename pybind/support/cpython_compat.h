// Every use of CPython's private API but that in frames.c, each beside its public equivalent.
#pragma once

#include "pybind/support/core.h"

// Raise a ceiling only after checking the new CPython's headers and running the tests on it. ASan
// builds take the public path, which keeps it tested.
#ifdef Py_GIL_DISABLED
#define OL_PY_USES_PRIVATE_API (PY_VERSION_HEX < 0x030F0000 && !OL_ASAN)
#else
#define OL_PY_USES_PRIVATE_API (PY_VERSION_HEX < 0x03100000 && !OL_ASAN)
#endif

#ifndef Py_BEGIN_CRITICAL_SECTION // before 3.13 there is always a GIL
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

#if PY_VERSION_HEX < 0x030C0000
static inline PyObject *PyErr_GetRaisedException(void) {
  PyObject *type = NULL, *error = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
}

static inline void PyErr_SetRaisedException(PyObject *error) {
  PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}
#endif

// Any thread. May be NULL. Before 3.12 it is the state of whichever thread holds the GIL.
static inline PyThreadState *ol_py_current_thread_state(void) {
#if PY_VERSION_HEX >= 0x030D0000
  return PyThreadState_GetUnchecked();
#else
  return _PyThreadState_UncheckedGet();
#endif
}

// Whether tracemalloc may be tracing. From 3.12 the calling thread must be attached.
static inline bool ol_py_may_trace_memory(void) {
#if PY_VERSION_HEX < 0x030C0000
  extern struct {
    int initialized, tracing;
  } _Py_tracemalloc_config; // NOLINT(bugprone-reserved-identifier): from pycore_pymem.h
  return _Py_tracemalloc_config.tracing;
#elif PY_VERSION_HEX < 0x030D0000
  return PyTraceMalloc_Untrack(0, 0) != -2;
#else
  void *data = NULL;
  return PyRefTracer_GetTracer(&data) != NULL; // tracemalloc sets one, and asking takes no lock
#endif
}

// A thread state that an attached thread makes for another to adopt, or NULL where none is needed.
// On 3.11, tracemalloc.stop() crashes a thread that is making its own. Later versions have a fix.
static inline PyThreadState *ol_py_reserve_thread_state(void) {
#if PY_VERSION_HEX < 0x030C0000
  PyThreadState *reserved = _PyThreadState_Prealloc(PyInterpreterState_Main());
  if (reserved) reserved->thread_id = 0; // or it would get exceptions that are sent to its maker
  return reserved;
#else
  return NULL;
#endif
}

// Gives the calling thread that state, as `_thread` does, or a new one for NULL.
static inline PyThreadState *ol_py_adopt_thread_state(PyThreadState *reserved) {
#if PY_VERSION_HEX < 0x030C0000
  // NOLINTNEXTLINE(bugprone-reserved-identifier): from pycore_pystate.h
  PyAPI_FUNC(void) _PyThreadState_SetCurrent(PyThreadState *);
  if (reserved) {
    reserved->thread_id = PyThread_get_thread_ident();
    reserved->native_thread_id = PyThread_get_thread_native_id();
    _PyThreadState_SetCurrent(reserved);
  }
#endif
  return reserved ? reserved : PyThreadState_New(PyInterpreterState_Main());
}

// A number that no other type has, and that changes with the type's members. 0 if there is none.
static inline uint32_t ol_py_type_version(PyTypeObject *type) {
  return OL_PY_USES_PRIVATE_API ? __atomic_load_n(&type->tp_version_tag, __ATOMIC_RELAXED) : 0;
}

// A type gets its version when a member is first looked up. Runs no Python code.
static inline void ol_py_assign_type_version(PyTypeObject *type, PyObject *any_name) {
#if OL_PY_USES_PRIVATE_API
  _PyType_Lookup(type, any_name);
#else
  (void)type, (void)any_name;
#endif
}

// Detaches a weak reference that has no callback, for reuse. Returns false if it can't be reused.
static inline bool ol_py_clear_weakref(PyObject *weak) {
#if OL_PY_USES_PRIVATE_API && !defined(Py_GIL_DISABLED)
  _PyWeakref_ClearRef((PyWeakReference *)weak);
  return true;
#else
  (void)weak;
  return false;
#endif
}

// Points a reference that ol_py_clear_weakref detached at `object`, whose weak `list` is empty.
static inline PyObject *ol_py_reuse_weakref(PyObject *weak, PyObject *object, PyObject **list) {
#if OL_PY_USES_PRIVATE_API
  ((PyWeakReference *)weak)->wr_object = object;
  ((PyWeakReference *)weak)->hash = -1;
#endif
  (void)object;
  return *list = weak;
}

// Without a GIL, an object has a count for the thread that made it and a shared count. If another
// thread drops a reference of the first kind, the object lives until its own thread runs Python
// code again. A borrowed array shouldn't wait for that, so borrows use the shared count.
#if OL_PY_USES_PRIVATE_API && defined(Py_GIL_DISABLED)

static inline PyObject *ol_py_incref_shared(PyObject *object) {
  if (!_Py_IsOwnedByCurrentThread(object)) return Py_NewRef(object);
  _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
  return object;
}

// Takes NULL.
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
