// An extension through which the tests make an extension's calls.
#include "probe.h"

#include <pthread.h>

static PyObject *take(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs) {
  static char *names[] = {"",         "dtype",     "ndim",    "copy",  "c_order",
                          "writable", "alignment", "ndarray", "flags", NULL};
  PyObject *value = NULL;
  const char *dtype = NULL;
  int ndim = OL_RANK_ANY, copy = OL_COPY_IF_NEEDED, c_order = 0, writable = 0, ndarray = 0;
  Py_ssize_t alignment = 0;
  unsigned flags = 0;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O|siippnpI", names, &value, &dtype, &ndim, &copy,
                                   &c_order, &writable, &alignment, &ndarray, &flags))
    return NULL;
  ol_requirements wanted = {OL_DTYPE_ANY, ndim,  (ol_copy_rule)copy, c_order,
                            writable,     false, (size_t)alignment};
  // An unknown name ends as a number that is no dtype.
  if (dtype)
    for (wanted.dtype = OL_BOOL; wanted.dtype < OL_DTYPE_COUNT; wanted.dtype++)
      if (strcmp(ol_dtype_describe(wanted.dtype)->name, dtype) == 0) break;
  ol_tensor *tensor = flags ? ol_tensor_from_python_with(value, &wanted, flags)
                            : ol_tensor_from_python(value, &wanted);
  PyObject *result = ndarray ? ol_tensor_to_ndarray(tensor) : ol_tensor_to_variable(tensor);
  ol_tensor_release(tensor);
  return result;
}

static PyObject *keep(PyObject *Py_UNUSED(module), PyObject *value) {
  ol_tensor *tensor = ol_tensor_from_python(value, NULL);
  return tensor ? PyLong_FromVoidPtr(tensor) : NULL;
}

// The address that a borrow with these flags has, which ends with the call.
static PyObject *address_with(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *value = NULL;
  unsigned flags = 0;
  if (!PyArg_ParseTuple(args, "OI", &value, &flags)) return NULL;
  ol_tensor *tensor = ol_tensor_from_python_with(value, NULL, flags);
  if (!tensor) return NULL;
  ol_access access;
  const ol_status status = ol_tensor_acquire(tensor, OL_READ, &access);
  PyObject *result = status == OL_OK ? PyLong_FromVoidPtr(access.data) : ol_python_raise(status);
  if (status == OL_OK) ol_access_release(&access);
  ol_tensor_release(tensor);
  return result;
}

static void *retain_and_release(void *tensor) {
  ol_tensor_release(ol_tensor_retain(tensor));
  ol_tensor_release(tensor);
  return NULL;
}

static void *delete_struct(void *managed) {
  ol_dlpack_release(managed);
  return NULL;
}

// Keeps the GIL throughout, so a thread that waited for it would never end.
static PyObject *join_thread(void *(*run)(void *), void *argument) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, run, argument) != 0 || pthread_join(thread, NULL) != 0)
    return PyErr_Format(PyExc_OSError, "can't run a thread");
  Py_RETURN_NONE;
}

static PyObject *drop_in_thread(PyObject *Py_UNUSED(module), PyObject *handle) {
  return join_thread(retain_and_release, PyLong_AsVoidPtr(handle));
}

static PyObject *consume_in_thread(PyObject *Py_UNUSED(module), PyObject *capsule) {
  void *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (!managed || PyCapsule_SetName(capsule, "used_dltensor_versioned") < 0) return NULL;
  return join_thread(delete_struct, managed);
}

static PyObject *is_from_numpy(PyObject *Py_UNUSED(module), PyObject *value) {
  ol_tensor *tensor = ol_tensor_from_python(value, NULL);
  if (!tensor) return NULL;
  const bool answer = ol_allocation_allocator(ol_tensor_allocation(tensor)) == ol_numpy_allocator();
  ol_tensor_release(tensor);
  return PyBool_FromLong(answer);
}

static void *free_numpy_block(void *block) {
  ol_free(ol_numpy_allocator(), block);
  return NULL;
}

// Zeroed bytes from NumpyAllocator. Passes their address and a copy of them to `inspect`, and then
// frees them on another thread.
static PyObject *allocate_in_numpy(PyObject *Py_UNUSED(module), PyObject *args) {
  Py_ssize_t size = 0, alignment = 0;
  PyObject *inspect = NULL;
  if (!PyArg_ParseTuple(args, "nnO", &size, &alignment, &inspect)) return NULL;
  const ol_request request = {.size = (size_t)size, .alignment = (size_t)alignment, .zeroed = true};
  ol_block block;
  const ol_status status = ol_allocate(ol_numpy_allocator(), &request, &block);
  if (status != OL_OK) return ol_python_raise(status);
  PyObject *result = PyObject_CallFunction(inspect, "NN", PyLong_FromVoidPtr(block.data),
                                           PyBytes_FromStringAndSize(block.data, size));
  Py_XDECREF(join_thread(free_numpy_block, &block));
  return result;
}

static PyObject *fail(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  return ol_python_raise(ol_fail(OL_ERROR_INDEX, "%d%% %s", 100, "%s"));
}

static PyObject *scope(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  const ol_context context = ol_python_context();
  return Py_BuildValue("(sN)", ol_place_name(context.place), PyBool_FromLong(context.no_grad));
}

static PyObject *import_again(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  return ol_import_runtime() < 0 ? NULL : Py_NewRef(Py_None);
}

PyMODINIT_FUNC PyInit_probe(void) {
  static PyMethodDef functions[] = {
      {"take", (PyCFunction)(void (*)(void))take, METH_VARARGS | METH_KEYWORDS, NULL},
      {"address_with", address_with, METH_VARARGS, NULL},
      {"keep", keep, METH_O, NULL},
      {"drop_in_thread", drop_in_thread, METH_O, NULL},
      {"consume_in_thread", consume_in_thread, METH_O, NULL},
      {"is_from_numpy", is_from_numpy, METH_O, NULL},
      {"allocate_in_numpy", allocate_in_numpy, METH_VARARGS, NULL},
      {"fail", fail, METH_NOARGS, NULL},
      {"scope", scope, METH_NOARGS, NULL},
      {"import_again", import_again, METH_NOARGS, NULL},
      {"hold", probe_hold, METH_VARARGS, NULL},
      {"finish", probe_finish, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "probe", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = ol_import_runtime() < 0 ? NULL : PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
