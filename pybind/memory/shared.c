// The compiled part of onloan._handles and onloan._family.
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

static PyObject *shared_home(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long long given = 0;
  int descriptor = -1;
  if (!PyArg_ParseTuple(args, "|Ki:shared_home", &given, &descriptor)) return NULL;
  uint64_t id = given;
  if (ol_py_check(ol_shared_home(&id, &descriptor)) < 0) return NULL;
  return Py_BuildValue("Ki", (unsigned long long)id, descriptor);
}

static ol_status pack(const ol_tensor *tensor, uint64_t group, message *self) {
  // The receiver can't wait for this process's pending work.
  OL_TRY(ol_tensor_pass(tensor, tensor->readonly ? OL_READ : OL_WRITE));
  const ol_block *block = &tensor->allocation->block;
  self->offset = tensor->data - (char *)block->data;
  self->dtype = tensor->dtype;
  self->ndim = tensor->ndim;
  self->readonly = tensor->readonly;
  memcpy(self->lengths, tensor->shape, 2 * sizeof(int64_t) * tensor->ndim);
  return ol_shared_send(block->data, block->size, group, &self->handle);
}

static PyObject *send_shared(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *variable = NULL;
  unsigned long long group = 0;
  int parent = 0;
  if (!PyArg_ParseTuple(args, "O!Ki:send_shared", ol_py_variable_type, &variable, &group, &parent))
    return NULL;
  PyObject *traits = ol_py_traits_of(variable);
  message self;
  if (!traits || ol_py_check(pack(ol_py_tensor(variable), group, &self)) < 0) {
    Py_XDECREF(traits);
    return NULL;
  }
  const bool outlives = !parent || ol_shared_outlives_sender(&self.handle, parent);
  return Py_BuildValue("y#NKNN", &self, size_of(&self), traits,
                       (unsigned long long)self.handle.store, PyBool_FromLong(outlives),
                       PyBool_FromLong(ol_process_is_dumpable()));
}

static ol_status unpack(const char *bytes, Py_ssize_t size, int descriptor, ol_tensor **tensor) {
  message self = {.ndim = -1};
  if ((size_t)size <= sizeof self) memcpy(&self, bytes, (size_t)size);
  if (self.ndim < 0 || size != size_of(&self))
    return ol_fail(OL_ERROR_VALUE, "these %zd bytes are no handle to shared memory", size);
  ol_allocation *allocation = NULL;
  OL_TRY(ol_shared_receive(&self.handle, descriptor, &allocation));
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
  int descriptor = -1;
  ol_tensor *tensor = NULL;
  if (!PyArg_ParseTuple(args, "y#O|i:receive_shared", &bytes, &size, &traits, &descriptor) ||
      ol_py_enable_handles() < 0 || ol_py_check(unpack(bytes, size, descriptor, &tensor)) < 0)
    return NULL;
  return ol_py_variable_steal_with_traits(tensor, traits);
}

static PyObject *cancel_shared(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long long group = 0;
  if (!PyArg_ParseTuple(args, "K:cancel_shared", &group)) return NULL;
  ol_shared_cancel(group);
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"shared_home", shared_home, METH_VARARGS,
     "shared_home($module, store=0, descriptor=-1, /)\n--\n\n"
     "The id and the descriptor of the store to allocate from, which is the one given, if any."},
    {"send_shared", send_shared, METH_VARARGS,
     "send_shared($module, variable, group, parent, /)\n--\n\n"
     "A handle, traits, the store, whether that outlives this process, and whether /proc shows "
     "it."},
    {"receive_shared", receive_shared, METH_VARARGS,
     "receive_shared($module, handle, traits, descriptor=-1, /)\n--\n\n"
     "The Variable that a handle stands for. BufferError asks for its store's descriptor."},
    {"cancel_shared", cancel_shared, METH_VARARGS,
     "cancel_shared($module, group, /)\n--\n\nVoid the unread handles of a group."},
    {0}};

const ol_py_part ol_py_shared_part = {.inner_functions = functions};
