// NumPy's ufuncs and functions on Variables. It is also how `ndarray * variable` reaches onloan.
#include "pybind/ops/elementwise.h"
#include "pybind/ops/network.h"
#include "pybind/ops/numpy_methods.h"

static PyObject *matmul_ufunc;

// The Variable in `out=(variable,)`, if that is the only keyword.
static PyObject *find_output(PyObject *const *keywords, PyObject *kwnames) {
  if (PyTuple_GET_SIZE(kwnames) != 1 || !PyTuple_Check(keywords[0]) ||
      PyTuple_GET_SIZE(keywords[0]) != 1 ||
      PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(kwnames, 0), "out") != 0)
    return NULL;
  PyObject *out = PyTuple_GET_ITEM(keywords[0], 0);
  return ol_py_is_variable(out) ? out : NULL;
}

// NULL with no exception if onloan has no operator for the call.
static PyObject *run_in_onloan(PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
  if (PyUnicode_CompareWithASCIIString(args[1], "__call__") != 0) return NULL;
  PyObject *out = kwnames ? find_output(args + nargs, kwnames) : NULL;
  if (kwnames && !out) return NULL;
  if (args[0] == matmul_ufunc && nargs == 4) return ol_py_matmul(args[2], args[3], out);
  ol_elementwise op = OL_ADD;
  if (ol_py_find_ufunc(args[0], nargs - 2, &op)) return ol_py_apply(op, args + 2, out);
  return nargs == 4 && !out ? ol_py_try_numpy_operator(args[0], args[2], args[3]) : NULL;
}

// A function of onloan._numpy_calls, which is imported on first use and kept for ever.
typedef struct runner {
  const char *name;
  PyObject *_Atomic function;
} runner;

static PyObject *run_in_numpy(runner *called, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames) {
  if (!called->function) {
    PyObject *found = ol_py_import("onloan._numpy_calls", called->name);
    if (!found) return NULL;
    called->function = found;
  }
  PyObject *recording = ol_py_context().no_grad ? Py_False : Py_True;
  PyObject *bound = PyMethod_New(called->function, recording); // as the first argument
  PyObject *result = bound ? PyObject_Vectorcall(bound, args, (size_t)nargs, kwnames) : NULL;
  Py_XDECREF(bound);
  return result;
}

PyObject *ol_py_variable_array_ufunc(PyObject *Py_UNUSED(self), PyObject *const *args,
                                     Py_ssize_t nargs, PyObject *kwnames) {
  if (nargs < 2 || !PyUnicode_Check(args[1]))
    return PyErr_Format(PyExc_TypeError, "__array_ufunc__() needs a ufunc and a method's name");
  if (kwnames && !PyTuple_GET_SIZE(kwnames)) kwnames = NULL;
  PyObject *result = run_in_onloan(args, nargs, kwnames);
  // NumPy takes dtypes that onloan's operators don't.
  if (result || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError))) return result;
  PyErr_Clear();
  static runner run_ufunc = {"run_ufunc"};
  return run_in_numpy(&run_ufunc, args, nargs, kwnames);
}

PyObject *ol_py_variable_array_function(PyObject *Py_UNUSED(self), PyObject *const *args,
                                        Py_ssize_t nargs) {
  static runner run_function = {"run_function"};
  return run_in_numpy(&run_function, args, nargs, NULL);
}

static int setup(PyObject *Py_UNUSED(module)) {
  matmul_ufunc = ol_py_import("numpy", "matmul");
  return matmul_ufunc ? 0 : -1;
}

const ol_py_part ol_py_numpy_calls_part = {.setup = setup};
