// Reads by integer arrays. The indices are checked as they become private byte offsets, which
// the copy and the gradient then follow.
#include "imperative/engine/converter.h"
#include "imperative/engine/iterator.h"
#include "imperative/ops/broadcast.h"
#include "imperative/ops/dtypes.h"
#include "imperative/ops/loops/offsets.h"

#include <inttypes.h>
#include <onloan/network.h>
#include <string.h>

// Which axes of the input are indexed, and where the offsets' axes stand in the result.
typedef struct placement {
  uint64_t indexed;
  int position;
} placement;

// The input and the offsets, each with the result's shape.
typedef struct aligned {
  int64_t shape[OL_MAX_RANK], input_strides[OL_MAX_RANK], offset_strides[OL_MAX_RANK];
  ol_strided input, offsets;
} aligned;

static void align(aligned *both, const placement *where, const ol_tensor *input,
                  const ol_tensor *offsets) {
  const int ndim = input->ndim - __builtin_popcountll(where->indexed) + offsets->ndim;
  for (int axis = 0, own = 0; axis < ndim; axis++) {
    const int of_offsets = axis - where->position;
    if (of_offsets >= 0 && of_offsets < offsets->ndim) {
      both->shape[axis] = offsets->shape[of_offsets];
      both->offset_strides[axis] = ol_strides(offsets)[of_offsets];
      both->input_strides[axis] = 0;
      continue;
    }
    while (where->indexed >> own & 1) own++;
    both->shape[axis] = input->shape[own];
    both->input_strides[axis] = ol_strides(input)[own++];
    both->offset_strides[axis] = 0;
  }
  both->input =
      (ol_strided){input->data, input->dtype, false, ndim, both->shape, both->input_strides};
  both->offsets =
      (ol_strided){offsets->data, OL_INT64, false, ndim, both->shape, both->offset_strides};
}

typedef struct lookup {
  ol_indexed_axis axis;
  bool adding;
  _Atomic bool failed;
  _Atomic int64_t culprit;
} lookup;

// Operands: the offsets, which are adjacent, and the indices.
static void add_offsets(void *context, char *const *data, const int64_t *strides, int64_t count) {
  lookup *found = context;
  const int64_t *indices = (const int64_t *)data[1], step = strides[1] / (int64_t)sizeof *indices;
  if (OL_PICK_LEVEL(ol_offsets)
          ->follow((uint64_t *)data[0], found->adding, indices, step, count, &found->axis))
    return;
  int64_t i = 0;
  while (i < count - 1 && ol_wrap_index(indices[i * step], found->axis.wrap) < found->axis.length)
    i++;
  found->culprit = indices[i * step];
  found->failed = true;
}

typedef struct gathering {
  const char *name;
  const ol_tensor *x;
  placement where;
  ol_tensor *offsets, *packed_offsets; // the second only when tracing
} gathering;

static ol_status follow_indices(const gathering *g, const ol_tensor *indices, int axis,
                                bool adding) {
  const int64_t length = g->x->shape[axis];
  lookup found = {{length, ol_strides(g->x)[axis], indices->dtype == OL_UINT64 ? 0 : length},
                  adding};
  ol_tensor *widened = NULL;
  if (ol_itemsize(indices) != sizeof(int64_t))
    OL_TRY(ol_as_packed(indices, OL_INT64, false, &widened));
  else
    OL_TRY(ol_pass_operands(1, &indices));
  ol_strided operands[] = {ol_elements(g->offsets), ol_elements(widened ? widened : indices)};
  ol_iterate(2, operands, 2 * sizeof(int64_t), add_offsets, &found);
  if (g->packed_offsets) {
    found.axis.stride = ol_dtypes[ol_working_float(g->x->dtype)].size;
    for (int later = axis + 1; later < g->x->ndim; later++)
      found.axis.stride *= (uint64_t)g->x->shape[later];
    operands[0] = ol_elements(g->packed_offsets);
    ol_iterate(2, operands, 2 * sizeof(int64_t), add_offsets, &found);
  }
  ol_tensor_release(widened);
  if (!found.failed) return OL_OK;
  return ol_fail(OL_ERROR_INDEX, "%s: index %s is out of bounds for axis %d with length %" PRId64,
                 g->name, ol_integer_text(indices->dtype, found.culprit).text, axis, length);
}

OL_INLINE void pick_items(size_t size, char *to, const char *from, const char *offsets,
                          const ol_axis *run) {
  const int64_t count = run->length, to_step = run->strides[0], offset_step = run->strides[2];
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i++)
    memcpy(to + i * to_step, from + *(const int64_t *)(offsets + i * offset_step), size);
}

static void pick_run(int64_t size, char *to, const char *from, const char *offsets,
                     const ol_axis *run) {
  switch (size) {
  case 1:
    pick_items(1, to, from, offsets, run);
    break;
  case 2:
    pick_items(2, to, from, offsets, run);
    break;
  case 4:
    pick_items(4, to, from, offsets, run);
    break;
  case 8:
    pick_items(8, to, from, offsets, run);
    break;
  default:
    pick_items(OL_MAX_ITEM_SIZE, to, from, offsets, run);
  }
}

// A run follows either the offsets or the input.
static void gather_runs(void *context, char *const *data, const ol_axis *run, const ol_axis *rows) {
  enum { AHEAD = 8 };
  const int64_t size = *(const int64_t *)context;
  for (int64_t i = 0; i < rows->length; i++) {
    char *to = data[0] + i * rows->strides[0];
    const char *from = data[1] + i * rows->strides[1], *offsets = data[2] + i * rows->strides[2];
    if (run->strides[2]) {
      pick_run(size, to, from, offsets, run);
      continue;
    }
    if (i + AHEAD < rows->length)
      __builtin_prefetch(from + *(const int64_t *)(offsets + AHEAD * rows->strides[2]));
    from += *(const int64_t *)offsets;
    if (run->strides[0] == size && run->strides[1] == size)
      memcpy(to, from, (size_t)(run->length * size));
    else
      ol_move_plane(&(ol_plane){to, from, run->length, run->strides[0], run->strides[1], 1}, size);
  }
}

// Operands: the result, the input and the offsets. The context is the item size. Short runs are
// done across, a block at a time.
static void gather_plane(void *context, char *const *data, const ol_axis *run,
                         const ol_axis *rows) {
  enum { SHORT = 6, BLOCK = 256 };
  if (run->length > SHORT || rows->length < 4 * SHORT) {
    gather_runs(context, data, run, rows);
    return;
  }
  ol_axis block = *rows;
  for (int64_t row = 0; row < rows->length; row += BLOCK) {
    char *starts[3];
    for (int k = 0; k < 3; k++) starts[k] = data[k] + row * rows->strides[k];
    block.length = OL_MIN(rows->length - row, BLOCK);
    gather_runs(context, starts, &block, run);
  }
}

#define SCATTER_LOOP(name, type)                                                                   \
  static void name(void *unused, char *const *data, const int64_t *strides, int64_t count) {       \
    (void)unused;                                                                                  \
    const int64_t sum_step = strides[0], step = strides[1], offset_step = strides[2];              \
    char *sums = data[0];                                                                          \
    const char *terms = data[1], *offsets = data[2];                                               \
    if (sum_step == sizeof(type) && step == sizeof(type)) {                                        \
      sums += *(const int64_t *)offsets;                                                           \
      for (int64_t i = 0; i < count; i++) ((type *)sums)[i] += ((const type *)terms)[i];           \
      return;                                                                                      \
    }                                                                                              \
    for (int64_t i = 0; i < count; i++)                                                            \
      *(type *)(sums + i * sum_step + *(const int64_t *)(offsets + i * offset_step)) +=            \
          *(const type *)(terms + i * step);                                                       \
  }
SCATTER_LOOP(scatter_floats, float)
SCATTER_LOOP(scatter_doubles, double)

// The offsets that were saved are for C order.
static ol_status restride_offsets(const ol_tensor *packed, const ol_tensor *sum,
                                  ol_tensor **offsets) {
  OL_TRY(ol_create_result(OL_INT64, packed->ndim, packed->shape, offsets));
  for (int64_t i = 0; i < packed->size; i++) {
    int64_t position = ((const int64_t *)packed->data)[i] / ol_itemsize(sum), offset = 0;
    for (int axis = sum->ndim; axis-- > 0; position /= sum->shape[axis])
      offset += position % sum->shape[axis] * ol_strides(sum)[axis];
    ((int64_t *)(*offsets)->data)[i] = offset;
  }
  return OL_OK;
}

// Repeated indices add up: the sum doesn't move along their axes, so one thread does it all.
static ol_status scatter(const ol_gradient_request *request, const ol_tensor *sum,
                         const ol_tensor *terms) {
  if (terms->size == 0) return OL_OK;
  ol_tensor *restrided = NULL;
  if (!ol_tensor_is_contiguous(sum)) OL_TRY(restride_offsets(request->saved[0], sum, &restrided));
  aligned both;
  align(&both, request->parameters, sum, restrided ? restrided : request->saved[0]);
  ol_iterate(3, (ol_strided[]){both.input, ol_elements(terms), both.offsets}, 3 * ol_itemsize(sum),
             sum->dtype == OL_FLOAT32 ? scatter_floats : scatter_doubles, NULL);
  ol_tensor_release(restrided);
  return OL_OK;
}

static ol_status gather_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const ol_dtype working = ol_working_float(request->dtype);
  ol_tensor *sum = NULL, *widened = NULL;
  if (working == request->dtype) {
    OL_TRY(ol_strided_gradient_so_far(request, &sum));
    OL_TRY(ol_pass_operands(1, &request->gradient));
    *gradient = NULL;
    return scatter(request, sum, request->gradient);
  }
  OL_TRY(ol_tensor_create_zeros(ol_cpu_place(), working, request->ndim, request->shape, &sum));
  ol_status status = ol_as_packed(request->gradient, working, false, &widened);
  if (status == OL_OK) status = scatter(request, sum, widened);
  ol_tensor_release(widened);
  return ol_deliver(status, sum, gradient);
}

// Creates the offsets, in the shape that the indices broadcast to.
static ol_status create_offsets(gathering *g, const ol_selection *selection, bool traced) {
  int ndim = 0;
  int64_t shape[OL_MAX_RANK];
  for (int k = 0; k < selection->count; k++) {
    const ol_tensor *next = selection->indices[k];
    int64_t both[OL_MAX_RANK];
    if (!ol_broadcast_shapes(ndim, shape, next->ndim, next->shape, both))
      return ol_fail(OL_ERROR_INDEX, "%s: indices of shapes %s and %s can't be broadcast together",
                     g->name, ol_shape_text(ndim, shape).text,
                     ol_shape_text(next->ndim, next->shape).text);
    if (next->ndim > ndim) ndim = next->ndim;
    for (int axis = 0; axis < ndim; axis++) shape[axis] = both[axis];
  }
  if (g->x->ndim - selection->count + ndim > OL_MAX_RANK)
    return ol_fail(OL_ERROR_INDEX, "%s: the result would exceed rank %d", g->name, OL_MAX_RANK);
  OL_TRY(ol_create_result(OL_INT64, ndim, shape, &g->offsets));
  return traced ? ol_create_result(OL_INT64, ndim, shape, &g->packed_offsets) : OL_OK;
}

static ol_status copy_selected(gathering *g, const ol_selection *selection, ol_tensor **out) {
  for (int k = 0; k < selection->count; k++) {
    const int axis = (int)selection->axes[k] + (selection->axes[k] < 0 ? g->x->ndim : 0);
    OL_TRY(follow_indices(g, selection->indices[k], axis, k > 0));
  }
  aligned both;
  align(&both, &g->where, g->x, g->offsets);
  OL_TRY(ol_create_result(g->x->dtype, both.input.ndim, both.shape, out));
  OL_TRY(ol_pass_operands(1, &g->x));
  int64_t size = ol_itemsize(g->x);
  // A short slice costs a cache miss, and long ones move faster than the pool assumes.
  const bool are_short = (*out)->size < 8 * g->offsets->size;
  const bool are_dense = both.input.ndim && both.input_strides[both.input.ndim - 1] == size;
  const int64_t cost = are_short ? 2 * size + 32 : are_dense ? size - size / 4 : 2 * size;
  ol_iterate_planes(3, (ol_strided[]){ol_elements(*out), both.input, both.offsets}, cost,
                    gather_plane, &size);
  return OL_OK;
}

// A few elements of a vector or rows of a matrix need no iterator and no tensor of offsets.
enum { FEW = 256 };

static bool are_few_rows(const gathering *g, const ol_tensor *indices) {
  const ol_tensor *x = g->x;
  return x->ndim <= 2 && x->size && g->where.indexed == 1 && g->where.position == 0 &&
         indices->dtype == OL_INT64 && indices->ndim == 1 && indices->size <= FEW &&
         (x->ndim == 1 || x->shape[1] <= FEW);
}

// Gives no tensor if an index is out of bounds.
static ol_status copy_few_rows(const ol_tensor *x, const ol_tensor *indices, ol_tensor **out) {
  const int64_t size = ol_itemsize(x), width = x->ndim == 2 ? x->shape[1] : 1;
  const ol_indexed_axis axis = {x->shape[0], ol_strides(x)[0], x->shape[0]};
  uint64_t offsets[FEW];
  OL_TRY(ol_pass_operands(1, &indices));
  if (!OL_PICK_LEVEL(ol_offsets)
           ->follow(offsets, false, (const int64_t *)indices->data,
                    ol_strides(indices)[0] / (int64_t)sizeof(int64_t), indices->size, &axis))
    return OL_OK;
  OL_TRY(ol_create_result(x->dtype, x->ndim, (int64_t[]){indices->size, width}, out));
  OL_TRY(ol_pass_operands(1, &x));
  const ol_axis rows = {indices->size, {width * size, 0, sizeof *offsets}};
  const ol_axis run = {width, {size, ol_strides(x)[x->ndim - 1]}};
  if (width == 1)
    pick_run(size, (*out)->data, x->data, (char *)offsets, &rows);
  else
    gather_plane((void *)&size, (char *[]){(*out)->data, x->data, (char *)offsets}, &run, &rows);
  return OL_OK;
}

static ol_status check(gathering *g, const ol_selection *selection) {
  OL_TRY(ol_check_operands(g->name, 1, &g->x));
  if (!selection || selection->count < 1 || !selection->axes || !selection->indices)
    return ol_fail(OL_ERROR_VALUE, "%s: the selection has no indices", g->name);
  const int count = selection->count, others = g->x->ndim - count;
  OL_TRY(ol_resolve_axes(g->name, count, selection->axes, g->x->ndim, &g->where.indexed));
  OL_TRY(ol_check_operands(g->name, count, selection->indices));
  for (int k = 0; k < count; k++)
    if (!ol_is_integer(selection->indices[k]->dtype))
      return ol_fail(OL_ERROR_TYPE, "%s: indices must be integers, not %s", g->name,
                     ol_dtypes[selection->indices[k]->dtype].name);
  g->where.position = selection->position;
  if (selection->position >= 0 && selection->position <= others) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "%s: position %d is not from 0 to %d", g->name,
                 selection->position, others);
}

static ol_status gather(const ol_context *context, const char *name, const ol_tensor *x,
                        const ol_selection *selection, ol_tensor **result) {
  gathering g = {name, x};
  OL_TRY(check(&g, selection));
  const bool traced = ol_is_traced(context, 1, &x);
  ol_tensor *out = NULL;
  if (!traced && are_few_rows(&g, selection->indices[0])) {
    const ol_status copied = copy_few_rows(x, selection->indices[0], &out);
    if (out || copied != OL_OK) return ol_deliver(copied, out, result);
  }
  ol_status status = create_offsets(&g, selection, traced);
  if (status == OL_OK) status = copy_selected(&g, selection, &out);
  const ol_tensor *const saved = g.packed_offsets;
  const ol_operation operation = {name, gather_gradient, 1,        &x,
                                  1,    &saved,          &g.where, sizeof g.where};
  if (status == OL_OK && traced) status = ol_trace(context, &operation, out);
  ol_tensor_release(g.offsets);
  ol_tensor_release(g.packed_offsets);
  return ol_deliver(status, out, result);
}

ol_status ol_gather(const ol_context *context, const ol_tensor *x, const ol_selection *selection,
                    ol_tensor **result) {
  return gather(context, "indexing", x, selection, result);
}

ol_status ol_take(const ol_context *context, const ol_tensor *x, const ol_tensor *indices,
                  int64_t axis, ol_tensor **result) {
  int position = 0;
  OL_TRY(ol_check_operands("take", 1, &x));
  OL_TRY(ol_resolve_axis("take", axis, x->ndim, &position));
  return gather(context, "take", x, &(ol_selection){1, &axis, &indices, position}, result);
}
