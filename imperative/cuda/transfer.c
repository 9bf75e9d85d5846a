// Picks the way that a transfer takes.
#include "imperative/cuda/transfer.h"

#include "imperative/cuda/move.h"
#include "imperative/cuda/pieces.h"
#include "imperative/cuda/staging.h"
#include "imperative/cuda/temporary.h"
#include "imperative/engine/elements.h"
#include "imperative/tensor/overlap.h"
#include "memory/core/hooks.h"
#include "memory/core/source.h"

enum {
  RELAY_SIZE = 32 << 20,
  LEAST_SAVING = 256 << 10, // repeating fewer bytes on the host beats a second step on the device
};

typedef struct side {
  ol_place place;
  const ol_strided *elements;
} side;

static bool goes_direct(side host, side to, side from) {
  ol_byte_run run;
  return (host.place.kind == OL_PLACE_CUDA_PINNED || ol_pinned_source_holds(host.elements->data)) &&
         ol_find_byte_run(to.elements, from.elements, &run);
}

// For two sides of which one is the host's, or for a move within a device.
static ol_status use_stream(side to, side from) {
  const bool downloads = ol_place_is_host(to.place), uploads = ol_place_is_host(from.place);
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take(downloads ? from.place.device : to.place.device, &context));
  if (downloads && !goes_direct(to, to, from))
    return ol_stream_context_finish(context, ol_stage_to_host(context, to.elements, from.elements));
  if (uploads && !goes_direct(from, to, from))
    return ol_stream_context_finish(context,
                                    ol_stage_to_device(context, to.elements, from.elements));
  return ol_stream_context_finish(context, ol_move(context, to.elements, from.elements));
}

static ol_status copy_to_peer(int to, int from, const ol_byte_run *run) {
  OL_TRY(ol_cuda_open(from));
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take(to, &context));
  const ol_cu_result result = ol_cu.cuMemcpyPeerAsync(
      run->to, ol_cuda_context(to), run->from, ol_cuda_context(from), run->size, context->stream);
  return ol_stream_context_finish(context, ol_cuda_check(result, "start a copy between devices"));
}

// From device to device by way of the host, whose engine takes every dtype and layout.
static ol_status relay(side to, side from) {
  const ol_place pinned = ol_place_of(OL_PLACE_CUDA_PINNED, 0);
  const int64_t size = ol_count_elements(from.elements) * ol_dtypes[from.elements->dtype].size;
  ol_temporary buffer;
  OL_TRY(ol_temporary_create(pinned, size < RELAY_SIZE ? size : RELAY_SIZE, &buffer));
  ol_pieces pieces;
  ol_pieces_init(&pieces, from.elements, to.elements, from.elements->dtype,
                 (int64_t)buffer.block.size);
  ol_status status = OL_OK;
  for (int64_t index = 0; index < pieces.count && status == OL_OK; index++) {
    ol_piece piece;
    ol_piece_init(&piece, &pieces, index, buffer.block.data);
    const side between = {pinned, &piece.packed};
    status = use_stream(between, (side){from.place, &piece.parts[0]});
    if (status == OL_OK) status = use_stream((side){to.place, &piece.parts[1]}, between);
  }
  ol_temporary_destroy(&buffer);
  return status;
}

static bool is_move(side to, side from) {
  return ol_place_equal(to.place, from.place) &&
         ol_can_move(to.elements->dtype, from.elements->dtype, from.elements);
}

static ol_status copy_apart(side to, side from) {
  if (ol_place_is_host(to.place) || ol_place_is_host(from.place) || is_move(to, from))
    return use_stream(to, from);
  ol_byte_run run;
  if (ol_find_byte_run(to.elements, from.elements, &run))
    return copy_to_peer(to.place.device, from.place.device, &run);
  return relay(to, from);
}

// Brings each distinct element to the destination's device once, and spreads them out from there.
static ol_status copy_by_snapshot(side to, ol_place source_place, const ol_strided *distinct) {
  const ol_dtype dtype = to.elements->dtype;
  ol_temporary snapshot;
  OL_TRY(ol_temporary_create(to.place, ol_count_elements(distinct) * ol_dtypes[dtype].size,
                             &snapshot));
  int64_t packed_strides[OL_MAX_RANK], strides[OL_MAX_RANK];
  const int ndim = distinct->ndim;
  ol_c_strides(ol_dtypes[dtype].size, ndim, distinct->shape, packed_strides);
  const ol_strided packed = {snapshot.block.data, dtype,         false, ndim,
                             distinct->shape,     packed_strides};
  const ol_strided repeated = {packed.data, dtype, false, ndim, to.elements->shape, strides};
  ol_broadcast_strides(&packed, ndim, repeated.shape, strides);
  ol_status status = copy_apart((side){to.place, &packed}, (side){source_place, distinct});
  if (status == OL_OK) status = use_stream(to, (side){to.place, &repeated});
  ol_temporary_destroy(&snapshot);
  return status;
}

// Returns false unless the driver can repeat the host's one element by itself.
static bool try_to_fill(side to, const ol_strided *element, ol_status *status) {
  _Alignas(OL_MAX_ITEM_SIZE) char item[OL_MAX_ITEM_SIZE];
  ol_strided converted = *element;
  converted.data = item;
  converted.dtype = to.elements->dtype;
  converted.swapped = false;
  ol_copy_elements(&converted, element);
  if (!ol_can_fill(to.elements, item)) return false;
  ol_stream_context *context = NULL;
  *status = ol_stream_context_take(to.place.device, &context);
  if (*status == OL_OK)
    *status = ol_stream_context_finish(context, ol_device_fill(context, to.elements, item));
  return true;
}

static ol_status transfer(side to, side from) {
  if (ol_place_is_host(to.place)) return use_stream(to, from);
  int64_t shape[OL_MAX_RANK];
  ol_strided distinct = *from.elements;
  distinct.shape = shape;
  for (int axis = 0; axis < distinct.ndim; axis++)
    shape[axis] = distinct.strides[axis] ? to.elements->shape[axis] : 1;
  ol_status status = OL_OK;
  if (ol_place_is_host(from.place) && ol_count_elements(&distinct) == 1 &&
      try_to_fill(to, &distinct, &status))
    return status;
  const int64_t repeats = ol_count_elements(to.elements) - ol_count_elements(&distinct);
  const bool overlaps =
      ol_place_equal(to.place, from.place) && ol_may_overlap(to.elements, from.elements);
  if (overlaps && ol_same_elements(to.elements, from.elements)) return OL_OK;
  if (overlaps ||
      (repeats * ol_dtypes[to.elements->dtype].size >= LEAST_SAVING && !is_move(to, from)))
    return copy_by_snapshot(to, from.place, &distinct);
  return copy_apart(to, from);
}

ol_status ol_transfer_elements(ol_place destination_place, const ol_strided *destination,
                               ol_place source_place, const ol_strided *source) {
  if (ol_count_elements(destination) == 0) return OL_OK;
  // Once for all the steps, each of which would otherwise queue for the GIL again.
  void *token = ol_hooks.enter_wait();
  const ol_status status =
      transfer((side){destination_place, destination}, (side){source_place, source});
  ol_hooks.leave_wait(token);
  return status;
}
