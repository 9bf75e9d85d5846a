// What onloan.data asks of a column that `read_column` has read.
#include "pybind/arrow/arrow.h"
#include "pybind/convert/tables.h"
#include "pybind/variable/variable.h"

#include "imperative/arrow/children.h"
#include "imperative/arrow/chunks.h"
#include "imperative/arrow/import.h"

// That of some values, for finding out whether they lie in a mapped file.
static const void *address_in(const struct ArrowArray *array) {
  const void *address = NULL;
  for (int64_t i = 0; array && array->children && i < array->n_children && !address; i++)
    address = address_in(array->children[i]);
  return address || !array || array->n_buffers < 2 || !array->buffers ? address : array->buffers[1];
}

static bool has_numbers(const ol_py_column *column, ol_dtype wanted, int *rank) {
  ol_arrow_type type;
  ol_column values = {.code_dtype = OL_DTYPE_ANY};
  if (ol_arrow_read_type(&column->data->schema, column->field, wanted, &type, &values) != OL_OK)
    return false;
  *rank = type.ndim - 1;
  return true;
}

static PyObject *describe_column(PyObject *Py_UNUSED(module), PyObject *capsule) {
  ol_py_column column;
  int64_t rows = 0;
  int rank = -1;
  if (ol_py_parse_column(capsule, &column) < 0 ||
      ol_py_check(ol_arrow_count_rows(column.data, &rows)) < 0)
    return NULL;
  const bool needs_dtype =
      !has_numbers(&column, OL_DTYPE_ANY, &rank) && has_numbers(&column, OL_FLOAT64, &rank);
  const struct ArrowArray *array = column.data->count ? column.data->arrays : NULL;
  if (array && column.field >= 0 && column.field < array->n_children && array->children)
    array = array->children[column.field];
  return Py_BuildValue("LiNN", (long long)rows, rank, PyBool_FromLong(needs_dtype),
                       PyLong_FromVoidPtr((void *)address_in(array)));
}

static PyObject *list_bounds(const ol_arrow_bounds *bounds, int64_t count) {
  PyObject *list = PyList_New(0);
  for (const ol_arrow_bounds *each = bounds; list && each < bounds + count; each++) {
    if (!each->starts) continue;
    PyObject *item = Py_BuildValue("NNLL", ol_py_variable_steal(ol_tensor_retain(each->starts)),
                                   ol_py_variable_steal(ol_tensor_retain(each->ends)),
                                   (long long)each->first, (long long)each->count);
    if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
    Py_XDECREF(item);
  }
  return list;
}

static PyObject *split_lists(ol_arrow_data *lists) {
  int64_t null = -1;
  if (ol_py_check(ol_arrow_find_null(lists, &null)) < 0) return NULL;
  if (null >= 0) return PyLong_FromLongLong(null);
  ol_arrow_bounds *bounds = PyMem_Calloc((size_t)lists->count + 1, sizeof *bounds);
  if (!bounds) return PyErr_NoMemory();
  ol_arrow_data *items = NULL;
  PyObject *result = ol_py_check(ol_arrow_open_lists(lists, bounds, &items)) < 0
                         ? NULL
                         : Py_BuildValue("NN", ol_py_wrap_column(items, OL_ARROW_WHOLE),
                                         list_bounds(bounds, lists->count));
  for (int64_t i = 0; i < lists->count; i++) {
    ol_tensor_release(bounds[i].starts);
    ol_tensor_release(bounds[i].ends);
  }
  PyMem_Free(bounds);
  ol_arrow_data_release(items);
  return result;
}

static PyObject *open_lists(PyObject *Py_UNUSED(module), PyObject *capsule) {
  ol_py_column column;
  if (ol_py_parse_column(capsule, &column) < 0) return NULL;
  if (!ol_arrow_has_bounds(column.schema)) Py_RETURN_NONE;
  return ol_py_use_column(&column, split_lists);
}

static PyObject *lend_column(PyObject *Py_UNUSED(module), PyObject *capsule) {
  ol_py_column column;
  if (ol_py_parse_column(capsule, &column) < 0) return NULL;
  PyObject *pairs = PyList_New(column.data->count);
  for (int64_t i = 0; pairs && i < column.data->count; i++) {
    struct ArrowSchema *schema = NULL;
    struct ArrowArray *array = NULL;
    PyList_SET_ITEM(pairs, i, ol_py_create_arrow_capsules(&schema, &array));
    if (PyList_GET_ITEM(pairs, i))
      ol_arrow_lend(column.data, i, schema, array);
    else
      Py_CLEAR(pairs);
  }
  return pairs ? Py_BuildValue("NL", pairs, (long long)column.field) : NULL;
}

static PyMethodDef functions[] = {
    {"describe_column", describe_column, METH_O,
     "describe_column($module, column, /)\n--\n\n"
     "Its rows; a row's rank, or -1 if it holds no numbers; whether those need a dtype; an "
     "address."},
    {"open_lists", open_lists, METH_O,
     "open_lists($module, column, /)\n--\n\n"
     "Its items, and each chunk's starts, ends, first item and number of items. None if it isn't\n"
     "of lists that may differ in length, and a row's number if that is null."},
    {"lend_column", lend_column, METH_O,
     "lend_column($module, column, /)\n--\n\n"
     "A pair of capsules for each chunk, and the column's field in them, or -1."},
    {0}};

const ol_py_part ol_py_arrow_columns_part = {.inner_functions = functions};
