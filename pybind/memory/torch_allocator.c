// A c10::Allocator on CPUPlace. torch calls it from any thread, with or without the GIL.
//
// Once torch has it, torch keeps it, and outside the scopes it passes every request on to the
// earlier allocator. It has to: oneDNN frees a block through whichever allocator is current by
// then, and the earlier one would hand onloan's pointer to free().
#include "pybind/runtime/scope.h"
#include "pybind/support/locks.h"

#include "pybind/memory/c10_abi.h"

#include <dlfcn.h>
#include <onloan/malloc.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists
#define DECLARE(result, name, parameters, symbol) result(*name) parameters;
// NOLINTEND(bugprone-macro-parentheses)

// All of these are set before torch first sees `allocator`, and never change afterwards.
static struct {
  OL_C10_FUNCTIONS(DECLARE)
} c10;
static void *reporter; // tells torch's profiler
static ol_c10_allocator *earlier;
static ol_c10_deleter *earlier_deleter;
static ol_c10_table table;
static ol_c10_allocator allocator = {&table.methods};

static _Atomic int open_scopes;

static void free_block(void *data) {
  c10.report_delete(reporter, data);
  ol_malloc_free(data);
}

static void free_any_block(void *data) {
  size_t size = 0;
  (ol_malloc_size(data, &size) ? free_block : earlier_deleter)(data);
}

// accelerate and Lightning look for torch's own first words, and then try a smaller batch.
static OL_COLD void throw_out_of_memory(size_t size) {
  char message[512];
  (void)snprintf(message, sizeof message, "DefaultCPUAllocator: can't allocate memory: onloan %s",
                 ol_last_error());
  c10.report_failure(reporter, size);
  c10.fail("allocate", "onloan", 0, message);
}

static ol_c10_data_ptr allocate(ol_c10_allocator *Py_UNUSED(self), size_t size) {
  // torch's empty tensors have no address.
  if (!size || !ol_load_relaxed(&open_scopes)) return earlier->methods->allocate(earlier, size);
  void *data = ol_malloc(ol_cpu_place(), size);
  if (OL_UNLIKELY(!data)) throw_out_of_memory(size);
  c10.report_new(reporter, data, size);
  return (ol_c10_data_ptr){data, free_block, data, OL_C10_CPU, OL_C10_NO_INDEX};
}

static ol_c10_deleter *raw_deleter(const ol_c10_allocator *Py_UNUSED(self)) {
  return free_any_block;
}

static bool is_simple_data_ptr(const ol_c10_allocator *Py_UNUSED(self),
                               const ol_c10_data_ptr *pointer) {
  return pointer->data == pointer->context;
}

static void copy_data(const ol_c10_allocator *Py_UNUSED(self), void *target, const void *source,
                      size_t size) {
  if (size) memcpy(target, source, size);
}

static void destroy(ol_c10_allocator *Py_UNUSED(self)) {}

// These two return what stands in the way, or NULL.

static const char *prepare(void *library, bool has_stream_info) {
#define FIND(result, name, parameters, symbol)                                                     \
  c10.name = (__typeof__(c10.name))dlsym(library, symbol);                                         \
  if (!c10.name) return "its libc10 lacks " symbol;
  OL_C10_FUNCTIONS(FIND)
  // libc++ orders the members of a DataPtr in another way.
  if (!dlsym(library, "_ZSt20__throw_length_errorPKc")) return "it isn't built on libstdc++";
  const bool has_later_order = dlsym(library, OL_C10_LATER_ORDER) != NULL;
  ol_c10_allocator *current = c10.get_allocator();
  const ol_c10_methods *methods = current->methods;
  earlier_deleter = (has_later_order ? methods->raw_deleter : methods->early_raw_deleter)(current);
  if (!earlier_deleter) return "another library has given it an allocator with no raw deleter";
  // torch's own allocator has no data, so nothing that is cast to its type can be misread.
  const char *standard = (const char *)c10.get_default_allocator()->methods;
  table.type_info = ((const ol_c10_table *)(standard - offsetof(ol_c10_table, methods)))->type_info;
  table.methods = (ol_c10_methods){destroy, destroy, allocate, .raw_deleter = raw_deleter,
                                   .copy_data = copy_data};
  if (has_later_order)
    table.methods.is_simple_data_ptr = is_simple_data_ptr;
  else
    table.methods.early_raw_deleter = raw_deleter;
  if (has_stream_info)
    table.methods.allocation_stream_info =
        ((const ol_c10_methods *)standard)->allocation_stream_info;
  reporter = c10.get_reporter();
  earlier = current;
  return NULL;
}

static const char *install(bool has_stream_info) {
  if (!earlier) {
    void *library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
    const char *obstacle =
        library ? prepare(library, has_stream_info) : "it has loaded no libc10.so";
    if (obstacle) return obstacle;
  }
  if (c10.get_allocator() == earlier) c10.set_allocator(&allocator, 0);
  return c10.get_allocator() == &allocator ? NULL : "another library has taken over its allocator";
}

static PyObject *close_scope(PyObject *Py_UNUSED(state), PyObject *Py_UNUSED(args)) {
  open_scopes--;
  Py_RETURN_NONE;
}

static PyObject *open_scope(PyObject *Py_UNUSED(module), PyObject *args) {
  static PyMethodDef on_exit = {"close_torch_allocator", close_scope, METH_VARARGS};
  PyObject *exits = NULL;
  int has_stream_info = 0;
  if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &exits, &has_stream_info)) return NULL;
  ol_py_lock(OL_PY_TORCH_ALLOCATOR);
  const char *obstacle = install(has_stream_info);
  ol_py_unlock(OL_PY_TORCH_ALLOCATOR);
  if (obstacle)
    return PyErr_Format(PyExc_RuntimeError, "onloan can't serve this torch: %s", obstacle);
  if (ol_py_on_exit(exits, &on_exit, NULL) < 0) return NULL;
  open_scopes++;
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"open_torch_allocator", open_scope, METH_VARARGS,
     "open_torch_allocator($module, exits, has_stream_info, /)\n--\n\n"
     "Until the scope ends, torch's CPU tensors come from CPUPlace."},
    {0}};

const ol_py_part ol_py_torch_allocator_part = {.inner_functions = functions};
