// Arrow's columns and tables.
#include "pybind/convert/tables.h"

#include "pybind/arrow/arrow.h"
#include "pybind/convert/conversion.h"
#include "pybind/variable/variable.h"

#include "imperative/arrow/import.h"

// Its pointer is a reference to a table's data, and its context the index of a field.
static const char column_capsule[] = "onloan.arrow_column";

ol_table_request ol_py_table_request(const ol_py_conversion *self) {
  return (ol_table_request){self->target, ol_py_fill_of(self), self->place, self->copy};
}

int ol_py_finish_table(ol_status status, const ol_table_request *request, const ol_tensor *tensor,
                       ol_py_conversion *self) {
  if (status == OL_OK) {
    const bool is_shared = tensor->readonly || self->copy == OL_COPY_NEVER; // as an empty one is
    self->origin = is_shared ? OL_PY_SHARED : OL_PY_BUILT;
    self->widened |= request->widened;
    return 1;
  }
  if (status == OL_ERROR_COPY_NEEDED)
    ol_py_refuse_copy(self);
  else
    ol_py_raise(status);
  return -1;
}

// Whether the type's module is in the package.
static bool is_from(PyObject *value, const char *package) {
  PyObject *module = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__module__");
  const char *name = module && PyUnicode_Check(module) ? PyUnicode_AsUTF8(module) : NULL;
  const size_t length = strlen(package);
  const bool result = name && strncmp(name, package, length) == 0 && name[length] == '.';
  if (!name) PyErr_Clear();
  Py_XDECREF(module);
  return result;
}

bool ol_py_is_arrow_column(PyObject *value) {
  return PyCapsule_CheckExact(value) && PyCapsule_IsValid(value, column_capsule);
}

// ol_py_read_arrow, for a column of ol_py_table_columns too.
static int read_data(PyObject *value, ol_py_arrow_use use, ol_dtype wanted, ol_arrow_data **data,
                     int64_t *field) {
  *field = OL_ARROW_WHOLE;
  if (!ol_py_is_arrow_column(value)) return ol_py_read_arrow(value, use, wanted, data);
  *data = ol_arrow_data_retain(PyCapsule_GetPointer(value, column_capsule));
  *field = (intptr_t)PyCapsule_GetContext(value);
  return 1;
}

int ol_py_take_arrow(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  ol_arrow_data *data = NULL;
  int64_t field = 0;
  const int found = read_data(value, OL_PY_ARROW_NUMBERS, self->target, &data, &field);
  if (found <= 0) return found;
  ol_table_request request = ol_py_table_request(self);
  // Polars keeps a frame that came from a matrix as one block, and shares it with NumPy. Other
  // producers' columns would follow each other only by chance.
  request.shares_columns = data->schema.format[0] == '+' && is_from(value, "polars");
  const ol_status status = ol_arrow_convert(data, field, &request, tensor);
  const int result = ol_py_finish_table(status, &request, *tensor, self);
  ol_arrow_data_release(data);
  return result;
}

static PyObject *call_helper(const char *name, PyObject *value) {
  PyObject *function = ol_py_import("onloan._tables", name);
  PyObject *result = function ? PyObject_CallOneArg(function, value) : NULL;
  Py_XDECREF(function);
  return result;
}

// The Arrow table or column behind a Hugging Face value; otherwise the value itself.
static PyObject *unwrap_dataset(PyObject *value) {
  return is_from(value, "datasets") ? call_helper("unwrap_dataset", value) : Py_NewRef(value);
}

int ol_py_take_dataset(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  PyObject *inner = unwrap_dataset(value);
  const int result = !inner ? -1 : inner == value ? 0 : ol_py_take_arrow(inner, self, tensor);
  Py_XDECREF(inner);
  return result;
}

static void destroy_column(PyObject *capsule) {
  ol_arrow_data_release(PyCapsule_GetPointer(capsule, column_capsule));
}

static int add_column(PyObject *columns, ol_arrow_data *data, int64_t field) {
  const struct ArrowSchema *schema = data->schema.children[field];
  PyObject *column = PyCapsule_New(data, column_capsule, destroy_column);
  if (!column) return -1;
  ol_arrow_data_retain(data);
  PyCapsule_SetContext(column, (void *)(intptr_t)field);
  PyObject *name = PyUnicode_FromString(schema && schema->name ? schema->name : "");
  const PyObject *held = name ? PyDict_SetDefault(columns, name, column) : NULL;
  if (held && held != column) PyErr_Format(PyExc_ValueError, "two columns are named %R", name);
  const int result = held == column ? 0 : -1;
  Py_XDECREF(name);
  Py_DECREF(column);
  return result;
}

PyObject *ol_py_table_columns(PyObject *value) {
  if (PyArray_Check(value) || ol_py_is_variable(value)) Py_RETURN_NONE;
  if (ol_py_is_pandas(value)) return call_helper("frame_columns", value);
  ol_arrow_data *data = NULL;
  PyObject *inner = unwrap_dataset(value);
  const int found = inner ? ol_py_read_arrow(inner, OL_PY_ARROW_TABLE, OL_DTYPE_ANY, &data) : -1;
  Py_XDECREF(inner);
  if (found <= 0) return found < 0 ? NULL : Py_NewRef(Py_None);
  PyObject *columns = PyDict_New();
  for (int64_t field = 0; columns && field < data->schema.n_children; field++)
    if (add_column(columns, data, field) < 0) Py_CLEAR(columns);
  ol_arrow_data_release(data);
  return columns;
}

static PyObject *list_chunks(ol_arrow_data *data, int64_t field) {
  ol_tensor **tensors = PyMem_New(ol_tensor *, (size_t)data->count);
  if (!tensors) return PyErr_NoMemory();
  int64_t count = 0;
  const ol_status status = ol_arrow_share_chunks(data, field, tensors, &count);
  const bool shared = status == OL_OK && count > 1;
  PyObject *list = shared                      ? PyList_New(count)
                   : status == OL_ERROR_MEMORY ? ol_py_raise(status)
                                               : Py_NewRef(Py_None);
  for (int64_t i = 0; i < count; i++) {
    PyObject *chunk = shared && list ? ol_py_variable_steal(ol_tensor_retain(tensors[i])) : NULL;
    if (chunk)
      PyList_SET_ITEM(list, i, chunk);
    else if (shared)
      Py_CLEAR(list);
    ol_tensor_release(tensors[i]);
  }
  PyMem_Free((void *)tensors);
  return list;
}

PyObject *ol_py_share_chunks(PyObject *value) {
  // A producer that has a length holds its data, and can be asked for it again.
  const bool has_length = PyType_GetSlot(Py_TYPE(value), Py_sq_length) != NULL;
  if (ol_py_is_variable(value) || ol_py_is_pandas(value) ||
      !(has_length || ol_py_is_arrow_column(value)))
    Py_RETURN_NONE;
  ol_arrow_data *data = NULL;
  int64_t field = 0;
  PyObject *inner = unwrap_dataset(value);
  const int found = inner ? read_data(inner, OL_PY_ARROW_COLUMN, OL_DTYPE_ANY, &data, &field) : -1;
  Py_XDECREF(inner);
  if (found <= 0) return found < 0 ? NULL : Py_NewRef(Py_None);
  PyObject *list = data->count > 1 ? list_chunks(data, field) : Py_NewRef(Py_None);
  ol_arrow_data_release(data);
  return list;
}
