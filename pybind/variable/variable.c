#include "pybind/variable/variable.h"

#include "pybind/runtime/scope.h"
#include "pybind/support/cpython_compat.h"
#include "pybind/support/free_list.h"
#include "pybind/support/locks.h"
#include "pybind/variable/gc_proxy.h"

#include <structmember.h>

enum { MAX_ENTRIES = 128 }; // in each of the type's tables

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
  self->name = self->weak_references = self->gc_proxy = NULL;
  self->serial = tracer ? ol_tracer_next_serial(tracer) : -1;
  if (OL_UNLIKELY(ol_allocation_has(tensor->allocation, OL_ALLOCATION_COLLECTABLE)) &&
      ol_py_attach_gc_proxy(self) < 0)
    Py_CLEAR(self);
  return (PyObject *)self;
}

static void destroy(PyObject *object) {
  ol_py_variable *self = (ol_py_variable *)object;
  ol_tensor *tensor = self->tensor;
  if (OL_UNLIKELY(self->gc_proxy)) ol_py_detach_gc_proxy(self);
  if (OL_UNLIKELY(self->weak_references)) PyObject_ClearWeakRefs(object);
  Py_XDECREF(self->name);
  ol_py_free_list_push(&free_list, object);
  ol_tensor_decref(tensor);
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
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

// Stated, since a type that compares elementwise inherits no hash.
static Py_hash_t hash_by_identity(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

static PyObject *refuse_call(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(args),
                             PyObject *Py_UNUSED(kwargs)) {
  return PyErr_Format(PyExc_TypeError, "make a Variable with onloan.to_variable(value)");
}

// Each kind of entry begins with a member that is zero only in a table's last entry.
static int append_entries(void *table, const void *entries, size_t entry_size, size_t key_size) {
  static const char zeros[sizeof(void *)];
  size_t count = 0;
  while (memcmp((char *)table + count * entry_size, zeros, key_size) != 0) count++;
  for (const char *entry = entries; entry && memcmp(entry, zeros, key_size) != 0;
       entry += entry_size) {
    if (count + 1 == MAX_ENTRIES) {
      PyErr_SetString(PyExc_SystemError, "one of Variable's tables is full");
      return -1;
    }
    memcpy((char *)table + count++ * entry_size, entry, entry_size);
  }
  return 0;
}

int ol_py_setup_variable(PyObject *module, const ol_py_part *parts) {
  static PyMethodDef methods[MAX_ENTRIES];
  static PyGetSetDef properties[MAX_ENTRIES];
  static PyMemberDef members[] = {
      {"__weaklistoffset__", T_PYSSIZET, offsetof(ol_py_variable, weak_references), READONLY}, {0}};
  PyType_Slot slots[MAX_ENTRIES] = {
      {Py_tp_doc, "A tensor on memory that onloan owns or has borrowed.\n\n"
                  "Make one with to_variable, from_dlpack, empty, zeros, ones or full."},
      {Py_tp_new, refuse_call},
      {Py_tp_dealloc, destroy},
      {Py_tp_traverse, traverse},
      {Py_tp_hash, hash_by_identity},
      {Py_tp_members, members},
      {Py_tp_methods, methods},
      {Py_tp_getset, properties}};
  for (const ol_py_part *part = parts; part; part = part->next)
    if (append_entries(methods, part->methods, sizeof *methods, sizeof(char *)) < 0 ||
        append_entries(properties, part->properties, sizeof *properties, sizeof(char *)) < 0 ||
        append_entries(slots, part->slots, sizeof *slots, sizeof(int)) < 0)
      return -1;
  PyType_Spec spec = {"onloan.Variable", sizeof(ol_py_variable), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots};
  ol_py_variable_type = (PyTypeObject *)PyType_FromSpec(&spec);
  if (!ol_py_variable_type) return -1;
  ol_py_immortalize(ol_py_variable_type);
  return ol_py_export_name(module, "Variable", (PyObject *)ol_py_variable_type);
}
