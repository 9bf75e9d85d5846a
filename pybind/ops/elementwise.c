// The elementwise functions, methods and Python operators.
#include "pybind/ops/elementwise.h"

#include "pybind/ops/results.h"
#include "pybind/variable/methods.h"

#include "imperative/ops/elementwise/table.h"

typedef struct pending_call {
  ol_elementwise op;
  const ol_tensor *const *tensors;
} pending_call;

static ol_status apply_into(const void *call, const ol_tensor *destination) {
  const pending_call *pending = call;
  const ol_context context = ol_py_context();
  return ol_apply_into(&context, pending->op, ol_definitions[pending->op].arity, pending->tensors,
                       destination);
}

static PyObject *apply_to_new(ol_elementwise op, int count, const ol_tensor *const *tensors) {
  ol_tensor *result = NULL;
  return ol_py_result(ol_apply(ol_py_context_for(count, tensors), op, count, tensors, &result),
                      &result);
}

PyObject *ol_py_apply(ol_elementwise op, PyObject *const *values, PyObject *out) {
  const int count = ol_definitions[op].arity;
  ol_py_operands operands;
  PyObject *result = NULL;
  if (ol_py_take_operands(op, count, values, &operands) == 0)
    result = out ? ol_py_write_out(ol_definitions[op].name, out, apply_into,
                                   &(pending_call){op, operands.tensors})
                 : apply_to_new(op, count, operands.tensors);
  ol_py_release_operands(&operands);
  return result;
}

static PyObject *binary(ol_elementwise op, PyObject *a, PyObject *b) {
  if (OL_LIKELY(ol_py_is_variable(a) && ol_py_is_variable(b)))
    return apply_to_new(op, 2, (const ol_tensor *const[]){ol_py_tensor(a), ol_py_tensor(b)});
  if (ol_py_defers_to(a) || ol_py_defers_to(b)) Py_RETURN_NOTIMPLEMENTED;
  return ol_py_apply(op, (PyObject *const[]){a, b}, NULL);
}

static PyObject *update(ol_elementwise op, PyObject *self, const ol_tensor *const *tensors) {
  ol_tensor *result = NULL;
  if (ol_py_check(ol_update(ol_py_context_for(2, tensors), op, ol_py_tensor(self), tensors[1],
                            &result)) < 0)
    return NULL;
  ol_tensor_decref(result);
  return Py_NewRef(self);
}

static PyObject *in_place(ol_elementwise op, PyObject *self, PyObject *value) {
  if (ol_py_is_element(self)) Py_RETURN_NOTIMPLEMENTED;
  if (ol_py_check_in_place(self, value) < 0) return NULL;
  ol_py_operands operands;
  PyObject *result = NULL;
  if (ol_py_take_operands(op, 2, (PyObject *const[]){self, value}, &operands) == 0)
    result = update(op, self, operands.tensors);
  ol_py_release_operands(&operands);
  return result;
}

// X(the slots' name, operator)
#define ARITHMETIC(X)                                                                              \
  X(add, OL_ADD)                                                                                   \
  X(subtract, OL_SUBTRACT)                                                                         \
  X(multiply, OL_MULTIPLY)                                                                         \
  X(true_divide, OL_DIVIDE)                                                                        \
  X(and, OL_BITWISE_AND)                                                                           \
  X(or, OL_BITWISE_OR)                                                                             \
  X(xor, OL_BITWISE_XOR)

#define DEFINE_SLOTS(name, op)                                                                     \
  static PyObject *slot_##name(PyObject *a, PyObject *b) { return binary(op, a, b); }              \
  static PyObject *slot_inplace_##name(PyObject *a, PyObject *b) { return in_place(op, a, b); }
ARITHMETIC(DEFINE_SLOTS)

static PyObject *slot_power(PyObject *a, PyObject *b, PyObject *modulus) {
  return modulus == Py_None ? binary(OL_POWER, a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *slot_inplace_power(PyObject *a, PyObject *b, PyObject *modulus) {
  return modulus == Py_None ? in_place(OL_POWER, a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *slot_negative(PyObject *self) { return ol_py_apply(OL_NEGATIVE, &self, NULL); }
static PyObject *slot_absolute(PyObject *self) { return ol_py_apply(OL_ABS, &self, NULL); }
static PyObject *slot_invert(PyObject *self) { return ol_py_apply(OL_INVERT, &self, NULL); }
static PyObject *slot_positive(PyObject *self) { return PyObject_CallMethod(self, "clone", NULL); }

static PyObject *compare(PyObject *self, PyObject *other, int relation) {
  static const ol_elementwise ops[] = {[Py_LT] = OL_LESS,    [Py_LE] = OL_LESS_EQUAL,
                                       [Py_EQ] = OL_EQUAL,   [Py_NE] = OL_NOT_EQUAL,
                                       [Py_GT] = OL_GREATER, [Py_GE] = OL_GREATER_EQUAL};
  return binary(ops[relation], self, other);
}

static int contains(PyObject *self, PyObject *value) {
  if (!ol_py_is_operand(value)) return 0;
  PyObject *equal = ol_py_apply(OL_EQUAL, (PyObject *const[]){self, value}, NULL);
  if (!equal) return -1;
  const ol_tensor *truths = ol_py_tensor(equal); // new, so without gaps
  const bool found = truths->size && memchr(truths->data, 1, (size_t)truths->size);
  Py_DECREF(equal);
  return found;
}

// The operands come first in the signature, and then `out` if there is one. `self` may be NULL.
static PyObject *call(ol_elementwise op, ol_py_signature *signature, PyObject *self,
                      PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
  PyObject *values[4] = {self};
  if (ol_py_parse(signature, args, nargs, kwnames, values + (self != NULL)) < 0) return NULL;
  PyObject *out = values[ol_definitions[op].arity];
  return ol_py_apply(op, values, ol_py_is_given(out) ? out : NULL);
}

#define DEFINE_FUNCTION(name, op, ...)                                                             \
  static PyObject *function_##name(PyObject *Py_UNUSED(module), PyObject *const *args,             \
                                   Py_ssize_t nargs, PyObject *kwnames) {                          \
    static ol_py_signature signature = {#name, __VA_ARGS__};                                       \
    return call(op, &signature, NULL, args, nargs, kwnames);                                       \
  }
#define DEFINE_UNARY(name, op)                                                                     \
  DEFINE_FUNCTION(name, op, {"x", "out"}, 1, 2, 1)                                                 \
  static PyObject *method_##name(PyObject *self, PyObject *Py_UNUSED(ignored)) {                   \
    return ol_py_apply(op, &self, NULL);                                                           \
  }
#define DEFINE_BINARY(name, op) DEFINE_FUNCTION(name, op, {"x1", "x2", "out"}, 2, 3, 2)
#define DEFINE_TERNARY(name, op) // each has parameters of its own
#define DEFINE(op, name, form, ...) DEFINE_##form(name, op)
OL_ELEMENTWISE_TABLE(DEFINE)
DEFINE_FUNCTION(where, OL_WHERE, {"condition", "x", "y"}, 3, 3, 3)

// NumPy has two names for each bound.
static PyObject *function_clip(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                               PyObject *kwnames) {
  static ol_py_signature signature = {
      "clip", {"x", "min", "max", "out", "a_min", "a_max"}, 1, 4, 1};
  PyObject *values[6] = {0};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0) return NULL;
  for (int bound = 1; bound <= 2; bound++) {
    if (values[bound] && values[bound + 3])
      return PyErr_Format(PyExc_TypeError, "clip() got both '%s' and '%s'", signature.names[bound],
                          signature.names[bound + 3]);
    if (!values[bound]) values[bound] = values[bound + 3];
  }
  return ol_py_apply(OL_CLIP, values, ol_py_is_given(values[3]) ? values[3] : NULL);
}

static PyObject *method_clip(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
  static ol_py_signature signature = {"clip", {"min", "max", "out"}, .positional = 3};
  return call(OL_CLIP, &signature, self, args, nargs, kwnames);
}

static PyObject *ufuncs[OL_ELEMENTWISE_COUNT]; // NULL where NumPy has none

bool ol_py_find_ufunc(const PyObject *ufunc, Py_ssize_t operand_count, ol_elementwise *op) {
  for (*op = 0; *op < OL_ELEMENTWISE_COUNT; ++*op)
    if (ufuncs[*op] == ufunc) return operand_count == ol_definitions[*op].arity;
  return false;
}

static int setup(PyObject *Py_UNUSED(module)) {
  for (int op = 0; op < OL_ELEMENTWISE_COUNT; op++) {
    if (!ol_definitions[op].is_ufunc) continue;
    ufuncs[op] = ol_py_import("numpy", ol_definitions[op].name);
    if (!ufuncs[op]) return -1;
  }
  return 0;
}

// clang-format off
#define UNARY_PARAMETERS(name) "x, /, out=None"
#define BINARY_PARAMETERS(name) "x1, x2, /, out=None"
#define TERNARY_PARAMETERS(name) name##_PARAMETERS
#define clip_PARAMETERS "x, /, min=None, max=None, out=None, *, a_min=None, a_max=None"
#define where_PARAMETERS "condition, x, y, /"
#define FUNCTION(op, name, form, is_ufunc, description, ...) \
  {#name, OL_PY_FUNCTION(function_##name), OL_PY_KEYWORDS, \
   #name "($module, " form##_PARAMETERS(name) ")\n--\n\n" description ", element by element."},
#define UNARY_METHOD(name, text) {#name, method_##name, METH_NOARGS, #name "($self, /)\n--\n\n" text},
#define BINARY_METHOD(name, text)
#define TERNARY_METHOD(name, text)
#define METHOD(op, name, form, is_ufunc, description, ...) \
  form##_METHOD(name, description ", element by element.")
#define SLOTS(name, op) {Py_nb_##name, slot_##name}, {Py_nb_inplace_##name, slot_inplace_##name},

static PyMethodDef functions[] = {OL_ELEMENTWISE_TABLE(FUNCTION) {0}};
static PyMethodDef methods[] = {
    OL_ELEMENTWISE_TABLE(METHOD)
    {"clip", OL_PY_FUNCTION(method_clip), OL_PY_KEYWORDS,
     "clip($self, /, min=None, max=None, out=None)\n--\n\nThe values, limited to the bounds."},
    {0}};
const PyType_Slot ol_py_elementwise_slots[] = {
    ARITHMETIC(SLOTS)
    SLOTS(power, OL_POWER)
    {Py_nb_negative, slot_negative}, {Py_nb_positive, slot_positive},
    {Py_nb_absolute, slot_absolute}, {Py_nb_invert, slot_invert},
    {Py_tp_richcompare, compare}, {Py_sq_contains, contains},
    {0}};

const ol_py_part ol_py_elementwise_part = {
    .functions = functions, .operator_methods = methods, .setup = setup};
// clang-format on
