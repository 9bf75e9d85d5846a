#include "pybind/memory/source_lines.h"

#include "pybind/runtime/hooks.h"

static PyObject *_Atomic library_paths; // a tuple of str; never freed, since events may read it
static PyObject *names, *encoded_names; // each maps a name to itself, and keeps it alive
static PyObject *tests_folder, *import_system;

typedef struct saved_state {
  PyObject *type, *value, *traceback;
  bool collects;
} saved_state;

// Frame objects are made on demand, which before 3.12 can start the collector on the spot.
static saved_state begin_walk(void) {
  saved_state saved = {.collects = PY_VERSION_HEX < 0x030C0000 && PyGC_Disable()};
  PyErr_Fetch(&saved.type, &saved.value, &saved.traceback);
  return saved;
}

static void end_walk(const saved_state *saved) {
  if (saved->collects) PyGC_Enable();
  PyErr_Restore(saved->type, saved->value, saved->traceback);
}

// The stack keeps the results of these two alive.
static PyCodeObject *code_of(PyFrameObject *frame) {
  PyCodeObject *code = PyFrame_GetCode(frame);
  Py_DECREF(code);
  return code;
}

static PyFrameObject *caller_of(PyFrameObject *frame) {
  PyFrameObject *caller = PyFrame_GetBack(frame);
  Py_XDECREF(caller);
  return caller;
}

// A library's own tests count as its users.
static bool is_in_library(PyFrameObject *frame) {
  PyObject *file = code_of(frame)->co_filename, *paths = library_paths;
  for (Py_ssize_t i = 0; paths && i < PyTuple_GET_SIZE(paths); i++) {
    PyObject *path = PyTuple_GET_ITEM(paths, i);
    if (PyUnicode_Tailmatch(file, path, 0, PY_SSIZE_T_MAX, -1) > 0)
      return PyUnicode_Find(file, tests_folder, PyUnicode_GET_LENGTH(path) - 1, PY_SSIZE_T_MAX, 1) <
             0;
  }
  return false;
}

static ol_py_line line_of(PyFrameObject *frame) {
  const PyCodeObject *code = code_of(frame);
  PyObject *function = PyDict_SetDefault(names, code->co_qualname, code->co_qualname);
  PyObject *file = function ? PyDict_SetDefault(names, code->co_filename, code->co_filename) : NULL;
  return file ? (ol_py_line){file, function, PyFrame_GetLineNumber(frame)} : (ol_py_line){0};
}

ol_py_line ol_py_find_user_line(void) {
  if (!ol_py_is_attached()) return (ol_py_line){0};
  const saved_state saved = begin_walk();
  PyFrameObject *innermost = PyEval_GetFrame(), *frame = innermost;
  while (frame && is_in_library(frame)) frame = caller_of(frame);
  const ol_py_line line = innermost ? line_of(frame ? frame : innermost) : (ol_py_line){0};
  end_walk(&saved);
  return line;
}

int ol_py_import_depth(void) {
  if (!ol_py_is_attached()) return 0;
  const saved_state saved = begin_walk();
  int depth = 0;
  for (PyFrameObject *frame = PyEval_GetFrame(); frame; frame = caller_of(frame)) {
    PyObject *file = code_of(frame)->co_filename;
    depth += PyUnicode_GET_LENGTH(file) == PyUnicode_GET_LENGTH(import_system) &&
             PyUnicode_Compare(file, import_system) == 0;
  }
  end_walk(&saved);
  return depth;
}

static const char *text_of(PyObject *name) {
  if (!name) return NULL;
  if (PyUnicode_IS_ASCII(name)) return PyUnicode_DATA(name);
  // A file name may hold surrogates, which PyUnicode_AsUTF8 refuses.
  const saved_state saved = begin_walk();
  PyObject *encoded = PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace");
  PyObject *kept = encoded ? PyDict_SetDefault(encoded_names, encoded, encoded) : NULL;
  Py_XDECREF(encoded);
  end_walk(&saved);
  return kept ? PyBytes_AS_STRING(kept) : NULL;
}

static ol_caller find_caller(void) {
  const ol_py_line line = ol_py_find_user_line();
  return (ol_caller){text_of(line.file), text_of(line.function), line.number};
}

static PyObject *set_library_paths(PyObject *Py_UNUSED(module), PyObject *args) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++)
    if (!PyUnicode_Check(PyTuple_GET_ITEM(args, i)))
      return PyErr_Format(PyExc_TypeError, "a library's path must be a str");
  library_paths = Py_NewRef(args);
  Py_RETURN_NONE;
}

static int setup(PyObject *Py_UNUSED(module)) {
  names = PyDict_New();
  encoded_names = PyDict_New();
  tests_folder = PyUnicode_FromString("/tests/");
  import_system = PyUnicode_FromString("<frozen importlib._bootstrap>");
  if (!names || !encoded_names || !tests_folder || !import_system) return -1;
  ol_hooks.find_caller = find_caller;
  return 0;
}

static PyMethodDef functions[] = {
    {"set_library_paths", set_library_paths, METH_VARARGS,
     "set_library_paths($module, /, *paths)\n--\n\n"
     "Attribute the events in files under these paths to their callers."},
    {0}};

const ol_py_part ol_py_source_lines_part = {.inner_functions = functions, .setup = setup};
