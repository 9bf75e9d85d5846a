// How many threads, and which instruction set, copies and operators use.
#include "pybind/support/core.h"

#include "imperative/engine/isa.h"
#include "memory/core/hooks.h"

#include <onloan/execution.h>

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  return PyLong_FromLong(ol_get_num_threads());
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
  static char *names[] = {"n", NULL};
  int count = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "i:set_num_threads", names, &count) ||
      ol_py_check(ol_set_num_threads(count)) < 0)
    return NULL;
  Py_RETURN_NONE;
}

static PyObject *get_instruction_set(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  return PyUnicode_FromString(ol_get_instruction_set());
}

// threadpoolctl tells this library from others of the same name by a symbol.
__attribute__((visibility("default"))) const char onloan_version[] = OL_VERSION;

static PyObject *worker_module_name, *worker_info_name;

// What torch.utils.data.get_worker_info reads. A call could run any code, so this only looks.
static bool is_loader_worker(void) {
  static _Atomic bool is_worker; // remembered for threads that aren't attached
  if (is_worker || !ol_hooks.is_attached() || PyErr_Occurred()) return is_worker;
  PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), worker_module_name);
  PyObject *info = module && PyModule_Check(module)
                       ? PyDict_GetItem(PyModule_GetDict(module), worker_info_name)
                       : NULL;
  if (info && info != Py_None) is_worker = true;
  return is_worker;
}

static PyObject *ask_is_loader_worker(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  return PyBool_FromLong(is_loader_worker());
}

static int setup(PyObject *Py_UNUSED(module)) {
  worker_module_name = PyUnicode_InternFromString("torch.utils.data._utils.worker");
  worker_info_name = PyUnicode_InternFromString("_worker_info");
  if (!worker_module_name || !worker_info_name) return -1;
  ol_hooks.is_loader_worker = is_loader_worker;
  return ol_py_check(ol_level_check());
}

static PyMethodDef functions[] = {
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads($module, /)\n--\n\n"
     "The most threads that one call uses.\n\n"
     "By default OMP_NUM_THREADS, or the processors that it may use; 1 in a DataLoader's worker."},
    {"set_num_threads", OL_PY_FUNCTION(set_num_threads), METH_VARARGS | METH_KEYWORDS,
     "set_num_threads($module, /, n)\n--\n\n"
     "Let each call use up to `n` threads, its own included. With 1, no thread is started."},
    {"get_instruction_set", get_instruction_set, METH_NOARGS,
     "get_instruction_set($module, /)\n--\n\n"
     "'baseline', 'avx2' or 'avx512': the processor's best, unless ONLOAN_ISA lowers it."},
    {0}};

static PyMethodDef inner_functions[] = {
    {"is_loader_worker", ask_is_loader_worker, METH_NOARGS,
     "is_loader_worker($module, /)\n--\n\nWhether this process is the worker of a DataLoader."},
    {0}};

const ol_py_part ol_py_threads_part = {
    .inner_functions = inner_functions, .functions = functions, .setup = setup};
