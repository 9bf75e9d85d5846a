#include "pybind/variable/variable.h"

#include "pybind/runtime/scope.h"
#include "pybind/support/free_list.h"
#include "pybind/support/locks.h"
#include "pybind/variable/gc_proxy.h"

PyTypeObject *ol_py_variable_type;

static ol_py_free_list free_list;

PyObject *ol_py_variable_steal(ol_tensor *tensor) {
  if (OL_UNLIKELY(!tensor)) return NULL;
  ol_py_variable *self = ol_py_free_list_pop(&free_list, ol_py_variable_type);
  if (!self) self = PyObject_GC_New(ol_py_variable, ol_py_variable_type);
  if (OL_UNLIKELY(!self)) {
    ol_tensor_release(tensor);
    return NULL;
  }
  ol_tracer *tracer = ol_py_context().tracer;
  self->tensor = tensor;
  self->is_element = false;
  self->name = self->weak_references = self->gc_proxy = NULL;
  self->serial = tracer ? ol_tracer_next_serial(tracer) : -1;
  if (OL_UNLIKELY(ol_allocation_has(tensor->allocation, OL_ALLOCATION_COLLECTABLE)) &&
      ol_py_attach_gc_proxy(self) < 0)
    Py_CLEAR(self);
  return (PyObject *)self;
}

void ol_py_variable_dealloc(PyObject *object) {
  ol_py_variable *self = (ol_py_variable *)object;
  ol_tensor *tensor = self->tensor;
  if (OL_UNLIKELY(self->gc_proxy)) ol_py_detach_gc_proxy(self);
  if (OL_UNLIKELY(self->weak_references)) PyObject_ClearWeakRefs(object);
  Py_XDECREF(self->name);
  ol_py_free_list_push(&free_list, object);
  ol_tensor_decref(tensor);
}

int ol_py_variable_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(((ol_py_variable *)self)->gc_proxy);
  return 0;
}

// Outside a guard, a Variable draws its number only when asked, so threads share no counter.
PyObject *ol_py_get_name(PyObject *variable) {
  ol_py_variable *self = (ol_py_variable *)variable;
  ol_py_lock(OL_PY_NAMES);
  if (!self->name)
    self->name = PyUnicode_FromFormat(
        "generated_tensor_%lld",
        (long long)(self->serial < 0 ? ol_tracer_next_serial(NULL) : self->serial));
  PyObject *name = Py_XNewRef(self->name);
  ol_py_unlock(OL_PY_NAMES);
  return name;
}

int ol_py_check_name(PyObject *name) {
  if (name && PyUnicode_Check(name)) return 0;
  PyErr_Format(PyExc_TypeError, "a name must be a str, not %s",
               name ? Py_TYPE(name)->tp_name : "nothing");
  return -1;
}

int ol_py_set_name(PyObject *variable, PyObject *name) {
  if (ol_py_check_name(name) < 0) return -1;
  PyObject *exact = PyUnicode_FromObject(name); // a subclass could refer back to the Variable
  if (!exact) return -1;
  ol_py_lock(OL_PY_NAMES);
  Py_XSETREF(((ol_py_variable *)variable)->name, exact);
  ol_py_unlock(OL_PY_NAMES);
  return 0;
}
