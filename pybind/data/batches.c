// The compiled part of onloan.data.batches.
#include "pybind/convert/to_variable.h"
#include "pybind/data/field.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include <onloan/gradient.h>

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

static const char source_name[] = "onloan.batch_source";

static void release_source(PyObject *capsule) {
  ol_tensor_release(PyCapsule_GetPointer(capsule, source_name));
}

static ol_status check_source(const ol_tensor *source) {
  if (source->ndim == 0) return ol_fail(OL_ERROR_VALUE, "a value of rank 0 has no samples");
  if (ol_tensor_needs_gradient(source) && !ol_py_context().no_grad)
    return ol_fail(OL_ERROR_TYPE, "the batches would lose its gradient; pass its detach()");
  return OL_OK;
}

// A capsule, since a Variable can't be unaligned or byte-swapped, and a map may be.
static PyObject *batch_source(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *value = NULL, *description = NULL;
  if (!PyArg_ParseTuple(args, "OO:batch_source", &value, &description)) return NULL;
  ol_py_field field;
  ol_tensor *source = NULL;
  // With a dtype, the conversion would search all of a map for NaNs. Each gather finds its own.
  if (ol_py_parse_field(description, &field) == 0)
    source = ol_py_as_filled_source(
        value, PyArray_Check(value) ? OL_DTYPE_ANY : ol_py_field_dtype(&field), field.fill);
  ol_py_release_field(&field);
  PyObject *capsule = source && ol_py_check(check_source(source)) == 0
                          ? PyCapsule_New(source, source_name, release_source)
                          : NULL;
  if (!capsule) {
    ol_tensor_release(source);
    return NULL;
  }
  PyObject *variable = source->unaligned_or_swapped
                           ? Py_NewRef(Py_None)
                           : ol_py_variable_steal(ol_tensor_retain(source));
  return Py_BuildValue("(NLN)", capsule, (long long)source->shape[0], variable);
}

static PyObject *gather_batch(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule = NULL, *indices = NULL, *description = NULL, *wanted = NULL;
  int queues = 0;
  ol_place place = ol_py_context().place;
  if (!PyArg_ParseTuple(args, "OSOOp:gather_batch", &capsule, &indices, &description, &wanted,
                        &queues) ||
      ol_py_parse_place(wanted, &place) < 0)
    return NULL;
  const ol_tensor *source = PyCapsule_GetPointer(capsule, source_name);
  if (!source) return NULL;
  ol_py_field field;
  ol_tensor *values = NULL, *mask = NULL;
  if (ol_py_parse_field(description, &field) == 0)
    ol_py_check((queues ? ol_batch_gather_queued : ol_batch_gather)(
        source, PyBytes_GET_SIZE(indices) / (Py_ssize_t)sizeof(int64_t),
        (const int64_t *)PyBytes_AS_STRING(indices), &field.field, place, &values,
        field.has_mask ? &mask : NULL));
  ol_py_release_field(&field);
  return values ? ol_py_leaf_steal(values, mask, Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"batch_indices", batch_indices, METH_VARARGS,
     "batch_indices($module, size, first, step, count, shuffles, seed, epoch, /)\n--\n\n"
     "The int64 indices at `count` positions of an epoch, which wrap around at `size`."},
    {"batch_source", batch_source, METH_VARARGS,
     "batch_source($module, value, field, /)\n--\n\n"
     "The value as a source for gather_batch, its length, and a Variable on it or None."},
    {"gather_batch", gather_batch, METH_VARARGS,
     "gather_batch($module, source, indices, field, place, queues, /)\n--\n\n"
     "The rows at `indices` as a Variable, or with their mask as a pair."},
    {0}};

const ol_py_part ol_py_batches_part = {.inner_functions = functions};
