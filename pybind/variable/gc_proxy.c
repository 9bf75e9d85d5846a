// Take `a.v = to_variable(a)`, for an instance of a subclass of ndarray, and `a.w = a.v[1:]`. The
// borrow holds one reference to `a`, which the collector can't see in C memory, so the cycle would
// never be freed. If each Variable reported it, it would be counted twice. So both refer to one
// proxy, and the proxy reports `a`, but only while Variables are all that hold the borrow. Once a C
// thread holds the tensor too, the proxy reports nothing, and `a` stays alive.
#include "pybind/variable/gc_proxy.h"

#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/support/locks.h"

typedef struct ol_py_gc_proxy {
  PyObject_HEAD
  ol_py_variable *first; // of the Variables that refer to it, or NULL
} gc_proxy;

static PyTypeObject *gc_proxy_type;

// While C code or an export holds the allocation, the owner must look alive to the collector.
// Each Variable holds 1/references of its tensor, and each tensor one reference to the allocation.
// The sum is in fixed point. It starts with more than rounding can lose, and less than any share.
static bool only_variables_hold(const gc_proxy *self) {
  uint32_t whole = 0;
  uint64_t fraction = UINT32_MAX;
  for (const ol_py_variable *variable = self->first; variable; variable = variable->next_sharer)
    whole += __builtin_add_overflow(fraction, UINT64_MAX / variable->tensor->references, &fraction);
  return whole == ol_allocation_references(self->first->tensor->allocation);
}

// The answer must not change during a collection.
static bool is_held_once(PyObject *view) {
#ifdef Py_GIL_DISABLED
  if (PyObject_IS_GC(view)) return false; // this collector takes references of its own
#endif
  return Py_REFCNT(view) == 1;
}

// NumPy reports no array's base. Where the borrow alone holds a view, it reports the base on the
// view's behalf. Only arrays are reported, since the collector never frees a live array's memory.
static int traverse_bases(PyObject *view, visitproc visit, void *arg) {
  while (view && is_held_once(view) && !PyType_IS_GC(&PyArray_Type)) {
    view = PyArray_BASE((PyArrayObject *)view);
    if (!view || !PyArray_Check(view)) break;
    Py_VISIT(view);
  }
  return 0;
}

static int traverse(PyObject *object, visitproc visit, void *arg) {
  const gc_proxy *self = (gc_proxy *)object;
  Py_VISIT(gc_proxy_type);
  if (!self->first || !only_variables_hold(self)) return 0;
  const ol_py_array_borrow *borrow = self->first->tensor->allocation->block.token;
  Py_VISIT(borrow->owner);
  Py_VISIT(borrow->pins.root);
  Py_VISIT(borrow->pins.holders);
  if (!borrow->owner || PyArray_Check(borrow->owner))
    return traverse_bases(borrow->owner, visit, arg);
  if (borrow->pins.buffer.obj == borrow->owner) Py_VISIT(borrow->owner);
  return 0;
}

static void destroy(PyObject *self) {
  PyObject_GC_UnTrack(self);
  PyObject_GC_Del(self);
  Py_DECREF(gc_proxy_type);
}

static void link_variable(gc_proxy *self, ol_py_variable *variable) {
  ol_py_variable **link = &self->first;
  variable->next_sharer = *link;
  variable->sharer_link = link;
  if (*link) (*link)->sharer_link = &variable->next_sharer;
  *link = variable;
}

int ol_py_attach_gc_proxy(ol_py_variable *variable) {
  // Made in advance, since allocating can run the collector.
  gc_proxy *created = PyObject_GC_New(gc_proxy, gc_proxy_type);
  if (!created) return -1;
  created->first = NULL;
  PyObject_GC_Track(created);
  ol_py_array_borrow *borrow = variable->tensor->allocation->block.token;
  ol_py_lock(OL_PY_GC_PROXIES);
  if (!borrow->gc_proxy) borrow->gc_proxy = created;
  variable->gc_proxy = Py_NewRef(borrow->gc_proxy);
  link_variable(borrow->gc_proxy, variable);
  ol_py_unlock(OL_PY_GC_PROXIES);
  Py_DECREF(created);
  PyObject_GC_Track(variable);
  return 0;
}

void ol_py_detach_gc_proxy(ol_py_variable *variable) {
  assert(*variable->sharer_link == variable);
  PyObject_GC_UnTrack(variable);
  ol_py_array_borrow *borrow = variable->tensor->allocation->block.token;
  ol_py_lock(OL_PY_GC_PROXIES);
  *variable->sharer_link = variable->next_sharer;
  if (variable->next_sharer) variable->next_sharer->sharer_link = variable->sharer_link;
  if (!borrow->gc_proxy->first) borrow->gc_proxy = NULL;
  ol_py_unlock(OL_PY_GC_PROXIES);
  Py_CLEAR(variable->gc_proxy);
}

static int setup(PyObject *Py_UNUSED(module)) {
  PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_traverse, traverse}, {0}};
  PyType_Spec spec = {"onloan._core.GCProxy", sizeof(gc_proxy), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  gc_proxy_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return gc_proxy_type ? 0 : -1;
}

const ol_py_part ol_py_gc_proxy_part = {.setup = setup};
