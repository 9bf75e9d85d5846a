// Element types, always in the machine's byte order. All calls work from any thread.
#ifndef ONLOAN_DTYPE_H
#define ONLOAN_DTYPE_H

#include <onloan/status.h>
#include <stddef.h>

OL_EXTERN_C_BEGIN

// The one table of dtypes: X(enumerator, NumPy's name, kind, bytes, alignment).
// Rows are only ever appended, since the enumerators' values are part of the ABI.
#define OL_DTYPE_TABLE(X)                                                                          \
  X(OL_BOOL, "bool", OL_KIND_BOOL, 1, 1)                                                           \
  X(OL_INT8, "int8", OL_KIND_SIGNED, 1, 1)                                                         \
  X(OL_INT16, "int16", OL_KIND_SIGNED, 2, 2)                                                       \
  X(OL_INT32, "int32", OL_KIND_SIGNED, 4, 4)                                                       \
  X(OL_INT64, "int64", OL_KIND_SIGNED, 8, 8)                                                       \
  X(OL_UINT8, "uint8", OL_KIND_UNSIGNED, 1, 1)                                                     \
  X(OL_UINT16, "uint16", OL_KIND_UNSIGNED, 2, 2)                                                   \
  X(OL_UINT32, "uint32", OL_KIND_UNSIGNED, 4, 4)                                                   \
  X(OL_UINT64, "uint64", OL_KIND_UNSIGNED, 8, 8)                                                   \
  X(OL_FLOAT16, "float16", OL_KIND_FLOAT, 2, 2)                                                    \
  X(OL_FLOAT32, "float32", OL_KIND_FLOAT, 4, 4)                                                    \
  X(OL_FLOAT64, "float64", OL_KIND_FLOAT, 8, 8)                                                    \
  X(OL_COMPLEX64, "complex64", OL_KIND_COMPLEX, 8, 4)                                              \
  X(OL_COMPLEX128, "complex128", OL_KIND_COMPLEX, 16, 8)                                           \
  X(OL_BFLOAT16, "bfloat16", OL_KIND_FLOAT, 2, 2)                                                  \
  X(OL_FLOAT8_E3M4, "float8_e3m4", OL_KIND_FLOAT, 1, 1)                                            \
  X(OL_FLOAT8_E4M3, "float8_e4m3", OL_KIND_FLOAT, 1, 1)                                            \
  X(OL_FLOAT8_E4M3B11FNUZ, "float8_e4m3b11fnuz", OL_KIND_FLOAT, 1, 1)                              \
  X(OL_FLOAT8_E4M3FN, "float8_e4m3fn", OL_KIND_FLOAT, 1, 1)                                        \
  X(OL_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", OL_KIND_FLOAT, 1, 1)                                    \
  X(OL_FLOAT8_E5M2, "float8_e5m2", OL_KIND_FLOAT, 1, 1)                                            \
  X(OL_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", OL_KIND_FLOAT, 1, 1)                                    \
  X(OL_FLOAT8_E8M0FNU, "float8_e8m0fnu", OL_KIND_FLOAT, 1, 1)

typedef enum ol_dtype_kind {
  OL_KIND_BOOL,
  OL_KIND_SIGNED,
  OL_KIND_UNSIGNED,
  OL_KIND_FLOAT,
  OL_KIND_COMPLEX,
} ol_dtype_kind;

typedef enum ol_dtype {
  OL_DTYPE_ANY = -1, // where a call allows it: keep or infer the dtype
#define OL_ENUMERATOR(enumerator, name, kind, size, alignment) enumerator,
  OL_DTYPE_TABLE(OL_ENUMERATOR)
#undef OL_ENUMERATOR
      OL_DTYPE_COUNT
} ol_dtype;

typedef struct ol_dtype_info {
  const char *name;
  ol_dtype_kind kind;
  unsigned char size, alignment; // powers of two
} ol_dtype_info;

// Static, or NULL for a value that isn't a dtype.
const ol_dtype_info *ol_dtype_describe(ol_dtype dtype);

OL_EXTERN_C_END
#endif
