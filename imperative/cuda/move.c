#include "imperative/cuda/move.h"

#include "imperative/cuda/kernel.h"
#include "imperative/engine/iterator.h"

enum { WIDEST_UNIT = 16 };

static void order(const ol_strided *destination, const ol_strided *source, ol_iterator *iterator) {
  ol_iterator_init(iterator, 2, (ol_strided[]){*destination, *source});
}

// The bytes that are adjacent on both sides. If they make up the innermost axis, it is taken out.
static int64_t take_run(ol_iterator *iterator, int64_t itemsize) {
  const int64_t *strides = iterator->axes[0].strides;
  if (strides[0] != itemsize || strides[1] != itemsize) return itemsize;
  return ol_iterator_take_axis(iterator, 0).length * itemsize;
}

bool ol_find_byte_run(const ol_strided *destination, const ol_strided *source, ol_byte_run *run) {
  if (destination->dtype != source->dtype || source->swapped) return false;
  ol_iterator iterator;
  order(destination, source, &iterator);
  *run = (ol_byte_run){ol_cuda_address(iterator.data[0]), ol_cuda_address(iterator.data[1]),
                       (size_t)take_run(&iterator, ol_dtypes[source->dtype].size)};
  return iterator.size == 1;
}

// DLPack counts strides in elements, so only an address can be out of line.
bool ol_can_move(ol_dtype to, ol_dtype from, const ol_strided *device) {
  return to == from || (ol_kernel_converts(to, from) && ol_is_aligned(device->data, device->dtype));
}

// Cuts runs of bytes into the widest units that are aligned everywhere.
static void plan_units(const ol_iterator *runs, int64_t run_size, ol_kernel_plan *plan) {
  uint64_t multiples = WIDEST_UNIT | (uint64_t)run_size | plan->to | plan->from;
  for (int axis = 0; axis < runs->ndim; axis++)
    multiples |= (uint64_t)(runs->axes[axis].strides[0] | runs->axes[axis].strides[1]);
  const int64_t unit = plan->to_unit = plan->from_unit = (uint8_t)(multiples & -multiples);
  plan->count = runs->size * (run_size / unit);
  if (run_size > unit) plan->axes[plan->ndim++] = (ol_kernel_axis){run_size / unit, unit, unit};
}

ol_status ol_move(const ol_stream_context *context, const ol_strided *destination,
                  const ol_strided *source) {
  ol_byte_run run;
  if (ol_find_byte_run(destination, source, &run))
    return ol_cuda_check(ol_cu.cuMemcpyAsync(run.to, run.from, run.size, context->stream),
                         "start a copy");
  ol_iterator elements;
  order(destination, source, &elements);
  ol_kernel_plan plan = {.to = ol_cuda_address(elements.data[0]),
                         .from = ol_cuda_address(elements.data[1]),
                         .count = elements.size,
                         .to_unit = ol_dtypes[destination->dtype].size,
                         .from_unit = ol_dtypes[source->dtype].size,
                         .to_dtype = (uint8_t)destination->dtype,
                         .from_dtype = (uint8_t)source->dtype};
  if (destination->dtype == source->dtype)
    plan_units(&elements, take_run(&elements, plan.to_unit), &plan);
  for (const ol_axis *axis = elements.axes; axis < elements.axes + elements.ndim; axis++)
    plan.axes[plan.ndim++] = (ol_kernel_axis){axis->length, axis->strides[0], axis->strides[1]};
  return ol_kernel_launch(context, &plan);
}
