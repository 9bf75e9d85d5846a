// matmul, softmax, log_softmax, layer_norm and cross_entropy.
#include "pybind/ops/network.h"

#include "pybind/ops/operands.h"
#include "pybind/ops/results.h"
#include "pybind/variable/methods.h"

#include "imperative/ops/write.h"

#include <onloan/network.h>

typedef ol_status axis_operator(const ol_context *, const ol_tensor *, int64_t, ol_tensor **);

PyObject *ol_py_matmul(PyObject *first, PyObject *second, PyObject *out) {
  ol_tensor *a = ol_py_operand(first), *b = a ? ol_py_operand(second) : NULL, *made = NULL;
  const ol_context context = ol_py_context();
  PyObject *result = b ? ol_py_result(ol_matmul(&context, a, b, &made), &made) : NULL;
  ol_tensor_release(a);
  ol_tensor_release(b);
  return ol_py_deliver("matmul", result, out);
}

static PyObject *matmul(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                        PyObject *kwnames) {
  static ol_py_signature signatures[] = {{"matmul", {"x", "y", "out"}, 2, 3, 2},
                                         {"matmul", {"y", "out"}, 1, 2, 1}};
  PyObject *values[3] = {0};
  if (ol_py_parse_either(signatures, self, args, nargs, kwnames, values) < 0) return NULL;
  return ol_py_matmul(values[0], values[1], values[2]);
}

PyObject *ol_py_variable_matmul_operator(PyObject *a, PyObject *b) {
  if (ol_py_defers_to(a) || ol_py_defers_to(b)) Py_RETURN_NOTIMPLEMENTED;
  return ol_py_matmul(a, b, NULL);
}

PyObject *ol_py_variable_matmul_in_place(PyObject *self, PyObject *other) {
  if (ol_py_is_element(self)) Py_RETURN_NOTIMPLEMENTED;
  PyObject *product =
      ol_py_check_in_place(self, other) < 0 ? NULL : ol_py_matmul(self, other, NULL);
  if (!product) return NULL;
  const ol_context context = ol_py_context();
  const int failed =
      ol_py_check(ol_update_from(&context, "matmul", ol_py_tensor(product), ol_py_tensor(self)));
  Py_DECREF(product);
  return failed ? NULL : Py_NewRef(self);
}

static PyObject *along_axis(axis_operator *operate, ol_py_signature *signatures, PyObject *self,
                            PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
  PyObject *values[2] = {0};
  if (ol_py_parse_either(signatures, self, args, nargs, kwnames, values) < 0) return NULL;
  const Py_ssize_t axis = values[1] ? PyNumber_AsSsize_t(values[1], NULL) : -1;
  if (values[1] && axis == -1 && PyErr_Occurred()) return NULL;
  ol_tensor *x = ol_py_operand(values[0]), *made = NULL;
  const ol_context context = ol_py_context();
  PyObject *result = x ? ol_py_result(operate(&context, x, axis, &made), &made) : NULL;
  ol_tensor_release(x);
  return result;
}

static PyObject *softmax(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                         PyObject *kwnames) {
  static ol_py_signature signatures[] = {{"softmax", {"x", "axis"}, 1, 2},
                                         {"softmax", {"axis"}, 0, 1}};
  return along_axis(ol_softmax, signatures, self, args, nargs, kwnames);
}

static PyObject *log_softmax(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
  static ol_py_signature signatures[] = {{"log_softmax", {"x", "axis"}, 1, 2},
                                         {"log_softmax", {"axis"}, 0, 1}};
  return along_axis(ol_log_softmax, signatures, self, args, nargs, kwnames);
}

static PyObject *layer_norm(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
  static ol_py_signature signatures[] = {{"layer_norm", {"x", "weight", "bias", "eps"}, 1, 4},
                                         {"layer_norm", {"weight", "bias", "eps"}, 0, 3}};
  PyObject *values[4] = {0}, *result = NULL;
  if (ol_py_parse_either(signatures, self, args, nargs, kwnames, values) < 0) return NULL;
  const double epsilon = values[3] ? PyFloat_AsDouble(values[3]) : 1e-5;
  ol_tensor *inputs[3] = {0}, *made = NULL;
  bool ready = epsilon != -1 || !PyErr_Occurred();
  for (int i = 0; i < 3 && ready; i++) {
    if (i > 0 && !ol_py_is_given(values[i])) continue;
    inputs[i] = ol_py_operand(values[i]);
    ready = inputs[i] != NULL;
  }
  const ol_context context = ol_py_context();
  if (ready)
    result = ol_py_result(ol_layer_norm(&context, inputs[0], inputs[1], inputs[2], epsilon, &made),
                          &made);
  for (int i = 0; i < 3; i++) ol_tensor_release(inputs[i]);
  return result;
}

static int parse_reduction(PyObject *value, ol_loss_reduction *reduction) {
  static const char *const names[] = {
      [OL_LOSS_MEAN] = "mean", [OL_LOSS_SUM] = "sum", [OL_LOSS_NONE] = "none"};
  if (!value) return 0;
  for (*reduction = 0; PyUnicode_Check(value) && *reduction < OL_COUNT_OF(names); ++*reduction)
    if (PyUnicode_CompareWithASCIIString(value, names[*reduction]) == 0) return 0;
  PyErr_Format(PyExc_ValueError, "cross_entropy: reduction must be 'mean', 'sum' or 'none', not %R",
               value);
  return -1;
}

static PyObject *cross_entropy(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                               PyObject *kwnames) {
  static ol_py_signature signatures[] = {
      {"cross_entropy", {"logits", "labels", "reduction", "ignore_index"}, 2, 2},
      {"cross_entropy", {"labels", "reduction", "ignore_index"}, 1, 1}};
  PyObject *values[4] = {0}, *result = NULL;
  ol_loss_options options = {0};
  if (ol_py_parse_either(signatures, self, args, nargs, kwnames, values) < 0 ||
      parse_reduction(values[2], &options.reduction) < 0 ||
      ol_py_parse_integer(values[3], &options.ignore_index) < 0)
    return NULL;
  options.ignores = ol_py_is_given(values[3]);
  ol_tensor *logits = ol_py_operand(values[0]), *labels = logits ? ol_py_operand(values[1]) : NULL,
            *made = NULL;
  const ol_context context = ol_py_context();
  if (labels)
    result = ol_py_result(ol_cross_entropy_with(&context, logits, labels, &options, &made), &made);
  ol_tensor_release(logits);
  ol_tensor_release(labels);
  return result;
}

// X(name, the function's parameters, the method's, what it gives)
#define OPERATORS(X)                                                                               \
  X(matmul, "x, y, /, out=None", "y, /, out=None",                                                 \
    "The matrix product `x @ y`. Axes before the last two are batches, and broadcast.")            \
  X(softmax, "/, x, axis=-1", "/, axis=-1", "`exp(x) / sum(exp(x))` along an axis.")               \
  X(log_softmax, "/, x, axis=-1", "/, axis=-1", "`x - log(sum(exp(x)))` along an axis.")           \
  X(layer_norm, "/, x, weight=None, bias=None, eps=1e-05", "/, weight=None, bias=None, eps=1e-05", \
    "`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis.")                    \
  X(cross_entropy, "/, logits, labels, *, reduction='mean', ignore_index=None",                    \
    "/, labels, *, reduction='mean', ignore_index=None",                                           \
    "The loss of logits of shape (N, C) against integer labels of shape (N,) or (N, 1).\n\n"       \
    "reduction: 'mean' or 'sum' over the rows, or 'none' for each row's loss.\n"                   \
    "ignore_index: a label whose rows have no loss and no gradient, and don't count in the mean.")

#define FUNCTION(name, parameters, of_method, summary)                                             \
  {#name, OL_PY_FUNCTION(name), OL_PY_KEYWORDS, #name "($module, " parameters ")\n--\n\n" summary},
#define METHOD(name, of_function, parameters, summary)                                             \
  {#name, OL_PY_FUNCTION(name), OL_PY_KEYWORDS, #name "($self, " parameters ")\n--\n\n" summary},

static PyMethodDef functions[] = {OPERATORS(FUNCTION){0}}, methods[] = {OPERATORS(METHOD){0}};

const ol_py_part ol_py_network_part = {
    .functions = functions, .operator_methods = methods, .setup = ol_py_use_numpy_blas};
