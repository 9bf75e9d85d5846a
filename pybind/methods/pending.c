// Waiting for the work that is pending on a Variable.
#include "pybind/runtime/deferred_release.h"
#include "pybind/variable/methods.h"

#include <onloan/pending.h>

static PyObject *wait_for(PyObject *self, ol_access_mode mode) {
  if (ol_py_check(ol_tensor_wait(ol_py_tensor(self), mode)) < 0 ||
      ol_py_complete_deferred_releases() < 0)
    return NULL;
  Py_RETURN_NONE;
}

PyObject *ol_py_variable_wait_to_read(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return wait_for(self, OL_READ);
}

PyObject *ol_py_variable_wait_to_write(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return wait_for(self, OL_WRITE);
}
