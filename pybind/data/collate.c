// collate's walk over the samples. What is decided once for a whole batch, such as how an unusual
// container is rebuilt, is left to onloan.data._structure.
#include "pybind/convert/items.h"
#include "pybind/convert/numbers.h"
#include "pybind/data/field.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/arguments.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include <math.h>

enum { MAX_DEPTH = 32 };

// How a container's children are reached. The numbers are those of _structure.Kind.
typedef enum kind { LEAF, TEXT, AS_LIST, FOR_TORCH, BY_POSITION, BY_KEY, BY_ATTRIBUTE } kind;

typedef struct walk {
  ol_place place;
  bool place_is_given; // otherwise samples on a device stay there
  PyObject *output;    // a function for each Variable, or None
  bool gives_torch;
  PyObject *structure; // the module
  int depth;
  bool is_inherited; // the present field is that of a whole container
  bool is_blamed;    // the pending exception names its place already
  PyObject *path[MAX_DEPTH];
} walk;

// Puts the path, and the sample unless that is negative, into the pending exception.
static OL_COLD PyObject *blame(walk *self, Py_ssize_t sample) {
  if (self->is_blamed) return NULL;
  self->is_blamed = true;
  PyObject *path = PyTuple_New(self->depth);
  for (int i = 0; path && i < self->depth; i++) PyTuple_SET_ITEM(path, i, Py_NewRef(self->path[i]));
  if (path) ol_py_locate_error("in_field", "(On)", path, sample);
  Py_XDECREF(path);
  return NULL;
}

// The sample that shows what all are: the first that isn't missing, if there is one. pandas gives
// NaN for missing text.
static PyObject *find_model(PyObject *samples) {
  PyObject *model = Py_None;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(samples); i++) {
    PyObject *sample = PyTuple_GET_ITEM(samples, i);
    if (ol_py_is_missing(sample)) continue;
    model = sample;
    if (!PyFloat_Check(sample) || !isnan(PyFloat_AS_DOUBLE(sample))) break;
  }
  return model;
}

// Returns the kind, or -1. Sets `keys` to a new tuple for a container.
static int classify(const walk *self, PyObject *first, PyObject *fields, PyObject **keys) {
  if (fields == (PyObject *)&PyList_Type) return AS_LIST;
  if (PyArray_CheckExact(first) || PyLong_Check(first) || PyFloat_Check(first) ||
      ol_py_is_variable(first))
    return LEAF;
  if (PyUnicode_Check(first) || PyBytes_Check(first))
    return fields == Py_None || self->is_inherited ? TEXT : LEAF;
  if (fields == Py_None && first == Py_None) {
    PyErr_SetString(PyExc_TypeError, "every sample is None, which could be missing text or missing "
                                     "numbers; in `fields`, give it `list` or a Field");
    return -1;
  }
  if (PyList_CheckExact(first) && fields != Py_None && ol_py_is_field(fields) &&
      PyList_GET_SIZE(first) && ol_py_is_number(PyList_GET_ITEM(first, 0)))
    return LEAF;
  if (fields == Py_None && self->gives_torch && ol_py_has(first, OL_PY_HAS_TORCH_HOOK))
    return FOR_TORCH;
  if (ol_py_is(first, OL_PY_TORCH_TENSOR)) return LEAF;
  if (PyDict_CheckExact(first)) {
    *keys = PySequence_Tuple(first);
    return *keys ? BY_KEY : -1;
  }
  int found = -1;
  PyObject *answer = PyObject_CallMethod(self->structure, "classify", "OO", first, fields);
  if (answer && PyArg_ParseTuple(answer, "iO!", &found, &PyTuple_Type, keys)) Py_INCREF(*keys);
  Py_XDECREF(answer);
  return found;
}

static inline void set_child(PyObject *columns, Py_ssize_t key, Py_ssize_t sample,
                             PyObject *child) {
  Py_XSETREF(PyTuple_GET_ITEM(PyTuple_GET_ITEM(columns, key), sample), child);
}

// The usual sample: a dict with the very same keys in the same order, a list or a tuple.
static inline bool split_quickly(PyObject *sample, kind by, PyObject *keys, PyObject *columns,
                                 Py_ssize_t index) {
  const Py_ssize_t count = PyTuple_GET_SIZE(keys);
  Py_ssize_t done = 0;
  Py_BEGIN_CRITICAL_SECTION(sample);
  if (by == BY_KEY && PyDict_CheckExact(sample) && PyDict_GET_SIZE(sample) == count) {
    PyObject *key = NULL, *child = NULL;
    for (Py_ssize_t at = 0; done < count && PyDict_Next(sample, &at, &key, &child) &&
                            key == PyTuple_GET_ITEM(keys, done);
         done++)
      set_child(columns, done, index, Py_NewRef(child));
  } else if (by == BY_POSITION && (PyTuple_Check(sample) || PyList_CheckExact(sample)) &&
             Py_SIZE(sample) == count) {
    for (; done < count; done++)
      set_child(columns, done, index, Py_NewRef(PySequence_Fast_GET_ITEM(sample, done)));
  }
  Py_END_CRITICAL_SECTION();
  return done == count && count > 0;
}

static bool split_by_lookup(PyObject *sample, PyObject *first, kind by, PyObject *keys,
                            PyObject *columns, Py_ssize_t index) {
  const Py_ssize_t count = PyTuple_GET_SIZE(keys);
  if (Py_TYPE(sample) != Py_TYPE(first) || ol_py_has(sample, OL_PY_HAS_TORCH_HOOK) ||
      (by != BY_ATTRIBUTE && PyObject_Size(sample) != count))
    return false;
  for (Py_ssize_t at = 0; at < count; at++) {
    // Looking up an absent key may add it, as in a defaultdict.
    if (by == BY_KEY && PySequence_Contains(sample, PyTuple_GET_ITEM(keys, at)) <= 0) return false;
    PyObject *child = (by == BY_ATTRIBUTE ? PyObject_GetAttr
                                          : PyObject_GetItem)(sample, PyTuple_GET_ITEM(keys, at));
    if (!child) return false;
    set_child(columns, at, index, child);
  }
  return true;
}

// For a sample that differs from the first. _structure says how, or finds its children after all.
static OL_COLD bool split_slowly(const walk *self, PyObject *sample, kind by, PyObject *keys,
                                 PyObject *columns, Py_ssize_t index) {
  if (PyErr_Occurred()) return false;
  PyObject *children = PyObject_CallMethod(self->structure, "children", "OiO", sample, by, keys);
  for (Py_ssize_t at = 0; children && at < PyTuple_GET_SIZE(keys); at++)
    set_child(columns, at, index, Py_NewRef(PyTuple_GET_ITEM(children, at)));
  Py_XDECREF(children);
  return children;
}

// A tuple with, for each key, the tuple of the samples' children.
static PyObject *split(walk *self, PyObject *samples, PyObject *first, kind by, PyObject *keys) {
  const Py_ssize_t count = PyTuple_GET_SIZE(samples);
  PyObject *columns = PyTuple_New(PyTuple_GET_SIZE(keys));
  for (Py_ssize_t at = 0; columns && at < PyTuple_GET_SIZE(keys); at++) {
    PyTuple_SET_ITEM(columns, at, PyTuple_New(count));
    if (!PyTuple_GET_ITEM(columns, at)) Py_CLEAR(columns);
  }
  for (Py_ssize_t i = 0; columns && i < count; i++) {
    PyObject *sample = PyTuple_GET_ITEM(samples, i);
    if (split_quickly(sample, by, keys, columns, i) ||
        split_by_lookup(sample, first, by, keys, columns, i) ||
        split_slowly(self, sample, by, keys, columns, i))
      continue;
    blame(self, i);
    Py_CLEAR(columns);
  }
  return columns;
}

// The name under which the field's mask or offsets go, borrowed from it; or NULL.
static PyObject *companion_of(PyObject *description) {
  const ol_py_field *field = ol_py_is_field(description) ? ol_py_parse_field(description) : NULL;
  PyObject *name = field ? field->companion : NULL;
  if (field) ol_py_release_field(field);
  return name;
}

// The usual fields: a dict of the sample's keys. Returns NULL with no exception for any others.
static PyObject *split_fields_quickly(PyObject *fields, PyObject *first, PyObject *keys) {
  if (!PyDict_CheckExact(fields) || !PyDict_CheckExact(first)) return NULL;
  PyObject *parts = PyTuple_New(PyTuple_GET_SIZE(keys));
  Py_ssize_t found = 0, companions = 0;
  for (Py_ssize_t at = 0; parts && at < PyTuple_GET_SIZE(keys); at++) {
    PyObject *part = PyDict_GetItemWithError(fields, PyTuple_GET_ITEM(keys, at));
    PyTuple_SET_ITEM(parts, at, Py_NewRef(part ? part : Py_None));
    found += part != NULL;
    PyObject *name = part ? companion_of(part) : NULL;
    if (PyErr_Occurred() || (name && (companions++ || PyDict_Contains(first, name))))
      Py_CLEAR(parts);
  }
  if (found != PyDict_GET_SIZE(fields)) Py_CLEAR(parts);
  return parts;
}

static PyObject *rebuild(const walk *self, PyObject *first, PyObject *keys, PyObject *children,
                         PyObject *fields) {
  if (PyList_CheckExact(first) || PyTuple_CheckExact(first)) return Py_NewRef(children);
  if (!PyDict_CheckExact(first))
    return PyObject_CallMethod(self->structure, "rebuild", "OOOO", first, keys, children,
                               fields ? fields : Py_None);
  PyObject *dict = PyDict_New();
  for (Py_ssize_t at = 0; dict && at < PyTuple_GET_SIZE(keys); at++) {
    PyObject *child = PyList_GET_ITEM(children, at);
    PyObject *name =
        fields && PyTuple_CheckExact(child) ? companion_of(PyTuple_GET_ITEM(fields, at)) : NULL;
    if (PyDict_SetItem(dict, PyTuple_GET_ITEM(keys, at),
                       name ? PyTuple_GET_ITEM(child, 0) : child) < 0 ||
        (name && PyDict_SetItem(dict, name, PyTuple_GET_ITEM(child, 1)) < 0))
      Py_CLEAR(dict);
  }
  return dict;
}

static PyObject *collate_node(walk *self, PyObject *samples, PyObject *fields, kind parent);

static PyObject *collate_children(walk *self, PyObject *samples, PyObject *first, PyObject *fields,
                                  kind by, PyObject *keys) {
  if (self->depth == MAX_DEPTH) {
    self->depth = 3; // enough of the path to show where it begins
    PyErr_Format(PyExc_ValueError, "it holds itself, or is more than %d levels deep", MAX_DEPTH);
    return blame(self, 0);
  }
  PyObject *parts = NULL, *result = NULL;
  if (fields != Py_None) parts = split_fields_quickly(fields, first, keys);
  if (fields != Py_None && !parts && !PyErr_Occurred())
    parts = PyObject_CallMethod(self->structure, "split_fields", "OOiO", fields, first, by, keys);
  if (fields != Py_None && !parts) return NULL;
  PyObject *columns = split(self, samples, first, by, keys);
  PyObject *children = columns ? PyList_New(0) : NULL;
  for (Py_ssize_t at = 0; children && at < PyTuple_GET_SIZE(keys); at++) {
    self->path[self->depth++] = PyTuple_GET_ITEM(keys, at);
    self->is_inherited = parts && PyTuple_GET_ITEM(parts, at) == fields;
    PyObject *child = collate_node(self, PyTuple_GET_ITEM(columns, at),
                                   parts ? PyTuple_GET_ITEM(parts, at) : Py_None, by);
    self->depth--;
    if (!child || PyList_Append(children, child) < 0) Py_CLEAR(children);
    Py_XDECREF(child);
  }
  if (children) result = rebuild(self, first, keys, children, parts);
  Py_XDECREF(children);
  Py_XDECREF(columns);
  Py_XDECREF(parts);
  return result;
}

// A join can keep a gradient and read a device, and can do nothing else that a Field asks.
static ol_status make_batch(const walk *self, ol_py_items *items, const ol_py_field *field,
                            ol_tensor **values, ol_tensor **companion) {
  const Py_ssize_t traced = ol_py_find_traced_item(items);
  if (traced >= 0 && !(field->is_plain && self->output == Py_None))
    return ol_fail(OL_ERROR_TYPE, "sample %zd would lose its gradient; pass its detach()", traced);
  if (!field->is_plain || (traced < 0 && ol_find_device_source(&items->sources) < 0))
    return ol_batch_make(&items->sources, &field->spec, &items->rules, self->place, values,
                         companion);
  OL_TRY(ol_py_join_items(items, true, 0, self->place, self->place_is_given, values));
  ol_count_copy_of(*values, NULL);
  return OL_OK;
}

// Lists inside a sample may be ragged. Gives None if the samples have no such lists.
static PyObject *collate_nested(const walk *self, PyObject *samples, PyObject *description) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(samples); i++)
    if (ol_py_is_list_or_tuple(PyTuple_GET_ITEM(samples, i)))
      return ol_py_call("onloan.data._rows", "collate_nested", "(OONO)", samples, description,
                        ol_py_place_object(self->place), self->output);
  Py_RETURN_NONE;
}

static PyObject *collate_leaves(walk *self, PyObject *samples, PyObject *description) {
  const ol_py_field *field = ol_py_parse_field(description);
  if (!field) return NULL;
  PyObject *leaf =
      field->pads_inner_axes ? collate_nested(self, samples, description) : Py_NewRef(Py_None);
  ol_py_items items;
  items.culprit = -1;
  if (leaf == Py_None) {
    ol_tensor *values = NULL, *companion = NULL;
    ol_py_conversion conversion = ol_py_conversion_to(field->spec.target);
    conversion.copy = OL_COPY_ALWAYS;
    const unsigned use = OL_PY_ONE_SHAPE * !field->spec.target.pads |
                         OL_PY_TO_NEW_HOST_MEMORY * ol_place_is_host(self->place);
    if (ol_py_read_items(&conversion, samples, use, &items) == 0)
      ol_py_finish_items(&items, make_batch(self, &items, field, &values, &companion));
    Py_SETREF(leaf, values ? ol_py_leaf_steal(values, companion, self->output) : NULL);
  }
  ol_py_release_field(field);
  return leaf ? leaf : blame(self, items.culprit);
}

static PyObject *collate_node(walk *self, PyObject *samples, PyObject *fields, kind parent) {
  PyObject *keys = NULL, *result = NULL, *model = find_model(samples);
  const int by = classify(self, model, fields, &keys);
  if (by == LEAF)
    result = collate_leaves(self, samples, fields);
  else if (by == TEXT || by == AS_LIST) // text, in the container that torch leaves it in
    result = by == TEXT && parent == BY_POSITION ? Py_NewRef(samples) : PySequence_List(samples);
  else if (by == FOR_TORCH)
    result = ol_py_call("onloan._peers.torch", "collate", "(O)", samples);
  else if (by >= BY_POSITION)
    result = collate_children(self, samples, model, fields, by, keys);
  Py_XDECREF(keys);
  return result ? result : blame(self, -1);
}

static PyObject *collate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs) {
  enum { SAMPLES, FIELDS, PLACE, OUTPUT, GIVES_TORCH, STRUCTURE, COUNT };
  if (nargs != COUNT || !PyTuple_Check(args[SAMPLES]))
    return PyErr_Format(PyExc_TypeError, "collate got the wrong arguments");
  PyObject *samples = args[SAMPLES], *fields = args[FIELDS];
  walk self = {ol_py_context().place, args[PLACE] != Py_None, args[OUTPUT],
               args[GIVES_TORCH] == Py_True, args[STRUCTURE]};
  if (ol_py_parse_place(args[PLACE], &self.place) < 0) return NULL;
  if (PyTuple_GET_SIZE(samples)) return collate_node(&self, samples, fields, BY_KEY);
  return PyErr_Format(PyExc_ValueError, "collate needs at least one sample, and the list is empty");
}

static PyMethodDef functions[] = {
    {"collate", OL_PY_FUNCTION(collate), METH_FASTCALL,
     "collate($module, samples, fields, place, output, gives_torch, structure, /)\n--\n\n"
     "The walk behind onloan.data.collate."},
    {0}};

const ol_py_part ol_py_collate_part = {.inner_functions = functions};
