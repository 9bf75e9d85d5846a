// How many threads, and which instruction set, copies and operators use.
#include "pybind/support/core.h"

#include "imperative/engine/isa.h"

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

static int setup(PyObject *Py_UNUSED(module)) { return ol_py_check(ol_level_check()); }

static PyMethodDef functions[] = {
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads($module, /)\n--\n\n"
     "The most threads that one call uses; by default, the processors that it may run on."},
    {"set_num_threads", OL_PY_FUNCTION(set_num_threads), METH_VARARGS | METH_KEYWORDS,
     "set_num_threads($module, /, n)\n--\n\n"
     "Let each call use up to `n` threads, its own included. With 1, no thread is started."},
    {"get_instruction_set", get_instruction_set, METH_NOARGS,
     "get_instruction_set($module, /)\n--\n\n"
     "'baseline', 'avx2' or 'avx512': the processor's best, unless ONLOAN_ISA lowers it."},
    {0}};

const ol_py_part ol_py_threads_part = {.functions = functions, .setup = setup};
