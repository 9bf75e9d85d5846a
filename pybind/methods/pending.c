// Waiting for the work that is pending on a Variable.
#include "pybind/runtime/deferred_release.h"
#include "pybind/variable/variable.h"

#include <onloan/pending.h>

static PyObject *wait_for(PyObject *self, ol_access_mode mode) {
  if (ol_py_check(ol_tensor_wait(ol_py_tensor(self), mode)) < 0 ||
      ol_py_complete_deferred_releases() < 0)
    return NULL;
  Py_RETURN_NONE;
}

static PyObject *wait_to_read(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return wait_for(self, OL_READ);
}

static PyObject *wait_to_write(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  return wait_for(self, OL_WRITE);
}

OL_AT_LOAD void register_waits(void) {
  static PyMethodDef methods[] = {
      {"wait_to_read", wait_to_read, METH_NOARGS,
       "wait_to_read($self, /)\n--\n\nWait for the pending writes to the Variable's memory."},
      {"wait_to_write", wait_to_write, METH_NOARGS,
       "wait_to_write($self, /)\n--\n\n"
       "Wait for the pending reads and writes of the Variable's memory."},
      {0}};
  static ol_py_part part = {.methods = methods};
  ol_py_register(&part);
}
