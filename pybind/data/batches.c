// The compiled part of onloan.data's `batches` and `gather`.
#include "pybind/data/field.h"
#include "pybind/data/rows.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/places.h"

#include "imperative/data/gather.h"

static PyObject *batch_indices(PyObject *Py_UNUSED(module), PyObject *args) {
  long long size = 0, first = 0, step = 0;
  Py_ssize_t count = 0;
  int shuffles = 0;
  unsigned long long seed = 0, epoch = 0;
  if (!PyArg_ParseTuple(args, "LLLnpKK:batch_indices", &size, &first, &step, &count, &shuffles,
                        &seed, &epoch))
    return NULL;
  if (size < 1 || first < 0 || step < 1 || count < 0 || count > size)
    return PyErr_Format(PyExc_ValueError, "%lld samples have no such batch", size);
  PyObject *indices = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(int64_t));
  if (!indices) return NULL;
  int64_t *positions = (int64_t *)PyBytes_AS_STRING(indices);
  for (Py_ssize_t i = 0; i < count; i++, first += step)
    positions[i] = first < size ? first : first % size;
  if (shuffles && ol_py_check(ol_shuffle_indices(size, seed, epoch, count, positions)) < 0)
    Py_CLEAR(indices);
  return indices;
}

static PyObject *check_indices(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *indices = NULL;
  long long size = 0;
  if (!PyArg_ParseTuple(args, "SL:check_indices", &indices, &size) ||
      ol_py_check(ol_check_indices(size, PyBytes_GET_SIZE(indices) / (Py_ssize_t)sizeof(int64_t),
                                   (const int64_t *)PyBytes_AS_STRING(indices))) < 0)
    return NULL;
  return Py_NewRef(indices);
}

// Indices are `bytes`, so that no other thread can change one after it has been checked.
static PyObject *gather_batch(PyObject *Py_UNUSED(module), PyObject *const *args,
                              Py_ssize_t nargs) {
  enum { ROWS, FIELD, INDICES, NUMBERS, PLACE, QUEUES, COUNT };
  if (nargs != COUNT || !PyBytes_Check(args[INDICES]) || !PyBytes_Check(args[NUMBERS]) ||
      PyBytes_GET_SIZE(args[INDICES]) != PyBytes_GET_SIZE(args[NUMBERS]))
    return PyErr_Format(PyExc_TypeError, "gather_batch got the wrong arguments");
  ol_place place = ol_py_context().place;
  ol_rows *rows = ol_py_rows(args[ROWS]);
  const ol_py_field *field =
      rows && ol_py_parse_place(args[PLACE], &place) == 0 ? ol_py_parse_field(args[FIELD]) : NULL;
  if (!field) return NULL;
  const ol_row_selection selection = {PyBytes_GET_SIZE(args[INDICES]) / (Py_ssize_t)sizeof(int64_t),
                                      (const int64_t *)PyBytes_AS_STRING(args[INDICES]),
                                      (const int64_t *)PyBytes_AS_STRING(args[NUMBERS])};
  ol_tensor *values = NULL, *companion = NULL;
  ol_py_check(ol_batch_gather_rows(rows, selection, &field->spec, place, args[QUEUES] == Py_True,
                                   &values, &companion));
  ol_py_release_field(field);
  return values ? ol_py_leaf_steal(values, companion, Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"batch_indices", batch_indices, METH_VARARGS,
     "batch_indices($module, size, first, step, count, shuffles, seed, epoch, /)\n--\n\n"
     "The int64 indices at `count` positions of an epoch, which wrap around at `size`."},
    {"check_indices", check_indices, METH_VARARGS,
     "check_indices($module, indices, size, /)\n--\n\nThe int64 indices, if each is in range."},
    {"gather_batch", OL_PY_FUNCTION(gather_batch), METH_FASTCALL,
     "gather_batch($module, rows, field, indices, numbers, place, queues, /)\n--\n\n"
     "The rows at `indices` as a Variable, or with their mask or offsets as a pair. An error "
     "names\n"
     "a row by its entry in `numbers`."},
    {0}};

const ol_py_part ol_py_batches_part = {.inner_functions = functions};
