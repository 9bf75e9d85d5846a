// Feeds the import arbitrary DLPack structs. It must accept exactly those that a model in 128-bit
// arithmetic accepts, describe them as the model does, and call each deleter once.
#include "imperative/dlpack/import.h"

#include <onloan/copy.h>
#include <stdio.h>
#include <string.h>

__extension__ typedef __int128 wide;

#define REQUIRE(condition) require(condition, #condition)

static void require(bool holds, const char *condition) {
  if (holds) return;
  (void)fprintf(stderr, "%s is false; the last error is: %s\n", condition, ol_last_error());
  abort();
}

typedef struct input {
  const uint8_t *bytes;
  size_t left;
} input;

static uint64_t take(input *self, size_t count) {
  uint64_t value = 0;
  for (; count && self->left; count--, self->left--) value = value << 8 | *self->bytes++;
  return value;
}

// Mostly small, often next to a power of two, sometimes anything.
static int64_t take_number(input *self) {
  const uint64_t kind = take(self, 1);
  if (kind < 160) return (int64_t)(kind % 10) - 2;
  if (kind >= 240) return (int64_t)take(self, 8);
  const uint64_t near = (UINT64_C(1) << take(self, 1) % 64) + kind % 3 - 1;
  return (int64_t)(kind & 8 ? -near : near);
}

// Exactly as long as the rank says, so that AddressSanitizer sees any read past the end.
static int64_t *take_numbers(input *self, int32_t ndim) {
  if (take(self, 1) >= 224 || ndim <= 0 || ndim > OL_MAX_RANK) return NULL;
  int64_t *numbers = malloc(sizeof *numbers * (size_t)ndim);
  for (int axis = 0; numbers && axis < ndim; axis++) numbers[axis] = take_number(self);
  return numbers;
}

static _Alignas(64) char memory[4096];

static DLTensor take_tensor(input *self) {
  DLTensor tensor = {.data = memory + sizeof memory / 2, .device = {kDLCPU, 0}};
  const uint64_t odd = take(self, 1);
  if (odd & 1) tensor.data = (void *)(uintptr_t)take_number(self);
  if (odd & 2) tensor.byte_offset = (uint64_t)take_number(self);
  if (odd & 4)
    tensor.device = (DLDevice){(DLDeviceType)(4 + take(self, 1) % 28), (int32_t)take_number(self)};
  tensor.dtype = (DLDataType){(uint8_t)(take(self, 1) % 20), (uint8_t)(8 << take(self, 1) % 5), 1};
  if (odd & 8) tensor.dtype = (DLDataType){take(self, 1), take(self, 1), take_number(self)};
  tensor.ndim = (int32_t)take_number(self);
  tensor.shape = take_numbers(self, tensor.ndim);
  tensor.strides = take_numbers(self, tensor.ndim);
  return tensor;
}

static bool is_known(DLDataType type) {
  const bool integer = type.code == kDLInt || type.code == kDLUInt;
  const bool float8 = type.code >= kDLFloat8_e3m4 && type.code <= kDLFloat8_e8m0fnu;
  if (type.lanes != 1) return false;
  if (type.bits == 8) return integer || float8 || type.code == kDLBool;
  if (type.bits == 16) return integer || type.code == kDLFloat || type.code == kDLBfloat;
  if (type.bits == 32) return integer || type.code == kDLFloat;
  if (type.bits == 64) return integer || type.code == kDLFloat || type.code == kDLComplex;
  return type.bits == 128 && type.code == kDLComplex;
}

typedef struct model {
  wide count, first, low, high, strides[OL_MAX_RANK];
} model;

static bool model_shape(const DLTensor *tensor, model *out) {
  if (tensor->ndim < 0 || tensor->ndim > OL_MAX_RANK || (tensor->ndim && !tensor->shape))
    return false;
  wide bytes = tensor->dtype.bits / 8;
  out->count = 1;
  for (int axis = tensor->ndim; axis-- > 0;) {
    const wide length = tensor->shape[axis];
    out->strides[axis] =
        tensor->strides ? (wide)tensor->strides[axis] * (tensor->dtype.bits / 8) : bytes;
    out->count *= length;
    bytes *= length ? length : 1;
    if (length < 0 || bytes > INT64_MAX) return false;
  }
  return true;
}

static bool model_accepts(const DLTensor *tensor, model *out) {
  if (tensor->device.device_type != kDLCPU || !is_known(tensor->dtype) || !model_shape(tensor, out))
    return false;
  out->first = out->low = (wide)(uintptr_t)tensor->data + tensor->byte_offset;
  out->high = out->first + (out->count ? tensor->dtype.bits / 8 : 0);
  for (int axis = 0; out->count && axis < tensor->ndim; axis++)
    *(out->strides[axis] < 0 ? &out->low : &out->high) +=
        (tensor->shape[axis] - 1) * out->strides[axis];
  if (out->count && (!tensor->data || out->low <= 0)) return false;
  return tensor->byte_offset <= INT64_MAX && out->high <= UINTPTR_MAX &&
         out->high - out->low <= INT64_MAX;
}

static void compare(const ol_tensor *view, const DLTensor *tensor, const model *expected) {
  REQUIRE(ol_same_shape(view->ndim, view->shape, tensor->ndim, tensor->shape));
  REQUIRE(view->size == expected->count && ol_itemsize(view) * 8 == tensor->dtype.bits);
  REQUIRE(ol_dtype_to_dlpack(view->dtype).code == tensor->dtype.code);
  if (!view->size) return;
  REQUIRE((uintptr_t)view->data == expected->first);
  REQUIRE((uintptr_t)view->allocation->block.data == expected->low);
  REQUIRE(view->allocation->block.size == expected->high - expected->low);
  for (int axis = 0; axis < view->ndim; axis++)
    REQUIRE(view->shape[axis] == 1 || ol_strides(view)[axis] == expected->strides[axis]);
}

// Where the memory is real, the elements are read too; otherwise only addresses are passed on.
static void use(const ol_tensor *view, const model *expected) {
  const bool is_real =
      expected->low >= (uintptr_t)memory && expected->high <= (uintptr_t)memory + sizeof memory;
  ol_tensor *other = NULL;
  if (is_real && view->size <= (int64_t)sizeof memory)
    REQUIRE(ol_tensor_convert(view, OL_DTYPE_ANY, ol_cpu_place(), &other) == OL_OK);
  ol_tensor_release(other);
  if (view->needs_copy) return;
  DLManagedTensorVersioned *again = NULL;
  REQUIRE(ol_tensor_to_dlpack(view, &(ol_dlpack_request){.copy = OL_COPY_NEVER}, &again) == OL_OK);
  compare(view, &again->dl_tensor, expected);
  REQUIRE(ol_tensor_from_dlpack(again, &other) == OL_OK);
  REQUIRE(other->data == view->data && other->readonly == view->readonly);
  ol_tensor_release(other);
}

static void count_versioned(DLManagedTensorVersioned *self) { ++*(int *)self->manager_ctx; }
static void count_legacy(DLManagedTensor *self) { ++*(int *)self->manager_ctx; }

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  input source = {bytes, size};
  int deletions = 0;
  const uint64_t form = take(&source, 1);
  const DLPackVersion version = {form & 2 ? (uint32_t)take_number(&source) : 1, take(&source, 1)};
  const uint64_t flags = (uint64_t)take_number(&source);
  const DLTensor tensor = take_tensor(&source);
  DLManagedTensorVersioned versioned = {version, &deletions, count_versioned, flags, tensor};
  DLManagedTensor legacy = {tensor, &deletions, count_legacy};
  const ol_dlpack managed = form & 1 ? (ol_dlpack){.legacy = &legacy} : (ol_dlpack){&versioned};

  model expected;
  ol_tensor *view = NULL;
  const bool accepted = ol_dlpack_view(managed, NULL, &view) == OL_OK;
  REQUIRE(accepted ==
          ((managed.legacy || version.major == 1) && model_accepts(&tensor, &expected)));
  if (accepted) {
    ol_dlpack_take(managed, NULL, view);
    compare(view, &tensor, &expected);
    REQUIRE(view->readonly == (managed.legacy || (flags & DLPACK_FLAG_BITMASK_READ_ONLY)));
    use(view, &expected);
  }
  REQUIRE(deletions == 0);
  ol_tensor_release(view);
  REQUIRE(deletions == accepted);
  free(tensor.shape);
  free(tensor.strides);
  return 0;
}
