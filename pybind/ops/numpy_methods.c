// The operators and methods of a Variable that NumPy computes, on the shared memory. They have no
// gradient, so those with a real result refuse an operand that needs one.
#include "pybind/ops/numpy_methods.h"

#include "pybind/ops/operands.h"
#include "pybind/variable/exports.h"

// X(the slots' name, NumPy's ufunc)
#define OPERATORS(X)                                                                               \
  X(floor_divide, floor_divide) X(remainder, remainder) X(lshift, left_shift) X(rshift, right_shift)

#define ENUMERATOR(name, ufunc) UFUNC_##name,
#define UFUNC_NAME(name, ufunc) #ufunc,
typedef enum ufunc_id { OPERATORS(ENUMERATOR) UFUNC_divmod, UFUNC_COUNT } ufunc_id;
static const char *const ufunc_names[] = {OPERATORS(UFUNC_NAME) "divmod"};
static PyObject *ufuncs[UFUNC_COUNT];

// `refuser` names the call if it would lose a gradient, and is NULL otherwise.
static PyObject *to_array(const ol_tensor *tensor, const char *refuser, bool written) {
  ol_access_mode mode = written ? OL_WRITE : OL_READ;
  if (refuser && ol_py_context_for(1, &tensor) != &ol_untraced)
    return PyErr_Format(PyExc_TypeError,
                        "onloan has no gradient for %s, and a Variable needs one. Use onloan's "
                        "other operators, or pass the Variable's detach()",
                        refuser);
  return ol_py_check(ol_tensor_permit(tensor, &mode)) < 0 ? NULL : ol_py_to_array(tensor, written);
}

// Steals what NumPy has just computed, and gives a Variable or a tuple of them.
static PyObject *adopt(PyObject *result) {
  if (!result) return NULL;
  PyObject *adopted = NULL;
  if (PyTuple_Check(result)) {
    adopted = PyTuple_New(PyTuple_GET_SIZE(result));
    for (Py_ssize_t i = 0; adopted && i < PyTuple_GET_SIZE(result); i++) {
      PyTuple_SET_ITEM(adopted, i, adopt(Py_NewRef(PyTuple_GET_ITEM(result, i))));
      if (!PyTuple_GET_ITEM(adopted, i)) Py_CLEAR(adopted);
    }
  } else {
    ol_tensor *tensor = ol_py_foreign_operand(result);
    if (tensor && ol_allocation_has(tensor->allocation, OL_ALLOCATION_BORROWED))
      tensor->allocation->flags |= OL_ALLOCATION_PRODUCER_COPY;
    adopted = ol_py_variable_steal(tensor);
  }
  Py_DECREF(result);
  return adopted;
}

// Python's numbers stay as they are, so that they take their dtype from the other operand.
static PyObject *to_operand(ufunc_id id, PyObject *value, bool written) {
  if (PyLong_CheckExact(value) || PyFloat_CheckExact(value)) return Py_NewRef(value);
  ol_tensor *tensor = ol_py_operand(value);
  PyObject *array = tensor ? to_array(tensor, ufunc_names[id], written) : NULL;
  ol_tensor_release(tensor);
  return array;
}

static PyObject *compute(ufunc_id id, PyObject *a, PyObject *b, bool in_place) {
  PyObject *second = to_operand(id, b, false), *first = second ? to_operand(id, a, in_place) : NULL;
  PyObject *const arrays[] = {first, second, first};
  PyObject *result = first ? PyObject_Vectorcall(ufuncs[id], arrays, 2 + in_place, NULL) : NULL;
  Py_XDECREF(first);
  Py_XDECREF(second);
  if (!in_place) return adopt(result);
  if (result) Py_SETREF(result, Py_NewRef(a));
  return result;
}

PyObject *ol_py_try_numpy_operator(const PyObject *ufunc, PyObject *a, PyObject *b) {
  for (ufunc_id id = 0; id < UFUNC_COUNT; id++)
    if (ufuncs[id] == ufunc) return compute(id, a, b, false);
  return NULL;
}

static PyObject *run_operator(ufunc_id id, PyObject *a, PyObject *b, bool in_place) {
  if (in_place ? ol_py_is_element(a) : ol_py_defers_to(a) || ol_py_defers_to(b))
    Py_RETURN_NOTIMPLEMENTED;
  if (in_place && ol_py_check_in_place(a, b) < 0) return NULL;
  return compute(id, a, b, in_place);
}

#define DEFINE_SLOTS(name, ufunc)                                                                  \
  static PyObject *slot_##name(PyObject *a, PyObject *b) {                                         \
    return run_operator(UFUNC_##name, a, b, false);                                                \
  }                                                                                                \
  static PyObject *slot_inplace_##name(PyObject *a, PyObject *b) {                                 \
    return run_operator(UFUNC_##name, a, b, true);                                                 \
  }
OPERATORS(DEFINE_SLOTS)

static PyObject *slot_divmod(PyObject *a, PyObject *b) {
  return run_operator(UFUNC_divmod, a, b, false);
}

#define SLOTS(name, ufunc) {Py_nb_##name, slot_##name}, {Py_nb_inplace_##name, slot_inplace_##name},
const PyType_Slot ol_py_numpy_slots[] = {OPERATORS(SLOTS){Py_nb_divmod, slot_divmod}, {0}};

// X(name, whether its result is real, the position of `out` or -1, parameters, description)
#define METHODS(X)                                                                                 \
  X(any, false, 1, "axis=None, out=None, keepdims=False, **options",                               \
    "Whether any element is true.")                                                                \
  X(all, false, 1, "axis=None, out=None, keepdims=False, **options",                               \
    "Whether every element is true.")                                                              \
  X(std, true, 2, "axis=None, dtype=None, out=None, ddof=0, keepdims=False, **options",            \
    "The standard deviation.")                                                                     \
  X(var, true, 2, "axis=None, dtype=None, out=None, ddof=0, keepdims=False, **options",            \
    "The variance.")                                                                               \
  X(prod, true, 2, "axis=None, dtype=None, out=None, keepdims=False, **options", "The product.")   \
  X(cumsum, true, 2, "axis=None, dtype=None, out=None", "The running sums.")                       \
  X(round, true, 1, "decimals=0, out=None", "The values rounded, with ties to even.")              \
  X(argmin, false, 1, "axis=None, out=None, *, keepdims=False",                                    \
    "The position of the first minimum or NaN.")                                                   \
  X(argsort, false, -1, "axis=-1, kind=None, **options", "The indices that sort an axis.")         \
  X(nonzero, false, -1, "", "A tuple with the indices of the true elements along each axis.")

typedef struct method {
  const char *name;
  bool is_real;
  int out_position;
  PyObject *interned;
} method;

#define METHOD_ID(name, ...) METHOD_##name,
#define METHOD_ROW(name, is_real, out_position, ...) {#name, is_real, out_position},
enum { METHODS(METHOD_ID) METHOD_COUNT };
static method methods[] = {METHODS(METHOD_ROW)};

static Py_ssize_t find_out(const method *called, Py_ssize_t nargs, PyObject *kwnames) {
  for (Py_ssize_t i = 0; kwnames && i < PyTuple_GET_SIZE(kwnames); i++)
    if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(kwnames, i), "out") == 0)
      return nargs + i;
  return called->out_position < nargs ? called->out_position : -1;
}

static PyObject *call_method(const method *called, PyObject *self, PyObject *const *args,
                             Py_ssize_t nargs, PyObject *kwnames) {
  const Py_ssize_t count = nargs + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
  const Py_ssize_t out = find_out(called, nargs, kwnames);
  PyObject *arrays[10], *result = NULL;
  if (count >= (Py_ssize_t)OL_COUNT_OF(arrays))
    return PyErr_Format(PyExc_TypeError, "%s() got too many arguments", called->name);
  Py_ssize_t taken = 0;
  for (; taken <= count; taken++) {
    PyObject *value = taken ? args[taken - 1] : self;
    const bool written = taken && taken - 1 == out;
    arrays[taken] = ol_py_is_variable(value)
                        ? to_array(ol_py_tensor(value),
                                   called->is_real || written ? called->name : NULL, written)
                        : Py_NewRef(value);
    if (!arrays[taken]) break;
  }
  if (taken > count)
    result = PyObject_VectorcallMethod(called->interned, arrays, (size_t)nargs + 1, kwnames);
  if (result && out >= 0 && args[out] != Py_None)
    Py_SETREF(result, Py_NewRef(args[out]));
  else if (result && result == arrays[0]) // as rounding gives for integers
    Py_SETREF(result, PyObject_CallMethod(self, "clone", NULL));
  else
    result = adopt(result);
  while (taken) Py_DECREF(arrays[--taken]);
  return result;
}

PyObject *ol_py_variable_round(PyObject *self, PyObject *const *args, Py_ssize_t nargs) {
  if (nargs > 1) return PyErr_Format(PyExc_TypeError, "__round__() takes at most one argument");
  if (nargs && args[0] == Py_None) nargs = 0;
  if (nargs || ol_py_tensor(self)->ndim)
    return call_method(&methods[METHOD_round], self, args, nargs, NULL);
  PyObject *number = PyObject_CallMethod(self, "item", NULL);
  if (number) Py_SETREF(number, PyObject_CallMethod(number, "__round__", NULL));
  return number;
}

#define DEFINE_METHOD(name, ...)                                                                   \
  static PyObject *method_##name(PyObject *self, PyObject *const *args, Py_ssize_t nargs,          \
                                 PyObject *kwnames) {                                              \
    return call_method(&methods[METHOD_##name], self, args, nargs, kwnames);                       \
  }
METHODS(DEFINE_METHOD)

#define DEFINITION(name, is_real, out_position, parameters, description)                           \
  {#name, OL_PY_FUNCTION(method_##name), OL_PY_KEYWORDS,                                           \
   #name "($self, /, " parameters ")\n--\n\n" description " NumPy computes it."},
static PyMethodDef definitions[] = {METHODS(DEFINITION){0}};

static int setup(PyObject *Py_UNUSED(module)) {
  for (int id = 0; id < UFUNC_COUNT; id++) {
    ufuncs[id] = ol_py_import("numpy", ufunc_names[id]);
    if (!ufuncs[id]) return -1;
  }
  for (int id = 0; id < METHOD_COUNT; id++) {
    methods[id].interned = PyUnicode_InternFromString(methods[id].name);
    if (!methods[id].interned) return -1;
  }
  return 0;
}

const ol_py_part ol_py_numpy_methods_part = {.operator_methods = definitions, .setup = setup};
