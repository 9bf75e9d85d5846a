// DLPack's structs, dtypes and devices in onloan's terms.
#pragma once

#include "imperative/tensor/tensor.h"

#include <dlpack/dlpack.h>
#include <onloan/dlpack.h>

// The version that onloan implements, whichever later header it was built with.
enum { OL_DLPACK_MAJOR = 1, OL_DLPACK_MINOR = 3 };

// Either struct: one member is NULL.
typedef struct ol_dlpack {
  DLManagedTensorVersioned *versioned;
  DLManagedTensor *legacy;
} ol_dlpack;

static inline void ol_dlpack_delete(ol_dlpack managed) {
  if (managed.versioned && managed.versioned->deleter)
    managed.versioned->deleter(managed.versioned);
  if (managed.legacy && managed.legacy->deleter) managed.legacy->deleter(managed.legacy);
}

// Whether any field but the deleter may be read.
static inline bool ol_dlpack_is_readable(ol_dlpack managed) {
  return managed.legacy ||
         (managed.versioned && managed.versioned->version.major == OL_DLPACK_MAJOR);
}

static const uint8_t ol_dlpack_codes[] = {
    [OL_BOOL] = kDLBool,
    [OL_INT8] = kDLInt,
    [OL_INT16] = kDLInt,
    [OL_INT32] = kDLInt,
    [OL_INT64] = kDLInt,
    [OL_UINT8] = kDLUInt,
    [OL_UINT16] = kDLUInt,
    [OL_UINT32] = kDLUInt,
    [OL_UINT64] = kDLUInt,
    [OL_FLOAT16] = kDLFloat,
    [OL_FLOAT32] = kDLFloat,
    [OL_FLOAT64] = kDLFloat,
    [OL_COMPLEX64] = kDLComplex,
    [OL_COMPLEX128] = kDLComplex,
    [OL_BFLOAT16] = kDLBfloat,
    [OL_FLOAT8_E3M4] = kDLFloat8_e3m4,
    [OL_FLOAT8_E4M3] = kDLFloat8_e4m3,
    [OL_FLOAT8_E4M3B11FNUZ] = kDLFloat8_e4m3b11fnuz,
    [OL_FLOAT8_E4M3FN] = kDLFloat8_e4m3fn,
    [OL_FLOAT8_E4M3FNUZ] = kDLFloat8_e4m3fnuz,
    [OL_FLOAT8_E5M2] = kDLFloat8_e5m2,
    [OL_FLOAT8_E5M2FNUZ] = kDLFloat8_e5m2fnuz,
    [OL_FLOAT8_E8M0FNU] = kDLFloat8_e8m0fnu,
};
_Static_assert(OL_COUNT_OF(ol_dlpack_codes) == OL_DTYPE_COUNT, "every dtype needs its DLPack code");

static inline DLDataType ol_dtype_to_dlpack(ol_dtype dtype) {
  return (DLDataType){ol_dlpack_codes[dtype], (uint8_t)(ol_dtypes[dtype].size * 8), 1};
}

// Fails with OL_ERROR_TYPE.
OL_CHECKED ol_status ol_dtype_from_dlpack(DLDataType type, ol_dtype *dtype);

static inline DLDevice ol_place_to_dlpack(ol_place place) {
  if (OL_LIKELY(!ol_place_has_device(place))) return (DLDevice){kDLCPU, 0};
  return (DLDevice){(DLDeviceType)ol_device_of(place)->dlpack_type, place.device};
}

// Fails with OL_ERROR_BUFFER, naming the device, unless onloan can use its memory here.
OL_CHECKED ol_status ol_place_from_dlpack(int32_t device_type, int32_t device_id, ol_place *place);
