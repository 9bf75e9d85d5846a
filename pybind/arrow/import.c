#include "pybind/arrow/arrow.h"

#include "pybind/support/cpython_compat.h"

#include "imperative/arrow/import.h"
#include "imperative/arrow/types.h"

static PyObject *array_method, *stream_method, *array_interface, *dlpack_method, *cuda_interface;

int ol_py_set_up_arrow(void) {
  array_method = PyUnicode_InternFromString("__arrow_c_array__");
  stream_method = PyUnicode_InternFromString("__arrow_c_stream__");
  array_interface = PyUnicode_InternFromString("__array_interface__");
  dlpack_method = PyUnicode_InternFromString("__dlpack__");
  cuda_interface = PyUnicode_InternFromString("__cuda_array_interface__");
  return PyErr_Occurred() ? -1 : 0;
}

static void *open_capsule(PyObject *capsule, const char *name) {
  if (PyCapsule_IsValid(capsule, name)) return PyCapsule_GetPointer(capsule, name);
  PyErr_Format(PyExc_TypeError, "the Arrow producer gave a %s, not a capsule named %s",
               Py_TYPE(capsule)->tp_name, name);
  return NULL;
}

static int is_wanted(const struct ArrowSchema *schema, ol_py_arrow_use use) {
  if (ol_py_check(ol_arrow_check_schema(schema)) < 0) return -1;
  return use != (ol_arrow_is_table(schema) ? OL_PY_ARROW_COLUMN : OL_PY_ARROW_TABLE);
}

static int read_array(PyObject *pair, ol_py_arrow_use use, ol_arrow_data **data) {
  if (!PyTuple_Check(pair) || PyTuple_GET_SIZE(pair) != 2) {
    PyErr_SetString(PyExc_TypeError, "__arrow_c_array__ must give a pair of capsules");
    return -1;
  }
  struct ArrowSchema *schema = open_capsule(PyTuple_GET_ITEM(pair, 0), OL_PY_ARROW_SCHEMA);
  struct ArrowArray *array =
      schema ? open_capsule(PyTuple_GET_ITEM(pair, 1), OL_PY_ARROW_ARRAY) : NULL;
  if (!array) return -1;
  if (!schema->release || !array->release) {
    PyErr_SetString(PyExc_ValueError, "the Arrow producer gave a capsule that has been used");
    return -1;
  }
  const int wanted = is_wanted(schema, use);
  if (wanted <= 0) return wanted;
  if (ol_py_check(ol_arrow_data_create(schema, array, data)) < 0) return -1;
  schema->release = NULL;
  array->release = NULL;
  return 1;
}

static int read_stream(PyObject *capsule, ol_py_arrow_use use, ol_dtype dtype,
                       ol_arrow_data **result) {
  struct ArrowArrayStream *given = open_capsule(capsule, OL_PY_ARROW_STREAM);
  if (!given) return -1;
  // Moved out, since other threads may reach the capsule while the GIL is released.
  struct ArrowArrayStream stream = *given;
  given->release = NULL;
  ol_arrow_data *data = NULL;
  int wanted = ol_py_check(ol_arrow_data_open(&stream, &data));
  if (wanted == 0) wanted = is_wanted(&data->schema, use);
  if (wanted > 0 && use == OL_PY_ARROW_NUMBERS &&
      ol_py_check(ol_arrow_check_types(&data->schema, dtype)) < 0)
    wanted = -1;
  if (wanted > 0 && ol_py_check(ol_arrow_data_read(data, &stream)) < 0) wanted = -1;
  *given = stream;
  if (wanted > 0)
    *result = data;
  else
    ol_arrow_data_release(data);
  return wanted;
}

// Pillow's images have NumPy's interface too, and Arrow's form of them has lost the shape.
bool ol_py_is_arrow_producer(PyObject *value) {
  PyTypeObject *type = Py_TYPE(value);
  return (ol_py_type_defines(type, array_method) || ol_py_type_defines(type, stream_method)) &&
         !ol_py_type_defines(type, array_interface);
}

bool ol_py_offers_only_arrow(PyObject *value) {
  return !ol_py_type_defines(Py_TYPE(value), dlpack_method) && ol_py_is_arrow_producer(value) &&
         !ol_py_type_defines(Py_TYPE(value), cuda_interface);
}

int ol_py_read_arrow(PyObject *value, ol_py_arrow_use use, ol_dtype wanted, ol_arrow_data **data) {
  if (!ol_py_is_arrow_producer(value)) return 0;
  const bool is_array = ol_py_type_defines(Py_TYPE(value), array_method);
  PyObject *given = PyObject_CallMethodNoArgs(value, is_array ? array_method : stream_method);
  if (!given) return ol_py_clear_refusal(value, ol_py_has_array_protocol);
  const int result =
      is_array ? read_array(given, use, data) : read_stream(given, use, wanted, data);
  // A capsule's destructor runs the producer's code, which mustn't meet a pending exception.
  PyObject *kind = NULL, *error = NULL, *traceback = NULL;
  PyErr_Fetch(&kind, &error, &traceback);
  Py_DECREF(given);
  PyErr_Restore(kind, error, traceback);
  return result;
}
