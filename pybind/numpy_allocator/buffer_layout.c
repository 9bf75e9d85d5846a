#include "pybind/numpy_allocator/buffer_layout.h"

#include "pybind/support/dtypes.h"

// The dtype of a code of the struct module, at its native size; or OL_DTYPE_ANY.
static ol_dtype parse_code(const char *code) {
  static const char codes[] = "B?bhHiIlLqQefdnN";
  static const uint8_t numbers[] = {NPY_UBYTE,  NPY_BOOL,     NPY_BYTE,      NPY_SHORT,
                                    NPY_USHORT, NPY_INT,      NPY_UINT,      NPY_LONG,
                                    NPY_ULONG,  NPY_LONGLONG, NPY_ULONGLONG, NPY_HALF,
                                    NPY_FLOAT,  NPY_DOUBLE,   NPY_INTP,      NPY_UINTP};
  for (size_t i = 0; i < sizeof numbers; i++)
    if (code[0] == codes[i] && !code[1]) return ol_py_builtin_dtypes[numbers[i]];
  if (strcmp(code, "Zf") == 0) return OL_COMPLEX64;
  return strcmp(code, "Zd") == 0 ? OL_COMPLEX128 : OL_DTYPE_ANY;
}

bool ol_py_buffer_elements(const Py_buffer *view, int64_t *strides, ol_strided *elements) {
  const char *format = view->format ? view->format : "B";
  const char order = format[0];
  const bool is_big = order == '>' || order == '!', is_little = order == '<';
  const ol_dtype dtype = parse_code(format + (is_big || is_little || order == '=' || order == '@'));
  if (dtype == OL_DTYPE_ANY || ol_dtypes[dtype].size != view->itemsize || view->suboffsets ||
      (unsigned)view->ndim > OL_MAX_RANK || (view->ndim && !view->shape))
    return false;
  const int64_t *shape = (const int64_t *)view->shape;
  if (!view->strides) ol_c_strides(view->itemsize, view->ndim, shape, strides);
  *elements =
      (ol_strided){view->buf,  dtype, view->itemsize > 1 && (PY_BIG_ENDIAN ? is_little : is_big),
                   view->ndim, shape, view->strides ? (const int64_t *)view->strides : strides};
  return true;
}
