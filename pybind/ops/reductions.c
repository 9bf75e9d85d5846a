// sum, mean, max, min and argmax, as functions and as methods, which NumPy's functions call.
#include "pybind/ops/operands.h"
#include "pybind/ops/results.h"
#include "pybind/support/dtypes.h"

#include "imperative/tensor/promotion.h"

#include <onloan/reductions.h>

typedef enum reduction { SUM, MEAN, MAX, MIN, ARGMAX } reduction;

static ol_py_signature signatures[][2] = {
    [SUM] = {{"sum", {"x", "axis", "dtype", "out", "keepdims"}, 1, 5},
             {"sum", {"axis", "dtype", "out", "keepdims"}, 0, 4}},
    [MEAN] = {{"mean", {"x", "axis", "dtype", "out", "keepdims"}, 1, 5},
              {"mean", {"axis", "dtype", "out", "keepdims"}, 0, 4}},
    [MAX] = {{"max", {"x", "axis", "out", "keepdims"}, 1, 4},
             {"max", {"axis", "out", "keepdims"}, 0, 3}},
    [MIN] = {{"min", {"x", "axis", "out", "keepdims"}, 1, 4},
             {"min", {"axis", "out", "keepdims"}, 0, 3}},
    [ARGMAX] = {{"argmax", {"x", "axis", "out", "keepdims"}, 1, 3},
                {"argmax", {"axis", "out", "keepdims"}, 0, 2}},
};

static ol_status call(reduction kind, const ol_tensor *x, const ol_reduction *over, ol_dtype dtype,
                      ol_tensor **result) {
  const ol_context *context = ol_py_context_for(1, &x);
  if (kind == SUM) return ol_sum(context, x, over, dtype, result);
  if (kind == MEAN) return ol_mean(context, x, over, dtype, result);
  if (kind == MAX) return ol_max(context, x, over, result);
  return kind == MIN ? ol_min(context, x, over, result) : ol_argmax(x, over, result);
}

// As in NumPy, a wide `out` widens the sum. A mean of integers is float64 in any case.
static ol_dtype dtype_for_out(reduction kind, ol_dtype given, PyObject *out) {
  ol_dtype wanted = OL_DTYPE_ANY;
  if (ol_py_is_variable(out)) wanted = ol_py_tensor(out)->dtype;
  if (PyArray_Check(out)) wanted = ol_py_find_dtype(PyArray_DESCR((PyArrayObject *)out));
  if (wanted == OL_DTYPE_ANY || ol_is_float8(wanted) || (kind == MEAN && !ol_is_inexact(given)))
    return OL_DTYPE_ANY;
  return ol_promote(given, wanted);
}

static PyObject *reduce(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                        reduction kind) {
  const bool has_dtype = kind <= MEAN;
  PyObject *values[5] = {0};
  ol_py_integers axes;
  axes.count = -1;
  ol_reduction over = {0};
  ol_dtype dtype = OL_DTYPE_ANY;
  if (ol_py_parse_either(signatures[kind], self, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_integers(values[1], "axis", &axes) < 0 ||
      (has_dtype && ol_py_parse_dtype(values[2], &dtype) < 0) ||
      ol_py_parse_flag("keepdims", values[3 + has_dtype], &over.keepdims) < 0)
    return NULL;
  over.count = axes.count;
  over.axes = axes.count < 0 ? NULL : axes.values;
  ol_tensor *x = ol_py_operand(values[0]), *reduced = NULL;
  if (x && has_dtype && dtype == OL_DTYPE_ANY && ol_py_is_given(values[3]))
    dtype = dtype_for_out(kind, x->dtype, values[3]);
  PyObject *result = x ? ol_py_result(call(kind, x, &over, dtype, &reduced), &reduced) : NULL;
  ol_tensor_release(x);
  return ol_py_deliver(signatures[kind]->function, result, values[2 + has_dtype]);
}

// X(name, kind, the parameters after `axis`, what it gives)
#define REDUCTIONS(X)                                                                              \
  X(sum, SUM, "dtype=None, out=None, keepdims=False",                                              \
    "The sum over the given axes, or over all. Floats are added pairwise.")                        \
  X(mean, MEAN, "dtype=None, out=None, keepdims=False",                                            \
    "The mean over the given axes, or over all. That of integers is float64.")                     \
  X(max, MAX, "out=None, keepdims=False",                                                          \
    "The maximum over the given axes, or over all. A NaN wins, and ties share the gradient.")      \
  X(min, MIN, "out=None, keepdims=False",                                                          \
    "The minimum over the given axes, or over all. A NaN wins, and ties share the gradient.")      \
  X(argmax, ARGMAX, "out=None, *, keepdims=False",                                                 \
    "The position of the first maximum or NaN along an axis, or among all elements in C order.")

#define ENTRY_POINT(name, kind, parameters, summary)                                               \
  static PyObject *reduce_##name(PyObject *self, PyObject *const *args, Py_ssize_t nargs,          \
                                 PyObject *kwnames) {                                              \
    return reduce(self, args, nargs, kwnames, kind);                                               \
  }
#define FUNCTION(name, kind, parameters, summary)                                                  \
  {#name, OL_PY_FUNCTION(reduce_##name), OL_PY_KEYWORDS,                                           \
   #name "($module, /, x, axis=None, " parameters ")\n--\n\n" summary},
#define METHOD(name, kind, parameters, summary)                                                    \
  {#name, OL_PY_FUNCTION(reduce_##name), OL_PY_KEYWORDS,                                           \
   #name "($self, /, axis=None, " parameters ")\n--\n\n" summary},

REDUCTIONS(ENTRY_POINT)

static PyMethodDef functions[] = {REDUCTIONS(FUNCTION){0}}, methods[] = {REDUCTIONS(METHOD){0}};

const ol_py_part ol_py_reductions_part = {.functions = functions, .operator_methods = methods};
