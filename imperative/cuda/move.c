#include "imperative/cuda/move.h"

#include "imperative/cuda/kernel.h"
#include "imperative/engine/iterator.h"
#include "memory/util/arithmetic.h"

enum { WIDEST_VECTOR = 16, MOST_LANES = 4 };

// DLPack counts strides in elements, so only an address can be out of line.
bool ol_can_move(ol_dtype to, ol_dtype from, const ol_strided *device) {
  return to == from || (ol_kernel_converts(to, from) && ol_is_aligned(device->data, device->dtype));
}

// The largest power of two that divides an operand's address and its strides from `first_axis` on.
static int64_t find_alignment(const ol_iterator *elements, int operand, int first_axis) {
  uint64_t multiples = WIDEST_VECTOR | (uintptr_t)elements->data[operand];
  for (int axis = first_axis; axis < elements->ndim; axis++)
    multiples |= (uint64_t)elements->axes[axis].strides[operand];
  return (int64_t)(multiples & -multiples);
}

static void add_axes(ol_kernel_plan *plan, const ol_iterator *elements) {
  for (int k = 0; k < elements->operand_count; k++)
    plan->data[k] = ol_cuda_address(elements->data[k]);
  for (const ol_axis *axis = elements->axes; axis < elements->axes + elements->ndim; axis++) {
    ol_kernel_axis *added = &plan->axes[plan->ndim++];
    added->length = axis->length;
    for (int k = 0; k < elements->operand_count; k++) added->strides[k] = axis->strides[k];
  }
}

// Cuts runs of bytes into the widest units that are aligned everywhere.
static ol_status copy_bytes(const ol_stream_context *context, ol_iterator *runs, int64_t itemsize) {
  const int64_t run_size = ol_take_run(runs, itemsize);
  const int64_t multiples = run_size | find_alignment(runs, 0, 0) | find_alignment(runs, 1, 0);
  const int64_t unit = multiples & -multiples, size = OL_MIN(unit, 8);
  const uint8_t dtype = (uint8_t)ol_find_dtype(OL_KIND_UNSIGNED, size);
  ol_kernel_plan plan = {.count = runs->size * (run_size / unit),
                         .variant = {dtype, dtype, (uint8_t)(unit / size)}};
  if (run_size > unit) plan.axes[plan.ndim++] = (ol_kernel_axis){run_size / unit, {unit, unit}};
  add_axes(&plan, runs);
  return ol_kernel_launch(context, &plan);
}

static bool has_vectors(const ol_iterator *elements, int operand, int64_t itemsize, int lanes) {
  return elements->axes[0].strides[operand] == itemsize &&
         find_alignment(elements, operand, 1) >= itemsize * lanes;
}

// Converts `length` elements along the innermost axis, from `first` on, in vectors of `lanes`.
static ol_status convert_part(const ol_stream_context *context, const ol_iterator *elements,
                              ol_kernel_variant variant, int64_t first, int64_t length) {
  if (!length) return OL_OK;
  ol_kernel_plan plan = {.variant = variant};
  add_axes(&plan, elements);
  ol_kernel_axis *inner = &plan.axes[0];
  plan.count = elements->size / elements->axes[0].length * (length / variant.lanes);
  inner->length = length / variant.lanes;
  for (int k = 0; k < OL_KERNEL_OPERANDS; k++) {
    plan.data[k] += (ol_cu_address)(first * inner->strides[k]);
    plan.lane_strides[k] = inner->strides[k];
    inner->strides[k] *= variant.lanes;
  }
  return ol_kernel_launch(context, &plan);
}

// One element a thread keeps too few bytes in flight to use the memory's bandwidth.
static ol_status convert(const ol_stream_context *context, int count, const ol_strided *operands) {
  ol_iterator elements;
  ol_iterator_init(&elements, count, operands);
  const ol_dtype to = operands[OL_KERNEL_TO].dtype, from = operands[OL_KERNEL_FROM].dtype;
  const int64_t to_size = ol_dtypes[to].size, from_size = ol_dtypes[from].size;
  const int lanes = (int)OL_MIN(WIDEST_VECTOR / OL_MAX(to_size, from_size), MOST_LANES);
  const ol_kernel_variant single = {to, from, 1, false, count > OL_KERNEL_TABLE};
  const ol_kernel_variant vector = {to, from, lanes,
                                    !has_vectors(&elements, OL_KERNEL_FROM, from_size, lanes),
                                    single.normalizes};
  const int64_t length = elements.axes[0].length;
  const int64_t body =
      has_vectors(&elements, OL_KERNEL_TO, to_size, lanes) ? length - length % lanes : 0;
  OL_TRY(convert_part(context, &elements, vector, 0, body));
  return convert_part(context, &elements, single, body, length - body);
}

ol_status ol_move(const ol_stream_context *context, const ol_strided *destination,
                  const ol_strided *source) {
  ol_byte_run run;
  if (ol_find_byte_run(destination, source, &run))
    return ol_cuda_check(ol_cu.cuMemcpyAsync(ol_cuda_address(run.to), ol_cuda_address(run.from),
                                             run.size, context->stream),
                         "start a copy");
  if (destination->dtype != source->dtype)
    return convert(context, 2, (ol_strided[]){*destination, *source});
  ol_iterator elements;
  ol_iterator_init(&elements, 2, (ol_strided[]){*destination, *source});
  return copy_bytes(context, &elements, ol_dtypes[source->dtype].size);
}

ol_status ol_move_normalized(const ol_stream_context *context, const ol_strided *destination,
                             const ol_strided *source, const ol_strided *table) {
  return convert(context, OL_KERNEL_OPERANDS, (ol_strided[]){*destination, *source, *table});
}

bool ol_can_fill(const ol_strided *destination, const void *item) {
  const size_t itemsize = ol_dtypes[destination->dtype].size;
  ol_byte_run run;
  return ol_find_byte_run(destination, destination, &run) &&
         (itemsize <= 4 || memcmp(item, (const char *)item + 4, itemsize - 4) == 0);
}

ol_status ol_device_fill(const ol_stream_context *context, const ol_strided *destination,
                         const void *item) {
  const size_t unit = OL_MIN(ol_dtypes[destination->dtype].size, 4);
  ol_byte_run run = {0};
  ol_find_byte_run(destination, destination, &run);
  union {
    uint8_t byte;
    uint16_t half;
    uint32_t word;
  } value;
  memcpy(&value, item, unit);
  const ol_cu_address to = ol_cuda_address(run.to);
  const size_t count = run.size / unit;
  ol_cu_result result = OL_CUDA_SUCCESS;
  if (unit == 1) result = ol_cu.cuMemsetD8Async(to, value.byte, count, context->stream);
  if (unit == 2) result = ol_cu.cuMemsetD16Async(to, value.half, count, context->stream);
  if (unit == 4) result = ol_cu.cuMemsetD32Async(to, value.word, count, context->stream);
  return ol_cuda_check(result, "start a fill");
}
