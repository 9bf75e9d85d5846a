// What a value's type is and offers. This is the one place that tells other libraries' types apart.
// It looks only at types, runs no Python code, imports nothing and never fails.
#pragma once

#include "pybind/support/cpython_compat.h"
#include "pybind/support/names.h"

#include "imperative/dlpack/types.h"

#define OL_PY_EXCHANGE_CAPSULE "dlpack_exchange_api"

// The types that need more than their protocols.
typedef enum ol_py_peer {
  OL_PY_UNKNOWN,
  OL_PY_PLAIN_BUFFER, // owns its memory, which a buffer export pins
  OL_PY_DEQUE,
  OL_PY_MASKED_ELEMENT,
  OL_PY_TORCH_TENSOR,
  OL_PY_TORCH_STORAGE,
  OL_PY_PADDLE_TENSOR,
  OL_PY_PANDAS, // a frame or a column
  OL_PY_PANDAS_NA,
  OL_PY_PYARROW_TABLE,
  OL_PY_PYARROW_RESIZABLE_BUFFER,
  OL_PY_POLARS_FRAME,
  OL_PY_POLARS_SERIES,
  OL_PY_DATASETS, // a data set, a table or a column of Hugging Face
} ol_py_peer;

enum {
  OL_PY_HAS_DLPACK = 1 << 0,
  OL_PY_HAS_CUDA_INTERFACE = 1 << 1,
  OL_PY_HAS_ARRAY_PROTOCOL = 1 << 2, // one of NumPy's three
  // Neither is set for an n-dimensional array, whose Arrow form has another shape.
  OL_PY_HAS_ARROW_ARRAY = 1 << 3,
  OL_PY_HAS_ARROW_STREAM = 1 << 4,
  OL_PY_IS_ARROW = OL_PY_HAS_ARROW_ARRAY | OL_PY_HAS_ARROW_STREAM,
  OL_PY_HAS_MASK = 1 << 5,
  OL_PY_HAS_UNIT = 1 << 6,
  OL_PY_IS_SPARSE = 1 << 7,
  OL_PY_IS_RATIO = 1 << 8,        // as a Decimal and a Fraction are
  OL_PY_DECLINES_UFUNCS = 1 << 9, // NumPy's way to ask for the reflected operator
  OL_PY_HAS_TORCH_HOOK = 1 << 10, // torch's functions let the type answer for them
  OL_PY_MAY_HAVE_MORE = 1 << 11,  // its instances may have attributes that it lacks
  OL_PY_IS_TABLE = 1 << 12,       // iterating over it gives columns or their names, not rows
  OL_PY_IS_STORED = 1 << 13,      // an array in chunks that are read on demand, as in HDF5 and Zarr
};

typedef struct ol_py_type {
  uint8_t peer;
  uint8_t table; // one more than the index of its DLPack exchange table, or 0
  uint16_t traits;
} ol_py_type;

// Each entry has a type's version and then what it is.
extern _Atomic uint64_t ol_py_known_types[256];
extern const DLPackExchangeAPI *ol_py_exchange_tables[];

ol_py_type ol_py_inspect_type(PyTypeObject *type);

static inline ol_py_type ol_py_type_of(PyObject *value) {
  const uint32_t version = ol_py_type_version(Py_TYPE(value));
  const uint64_t entry =
      ol_load_acquire(&ol_py_known_types[version % OL_COUNT_OF(ol_py_known_types)]);
  if (OL_UNLIKELY(!version || entry >> 32 != version)) return ol_py_inspect_type(Py_TYPE(value));
  return (ol_py_type){(uint8_t)(entry >> 24), (uint8_t)(entry >> 16), (uint16_t)entry};
}

static inline bool ol_py_is(PyObject *value, ol_py_peer peer) {
  return ol_py_type_of(value).peer == peer;
}

static inline bool ol_py_has(PyObject *value, unsigned traits) {
  return ol_py_type_of(value).traits & traits;
}

// NULL if the type has none, or if a subclass exports in a way of its own.
static inline const DLPackExchangeAPI *ol_py_exchange_table(ol_py_type type) {
  return ol_py_exchange_tables[type.table];
}

// Whether the type or an ancestor defines `name`.
bool ol_py_type_defines(PyTypeObject *type, PyObject *name);

// Unlike the calls above, this may run Python code, and fail. Returns 1 if the value has `trait`,
// or if it has the attribute `name` as an instance or a proxy.
static inline int ol_py_offers(PyObject *value, unsigned trait, PyObject *name) {
  const unsigned traits = ol_py_type_of(value).traits;
  return traits & trait ? 1 : traits & OL_PY_MAY_HAVE_MORE ? ol_py_has_attribute(value, name) : 0;
}
