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

static PyObject *shared_home(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long long given = 0;
  int descriptor = -1;
  if (!PyArg_ParseTuple(args, "Ki:shared_home", &given, &descriptor) ||
      ol_py_check(ol_shared_home(given, descriptor)) < 0)
    return NULL;
  Py_RETURN_NONE;
}

static ol_status pack(const ol_tensor *tensor, bool ends_with_sender, message *self) {
  // The receiver can't wait for this process's pending work.
  OL_TRY(ol_tensor_pass(tensor, tensor->readonly ? OL_READ : OL_WRITE));
  const ol_block *block = &tensor->allocation->block;
  self->offset = tensor->data - (char *)block->data;
  self->dtype = tensor->dtype;
  self->ndim = tensor->ndim;
  self->readonly = tensor->readonly;
  memcpy(self->lengths, tensor->shape, 2 * sizeof(int64_t) * tensor->ndim);
  return ol_shared_send(block->data, block->size, ends_with_sender, &self->handle);
}

static PyObject *send_shared(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *variable = NULL;
  int ends_with_sender = 0, parent = 0;
  if (!PyArg_ParseTuple(args, "O!pi:send_shared", ol_py_variable_type, &variable, &ends_with_sender,
                        &parent))
    return NULL;
  PyObject *traits = ol_py_traits_of(variable);
  message self;
  if (!traits || ol_py_check(pack(ol_py_tensor(variable), ends_with_sender, &self)) < 0) {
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

// Now, since a worker may be the first to use SharedPlace, and may end before this process looks.
// It costs a descriptor and no memory. If it fails, the first allocation says why.
static int setup(PyObject *Py_UNUSED(module)) {
  const ol_status ignored = ol_shared_home(0, -1);
  (void)ignored;
  return 0;
}

static PyMethodDef functions[] = {
    {"shared_home", shared_home, METH_VARARGS,
     "shared_home($module, store, descriptor, /)\n--\n\nAllocate from this store."},
    {"send_shared", send_shared, METH_VARARGS,
     "send_shared($module, variable, ends_with_sender, parent, /)\n--\n\n"
     "A handle, traits, the store, whether that outlives this process, and whether /proc shows "
     "it."},
    {"receive_shared", receive_shared, METH_VARARGS,
     "receive_shared($module, handle, traits, descriptor=-1, /)\n--\n\n"
     "The Variable that a handle stands for. BufferError asks for its store's descriptor."},
    {0}};

const ol_py_part ol_py_shared_part = {.inner_functions = functions, .setup = setup};
