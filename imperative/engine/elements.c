// Chooses how to copy a layout.
//
// Take an RGB image whose channels are to come first. The iterator sorts the axes by the strides of
// the destination, so axis 0 runs along the pixels of one channel, which lie three bytes apart in
// the source. The "closest" axis is the one with the shortest stride in the source: here the
// channels. If that were axis 0 as well, whole runs could be moved as they are. It isn't, and it is
// short, so a planned set of vector shuffles picks the bytes out (pattern.c). Had it been long, as
// in a transposed matrix, square tiles would be transposed in registers (tiles.c). Whichever way
// reads the source hands its elements to a writer, which converts, checks and stores them.
#include "imperative/engine/elements.h"
#include "imperative/engine/plan.h"
#include "imperative/engine/scratch.h"

enum {
  SMALL_COPY = 1024, // elements; so few don't repay the planning of vector loops
  SHORT_RUN = 32,
  LONG_RUN = 256,
  // What any processor of the last ten years has.
  FIRST_CACHE_BYTES = 32 << 10,
  SECOND_CACHE_BYTES = 512 << 10,
  LARGE_SOURCE_BYTES = 6 << 20,
};

static ol_plane plane_of(char *const *data, const ol_axis *run, const ol_axis *rows) {
  return (ol_plane){data[OL_TO],          data[OL_FROM],         run->length,
                    run->strides[OL_TO],  run->strides[OL_FROM], rows->length,
                    rows->strides[OL_TO], rows->strides[OL_FROM]};
}

static void put_plane(void *writer, char *const *data, const ol_axis *run, const ol_axis *rows) {
  const ol_plane plane = plane_of(data, run, rows);
  ol_writer_put_plane(writer, &plane);
}

static void copy_runs(const ol_copy_plan *plan, int64_t begin, int64_t end) {
  OL_SCRATCH(ol_writer, writer, 1);
  ol_writer_open(writer, &plan->delivery);
  ol_iterator_walk_planes(&plan->iterator, begin, end, put_plane, writer);
  ol_writer_close(writer);
}

static void copy_grains(void *context, int64_t begin, int64_t end) {
  const ol_copy_plan *plan = context;
  copy_runs(plan, begin * OL_GRAIN, OL_MIN(end * OL_GRAIN, plan->iterator.size));
}

static void copy_everything(void *context, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const ol_copy_plan *plan = context;
  copy_runs(plan, 0, plan->iterator.size);
}

// Whether the loops for whole runs are as good as any.
static bool has_plain_runs(const ol_copy_plan *plan, int closest) {
  const int64_t size = plan->delivery.converter.from_size, length = plan->iterator.axes[0].length;
  const int64_t step = plan->iterator.axes[0].strides[OL_FROM];
  const int64_t plane = length * (plan->iterator.ndim > 1 ? plan->iterator.axes[1].length : 1);
  if (step == size)
    return length >= SHORT_RUN ||
           (length * size >= OL_LINE_BYTES / 2 && length >= 8 && plane >= LONG_RUN / 2);
  if (length >= LONG_RUN && (step == 0 || step == -size)) return true;
  // A vector holds too few wide elements for shuffles to gain much.
  return (closest == 0 || step == 0) && length >= SHORT_RUN &&
         (size >= 8 || (size == 4 && length < LONG_RUN));
}

// Whether a load holds several elements of a run, and so few others that a transpose would idle.
static bool has_small_step(const ol_copy_plan *plan, int closest) {
  const ol_axis *axes = plan->iterator.axes;
  return closest > 0 && axes[closest].length < 8 &&
         llabs(axes[0].strides[OL_FROM]) <= OL_WIDEST_VECTOR / 3;
}

// Whether a lane holds enough of the closest axes' elements for a vector transpose to pay.
static bool transposes_well(const ol_copy_plan *plan, int closest) {
  const int64_t size = plan->delivery.converter.from_size;
  if (closest < 1 || size == OL_LANE_BYTES) return false;
  const ol_axis *axis = &plan->iterator.axes[closest];
  const int64_t stride = llabs(axis->strides[OL_FROM]);
  if (plan->iterator.size <= 8 * (int64_t)SMALL_COPY)
    return stride <= (size > 2 ? size : 2) && axis->length * size >= OL_LANE_BYTES;
  return stride <= 8 && (size < 4 || axis->length * size >= OL_LANE_BYTES);
}

// Whether the source lines that lie inside one step of the closest axis are still in a near cache
// for the next step, so that runs need no tiles.
static bool runs_reuse_lines(const ol_copy_plan *plan, int closest) {
  const ol_axis *axes = plan->iterator.axes;
  if (closest < 1 || plan->is_large || axes[0].length < SHORT_RUN / 2 ||
      axes[0].length * axes[1].length < LONG_RUN)
    return false;
  int64_t inside = 1;
  for (int axis = 0; axis < closest; axis++) inside *= axes[axis].length;
  const int64_t step = llabs(axes[0].strides[OL_FROM]);
  if (step <= OL_LINE_BYTES) return inside * step <= SECOND_CACHE_BYTES;
  return inside * OL_LINE_BYTES <= FIRST_CACHE_BYTES &&
         step % (FIRST_CACHE_BYTES / OL_LINE_BYTES) != 0;
}

// The fused loop reads an image once for each channel, so the image must stay in the cache.
static bool has_fused_runs(const ol_copy_plan *plan, int closest) {
  const ol_axis *axes = plan->iterator.axes;
  int64_t bytes = llabs(axes[0].strides[OL_FROM]);
  for (int axis = 0; axis < closest; axis++) bytes *= axes[axis].length;
  return ol_delivery_fuses(&plan->delivery, axes[0].length, axes[0].strides[OL_FROM]) &&
         bytes <= 2 * SECOND_CACHE_BYTES;
}

// Returns false if whole runs are the best way.
static bool copy_by_tables(const ol_copy_plan *plan) {
  const int closest = ol_find_closest_axis(&plan->iterator);
  if (has_plain_runs(plan, closest) || has_fused_runs(plan, closest)) return false;
  const bool needs_scalars = !transposes_well(plan, closest);
  const int64_t small =
      SMALL_COPY * (needs_scalars ? OL_MIN(8, 2 * (int64_t)plan->delivery.converter.from_size) : 2);
  if (plan->iterator.size <= small && plan->iterator.axes[0].length >= LONG_RUN / 2) return false;
  if (plan->iterator.size <= small && ol_copy_small(plan)) return true;
  if (has_small_step(plan, closest) && ol_copy_pattern(plan, true)) return true;
  if (needs_scalars && runs_reuse_lines(plan, closest)) return false;
  return ol_copy_tiles(plan) || ol_copy_pattern(plan, false);
}

static void measure_source(ol_copy_plan *plan) {
  const ol_iterator *iterator = &plan->iterator;
  plan->source_begin = (uintptr_t)iterator->data[OL_FROM];
  plan->source_end = plan->source_begin + (uintptr_t)plan->delivery.converter.from_size;
  for (const ol_axis *axis = iterator->axes; axis < iterator->axes + iterator->ndim; axis++) {
    const int64_t reach = (axis->length - 1) * axis->strides[OL_FROM];
    *(reach < 0 ? &plan->source_begin : &plan->source_end) += (uintptr_t)reach;
  }
  // Gaps between the elements are fetched with them, up to a point.
  const int64_t fetched =
      OL_MIN((int64_t)(plan->source_end - plan->source_begin), ol_work_of(plan->work, 2));
  plan->is_large = plan->delivery.streams || fetched >= LARGE_SOURCE_BYTES;
}

static void copy_planned(ol_copy_plan *plan, int64_t whole_size) {
  const ol_converter *converter = &plan->delivery.converter;
  const int64_t size = plan->iterator.size, cost = converter->to_size + converter->from_size;
  plan->work = ol_work_of(size, cost);
  plan->delivery.step = plan->iterator.axes[0].strides[OL_TO];
  if (ol_iterator_revisits(&plan->iterator, converter->to_size)) {
    ol_parallel_for(1, plan->work, copy_everything, plan);
    return;
  }
  // A source that repeats one element takes no room in the cache.
  const int64_t footprint = ol_find_closest_axis(&plan->iterator) < 0 ? converter->to_size : cost;
  plan->delivery.streams = plan->delivery.step == converter->to_size &&
                           ol_should_stream(ol_work_of(whole_size, footprint));
  measure_source(plan);
  if (!copy_by_tables(plan))
    ol_parallel_for((size + OL_GRAIN - 1) / OL_GRAIN, plan->work, copy_grains, plan);
}

static void copy_strided(const ol_strided *destination, const ol_strided *source,
                         const ol_delivery *delivery, int64_t whole_size) {
  OL_SCRATCH(ol_copy_plan, plan, 1);
  const ol_iterator *iterator = &plan->iterator;
  ol_iterator_init(&plan->iterator, 2, (const ol_strided[]){*destination, *source});
  if (iterator->ndim <= 2 && iterator->size <= SMALL_COPY && !delivery->stages.rules) {
    const ol_plane plane = plane_of(iterator->data, iterator->axes,
                                    iterator->ndim == 2 ? &iterator->axes[1] : &(ol_axis){1});
    ol_convert_plane(&delivery->converter, &plane);
    return;
  }
  plan->delivery = *delivery;
  copy_planned(plan, whole_size);
}

void ol_copy_part(const ol_strided *destination, const ol_strided *source, int64_t whole_size,
                  ol_stages stages) {
  const int64_t size = ol_count_elements(destination);
  if (size == 0) return;
  ol_delivery delivery;
  ol_delivery_init(&delivery, destination->dtype, source, stages);
  const ol_converter *converter = &delivery.converter;
  if (ol_work_of(size, converter->to_size + converter->from_size) < OL_WORK_PER_THREAD &&
      !delivery.stages.rules && ol_flat_stride(destination, size) == converter->to_size &&
      ol_flat_stride(source, size) == converter->from_size)
    ol_convert_run(converter, destination->data, converter->to_size, source->data,
                   converter->from_size, size);
  else
    copy_strided(destination, source, &delivery, OL_MAX(whole_size, size));
}
