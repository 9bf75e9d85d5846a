#include "pybind/peers/types.h"

#include "pybind/support/locks.h"

enum { MAX_TABLES = 16, MAX_OLDER_TABLES = 16 };

_Atomic uint64_t ol_py_known_types[256];
const DLPackExchangeAPI *ol_py_exchange_tables[1 + MAX_TABLES];

// Each is a public name of a class, or of an instance. A library that isn't imported has no values.
static struct peer_class {
  const char *module, *name;
  ol_py_peer peer;
  PyObject *module_object, *name_object;
} classes[] = {
    {"builtins", "bytes", OL_PY_PLAIN_BUFFER},
    {"builtins", "bytearray", OL_PY_PLAIN_BUFFER},
    {"array", "array", OL_PY_PLAIN_BUFFER},
    {"mmap", "mmap", OL_PY_PLAIN_BUFFER},
    {"collections", "deque", OL_PY_DEQUE},
    {"numpy.ma", "masked", OL_PY_MASKED_ELEMENT},
    {"torch", "Tensor", OL_PY_TORCH_TENSOR},
    {"torch", "UntypedStorage", OL_PY_TORCH_STORAGE},
    {"paddle", "Tensor", OL_PY_PADDLE_TENSOR},
    {"pandas", "DataFrame", OL_PY_PANDAS},
    {"pandas", "Series", OL_PY_PANDAS},
    {"pandas", "Index", OL_PY_PANDAS},
    {"pandas.api.extensions", "ExtensionArray", OL_PY_PANDAS},
    {"pandas", "NA", OL_PY_PANDAS_NA},
    {"pyarrow", "Table", OL_PY_PYARROW_TABLE},
    {"pyarrow", "ResizableBuffer", OL_PY_PYARROW_RESIZABLE_BUFFER},
    {"polars", "DataFrame", OL_PY_POLARS_FRAME},
    {"polars", "Series", OL_PY_POLARS_SERIES},
    {"datasets", "Dataset", OL_PY_DATASETS},
    {"datasets", "Column", OL_PY_DATASETS},
    {"datasets.table", "Table", OL_PY_DATASETS},
};

// The dicts here have strings for keys, so a look-up can't fail.
static PyObject *find_item(PyObject *dict, PyObject *key) {
  return dict ? PyDict_GetItem(dict, key) : NULL;
}

static ol_py_peer find_peer(PyTypeObject *type) {
  for (const struct peer_class *each = classes; each < classes + OL_COUNT_OF(classes); each++) {
    PyObject *module = find_item(PyImport_GetModuleDict(), each->module_object);
    PyObject *named = find_item(module && PyModule_Check(module) ? PyModule_GetDict(module) : NULL,
                                each->name_object);
    if (!named) continue;
    PyTypeObject *base = PyType_Check(named) ? (PyTypeObject *)named : Py_TYPE(named);
    // A subclass of a buffer may take its memory from anywhere.
    if (each->peer == OL_PY_PLAIN_BUFFER ? type == base : PyType_IsSubtype(type, base))
      return each->peer;
  }
  return OL_PY_UNKNOWN;
}

typedef struct member {
  PyObject *value;  // borrowed from its class; NULL if there is none
  Py_ssize_t depth; // of that class in the MRO
} member;

static member find_member(PyTypeObject *type, PyObject *name) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); i++) {
    PyTypeObject *ancestor = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *members = PyType_GetDict(ancestor);
#else
    PyObject *members = Py_XNewRef(ancestor->tp_dict);
#endif
    PyObject *value = find_item(members, name);
    Py_XDECREF(members);
    if (value) return (member){value, i};
  }
  return (member){NULL, PY_SSIZE_T_MAX};
}

bool ol_py_type_defines(PyTypeObject *type, PyObject *name) {
  return find_member(type, name).value != NULL;
}

#define DEFINES(name) ol_py_type_defines(type, ol_py_names.name)

// torch.nn.Parameter only switches the hook off, by naming a built-in function.
static bool has_torch_hook(PyTypeObject *type, ol_py_peer peer) {
  const member hook = find_member(type, ol_py_names.__torch_function__);
  if (peer != OL_PY_TORCH_TENSOR) return hook.value != NULL;
  PyTypeObject *base = type->tp_base;
  const bool is_subclass = base && find_peer(base) == OL_PY_TORCH_TENSOR;
  return is_subclass && hook.value && !PyCFunction_Check(hook.value);
}

static unsigned find_traits(PyTypeObject *type, ol_py_peer peer) {
  const bool is_array =
      DEFINES(__array__) || DEFINES(__array_interface__) || DEFINES(__array_struct__);
  // Arrow's own containers speak NumPy's protocols too, but they also know of schemas or nulls.
  const bool is_arrow = !is_array || DEFINES(schema) || DEFINES(null_count);
  const bool speaks_arrow = is_arrow && (DEFINES(__arrow_c_array__) || DEFINES(__arrow_c_stream__));
  return OL_PY_HAS_DLPACK * DEFINES(__dlpack__) |
         OL_PY_IS_TABLE * ((speaks_arrow || peer == OL_PY_PANDAS) && DEFINES(columns)) |
         OL_PY_IS_STORED * (is_array && DEFINES(chunks) && DEFINES(dtype) && DEFINES(__getitem__)) |
         OL_PY_HAS_CUDA_INTERFACE * DEFINES(__cuda_array_interface__) |
         OL_PY_HAS_ARRAY_PROTOCOL * is_array |
         OL_PY_HAS_ARROW_ARRAY * (is_arrow && DEFINES(__arrow_c_array__)) |
         OL_PY_HAS_ARROW_STREAM * (is_arrow && DEFINES(__arrow_c_stream__)) |
         OL_PY_HAS_MASK * (DEFINES(mask) && DEFINES(filled)) |
         OL_PY_HAS_UNIT * (DEFINES(unit) || DEFINES(units)) | OL_PY_IS_SPARSE * DEFINES(toarray) |
         OL_PY_IS_RATIO * DEFINES(as_integer_ratio) |
         OL_PY_DECLINES_UFUNCS * (find_member(type, ol_py_names.__array_ufunc__).value == Py_None) |
         OL_PY_HAS_TORCH_HOOK * has_torch_hook(type, peer) |
         OL_PY_MAY_HAVE_MORE *
             (type->tp_dictoffset || type->tp_getattro != PyObject_GenericGetAttr);
}

// An inherited table ignores a subclass's changes to how it is exported.
static const DLPackExchangeAPI *find_table(PyTypeObject *type, unsigned traits) {
  const member table = find_member(type, ol_py_names.__dlpack_c_exchange_api__);
  if (!table.value || (traits & OL_PY_HAS_TORCH_HOOK) ||
      !PyCapsule_IsValid(table.value, OL_PY_EXCHANGE_CAPSULE) ||
      find_member(type, ol_py_names.__dlpack__).depth < table.depth)
    return NULL;
  const DLPackExchangeAPIHeader *header = PyCapsule_GetPointer(table.value, OL_PY_EXCHANGE_CAPSULE);
  for (int age = 0; header && age < MAX_OLDER_TABLES; age++, header = header->prev_api) {
    if (header->version.major != OL_DLPACK_MAJOR) continue;
    const DLPackExchangeAPI *found = (const DLPackExchangeAPI *)header;
    return found->managed_tensor_from_py_object_no_sync ? found : NULL;
  }
  return NULL;
}

// DLPack has a table live for ever. Beyond the last entry, `__dlpack__` serves.
static uint8_t number_table(const DLPackExchangeAPI *table) {
  uint8_t at = 1;
  if (!table) return 0;
  ol_py_lock(OL_PY_EXCHANGE_TABLES);
  while (at <= MAX_TABLES && ol_py_exchange_tables[at] && ol_py_exchange_tables[at] != table) at++;
  if (at <= MAX_TABLES && !ol_py_exchange_tables[at]) ol_py_exchange_tables[at] = table;
  ol_py_unlock(OL_PY_EXCHANGE_TABLES);
  return at <= MAX_TABLES ? at : 0;
}

ol_py_type ol_py_inspect_type(PyTypeObject *type) {
  ol_py_assign_type_version(type, ol_py_names.__array__);
  const uint64_t version = ol_py_type_version(type);
  const ol_py_peer peer = find_peer(type);
  const unsigned traits = find_traits(type, peer), table = number_table(find_table(type, traits));
  ol_store_release(&ol_py_known_types[version % OL_COUNT_OF(ol_py_known_types)],
                   version << 32 | (unsigned)peer << 24 | table << 16 | traits);
  return (ol_py_type){(uint8_t)peer, (uint8_t)table, (uint16_t)traits};
}

static int setup(PyObject *Py_UNUSED(module)) {
  for (struct peer_class *each = classes; each < classes + OL_COUNT_OF(classes); each++) {
    each->module_object = PyUnicode_InternFromString(each->module);
    each->name_object = each->module_object ? PyUnicode_InternFromString(each->name) : NULL;
    if (!each->name_object) return -1;
  }
  return 0;
}

const ol_py_part ol_py_types_part = {.setup = setup};
