// Picks the way that a transfer takes.
#include "imperative/device/transfer.h"

#include "imperative/device/kernels.h"
#include "imperative/device/pieces.h"
#include "imperative/device/temporary.h"
#include "imperative/tensor/overlap.h"
#include "memory/core/device.h"
#include "memory/core/hooks.h"

enum {
  RELAY_SIZE = 32 << 20,
  LEAST_SAVING = 256 << 10, // repeating fewer bytes on the host beats a second step on the device
};

// For two sides of which one is the host's.
static ol_status cross(ol_placed to, ol_placed from) {
  const bool downloads = ol_place_is_host(to.place);
  const ol_device_kernels *kernels = ol_kernels_of((downloads ? from : to).place);
  ol_byte_run run;
  if ((!kernels || kernels->reaches(downloads ? to : from)) &&
      ol_find_byte_run(to.elements, from.elements, &run))
    return ol_copy_runs(to, from);
  return kernels ? kernels->transfer(to, from) : ol_copy_buffered(to, from);
}

// From device to device by way of the host, whose engine takes every dtype and layout.
static ol_status relay(ol_placed to, ol_placed from) {
  const ol_place host = ol_staging_place(from.place);
  const int64_t size = ol_count_elements(from.elements) * ol_dtypes[from.elements->dtype].size;
  ol_temporary buffer;
  OL_TRY(ol_temporary_create(host, size < RELAY_SIZE ? size : RELAY_SIZE, &buffer));
  ol_pieces pieces;
  ol_pieces_init(&pieces, from.elements, to.elements, from.elements->dtype,
                 (int64_t)buffer.block.size);
  ol_status status = OL_OK;
  for (int64_t index = 0; index < pieces.count && status == OL_OK; index++) {
    ol_piece piece;
    ol_piece_init(&piece, &pieces, index, buffer.block.data);
    const ol_placed between = {host, &piece.packed};
    status = cross(between, (ol_placed){from.place, &piece.parts[0]});
    if (status == OL_OK) status = cross((ol_placed){to.place, &piece.parts[1]}, between);
  }
  ol_temporary_destroy(&buffer);
  return status;
}

static bool is_move(ol_placed to, ol_placed from) {
  const ol_device_kernels *kernels = ol_kernels_of(to.place);
  return kernels && ol_place_equal(to.place, from.place) &&
         kernels->can_move(to.elements->dtype, from.elements->dtype, from.elements);
}

static ol_status copy_apart(ol_placed to, ol_placed from) {
  if (ol_place_is_host(to.place) || ol_place_is_host(from.place)) return cross(to, from);
  ol_byte_run run;
  if (to.place.kind == from.place.kind && ol_find_byte_run(to.elements, from.elements, &run))
    return ol_copy_runs(to, from);
  return is_move(to, from) ? ol_kernels_of(to.place)->transfer(to, from) : relay(to, from);
}

// Brings each distinct element to the destination's device once, and spreads them out from there.
static ol_status copy_by_snapshot(ol_placed to, ol_place source_place, const ol_strided *distinct) {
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
  ol_status status =
      copy_apart((ol_placed){to.place, &packed}, (ol_placed){source_place, distinct});
  if (status == OL_OK) status = copy_apart(to, (ol_placed){to.place, &repeated});
  ol_temporary_destroy(&snapshot);
  return status;
}

static ol_status transfer(ol_placed to, ol_placed from) {
  if (ol_place_is_host(to.place)) return cross(to, from);
  int64_t shape[OL_MAX_RANK];
  const ol_strided distinct = ol_without_repeats(from.elements, shape);
  const ol_device_kernels *kernels = ol_kernels_of(to.place);
  ol_status status = OL_OK;
  if (kernels && ol_place_is_host(from.place) && ol_count_elements(&distinct) == 1 &&
      kernels->try_to_fill(to, &distinct, &status))
    return status;
  const int64_t repeats = ol_count_elements(to.elements) - ol_count_elements(&distinct);
  const bool overlaps =
      ol_place_equal(to.place, from.place) && ol_may_overlap(to.elements, from.elements);
  if (overlaps && ol_same_elements(to.elements, from.elements)) return OL_OK;
  if (overlaps || (kernels && repeats * ol_dtypes[to.elements->dtype].size >= LEAST_SAVING &&
                   !is_move(to, from)))
    return copy_by_snapshot(to, from.place, &distinct);
  return copy_apart(to, from);
}

ol_status ol_transfer_elements(ol_place destination_place, const ol_strided *destination,
                               ol_place source_place, const ol_strided *source) {
  if (ol_count_elements(destination) == 0) return OL_OK;
  if (!ol_place_is_host(destination_place)) OL_TRY(ol_device_check_usable(destination_place));
  if (!ol_place_is_host(source_place)) OL_TRY(ol_device_check_usable(source_place));
  // Once for all the steps, each of which would otherwise queue for the GIL again.
  void *token = ol_hooks.enter_wait();
  const ol_status status =
      transfer((ol_placed){destination_place, destination}, (ol_placed){source_place, source});
  ol_hooks.leave_wait(token);
  return status;
}
