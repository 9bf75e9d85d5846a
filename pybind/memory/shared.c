// The compiled part of onloan._handles.
#include "pybind/methods/pickle.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include "memory/shared/handles.h"

// A Variable on its way. Both ends are on one machine, so it travels as it lies in memory.
typedef struct message {
  ol_shared_handle handle;
  int64_t offset;
  int16_t dtype, ndim;
  int32_t readonly;
  int64_t lengths[2 * OL_MAX_RANK]; // the shape, then the strides
} message;

static Py_ssize_t size_of(const message *self) {
  return (Py_ssize_t)(offsetof(message, lengths) + 2 * sizeof(int64_t) * (size_t)self->ndim);
}

static PyObject *found_family(PyObject *Py_UNUSED(module), PyObject *args) {
  int parent = 0;
  if (!PyArg_ParseTuple(args, "i:found_family", &parent)) return NULL;
  ol_shared_found_family(parent);
  Py_RETURN_NONE;
}

static ol_status pack(const ol_tensor *tensor, uint64_t channel, message *self) {
  // The receiver can't wait for this process's pending work.
  OL_TRY(ol_tensor_pass(tensor, tensor->readonly ? OL_READ : OL_WRITE));
  const ol_block *block = &tensor->allocation->block;
  self->offset = tensor->data - (char *)block->data;
  self->dtype = tensor->dtype;
  self->ndim = tensor->ndim;
  self->readonly = tensor->readonly;
  memcpy(self->lengths, tensor->shape, 2 * sizeof(int64_t) * tensor->ndim);
  return ol_shared_send(block->data, block->size, channel, &self->handle);
}

static PyObject *send_shared(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *variable = NULL;
  unsigned long long channel = 0;
  int parent = 0;
  if (!PyArg_ParseTuple(args, "O!Ki:send_shared", ol_py_variable_type, &variable, &channel,
                        &parent))
    return NULL;
  PyObject *traits = ol_py_traits_of(variable);
  message self;
  if (!traits || ol_py_check(pack(ol_py_tensor(variable), channel, &self)) < 0) {
    Py_XDECREF(traits);
    return NULL;
  }
  const bool is_safe = !parent || ol_shared_outlives_sender(&self.handle, parent);
  return Py_BuildValue("(y#N)N", &self, size_of(&self), traits, PyBool_FromLong(is_safe));
}

static ol_status unpack(const char *bytes, Py_ssize_t size, ol_tensor **tensor) {
  message self = {.ndim = -1};
  if ((size_t)size <= sizeof self) memcpy(&self, bytes, (size_t)size);
  if (self.ndim < 0 || size != size_of(&self))
    return ol_fail(OL_ERROR_VALUE, "these %zd bytes are no handle to shared memory", size);
  ol_allocation *allocation = NULL;
  OL_TRY(ol_shared_receive(&self.handle, &allocation));
  const ol_layout layout = {self.dtype,          self.ndim,
                            self.lengths,        self.lengths + self.ndim,
                            (size_t)self.offset, self.readonly};
  const ol_status status = ol_tensor_wrap(allocation, &layout, tensor);
  ol_allocation_release(allocation);
  return status;
}

static PyObject *receive_shared(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *bytes = NULL;
  Py_ssize_t size = 0;
  PyObject *traits = NULL;
  ol_tensor *tensor = NULL;
  if (!PyArg_ParseTuple(args, "y#O:receive_shared", &bytes, &size, &traits) ||
      ol_py_enable_handles() < 0 || ol_py_check(unpack(bytes, size, &tensor)) < 0)
    return NULL;
  return ol_py_variable_steal_with_traits(tensor, traits);
}

static PyMethodDef functions[] = {
    {"found_family", found_family, METH_VARARGS,
     "found_family($module, elder, /)\n--\n\n"
     "Open the store of the process `parent`, or a new one, for this process and its children."},
    {"send_shared", send_shared, METH_VARARGS,
     "send_shared($module, variable, channel, parent, /)\n--\n\n"
     "The arguments for receive_shared, and whether they are good even if this process ends."},
    {"receive_shared", receive_shared, METH_VARARGS,
     "receive_shared($module, parcel, traits, /)\n--\n\nThe Variable that a handle stands for."},
    {0}};

const ol_py_part ol_py_shared_part = {.inner_functions = functions};
