#include "imperative/cuda/staging.h"

#include "imperative/cuda/move.h"
#include "imperative/device/pieces.h"
#include "imperative/engine/elements.h"

// The first piece's filling and the last one's crossing overlap with nothing, so a transfer is cut
// into several, as long as each repays its calls to the driver.
enum { UPLOAD_PIECES = 32, DOWNLOAD_PIECES = 8 };
enum { SMALLEST_SLOT = 1 << 20, LARGEST_SLOT = OL_RING_SIZE / OL_RING_DEPTH };

enum { FEWEST_FOR_KERNEL = 1 << 16 }; // elements; the host converts fewer before a kernel starts

// A device is about half as fast on memory that sits in a core's own cache. So slots are filled
// around the cache, and each transfer goes on round the ring from where the last one ended.
typedef struct staging {
  ol_stream_context *context;
  ol_pieces pieces;
  int64_t slot_size, first_slot;
} staging;

// The narrower dtype crosses, if the device can do the converting.
static ol_dtype choose_dtype(const ol_strided *device, const ol_strided *host, bool uploads) {
  const ol_dtype to = (uploads ? device : host)->dtype, from = (uploads ? host : device)->dtype;
  const bool saves = ol_dtypes[host->dtype].size < ol_dtypes[device->dtype].size &&
                     ol_count_elements(device) >= FEWEST_FOR_KERNEL;
  return saves && ol_can_move(to, from, device) ? host->dtype : device->dtype;
}

static ol_status begin(staging *self, ol_stream_context *context, const ol_strided *device,
                       const ol_strided *host, bool uploads) {
  const ol_dtype dtype = choose_dtype(device, host, uploads);
  const int64_t size = ol_count_elements(device) * ol_dtypes[dtype].size;
  self->context = context;
  self->slot_size = SMALLEST_SLOT;
  while (self->slot_size < LARGEST_SLOT &&
         self->slot_size * (uploads ? UPLOAD_PIECES : DOWNLOAD_PIECES) < size)
    self->slot_size *= 2;
  ol_pieces_init(&self->pieces, device, host, dtype, self->slot_size);
  self->first_slot = (context->cursor + self->slot_size - 1) / self->slot_size;
  context->cursor = (self->first_slot + self->pieces.count) * self->slot_size % OL_RING_SIZE;
  return ol_stream_context_need_ring(context);
}

static void find_piece(const staging *self, int64_t index, ol_piece *piece) {
  const int64_t offset = (self->first_slot + index) * self->slot_size % OL_RING_SIZE;
  ol_piece_init(piece, &self->pieces, index, self->context->ring + offset);
}

static ol_status mark_piece(const ol_stream_context *context, int64_t index) {
  return ol_cuda_check(ol_cu.cuEventRecord(context->events[index % OL_RING_DEPTH], context->stream),
                       "mark a part of a transfer");
}

static ol_status await_piece(const ol_stream_context *context, int64_t index) {
  return ol_cuda_check(ol_cu.cuEventSynchronize(context->events[index % OL_RING_DEPTH]),
                       "finish a part of a transfer");
}

ol_status ol_stage_to_device(ol_stream_context *context, const ol_strided *device,
                             const ol_strided *host) {
  staging self;
  OL_TRY(begin(&self, context, device, host, true));
  for (int64_t index = 0; index < self.pieces.count; index++) {
    ol_piece piece;
    find_piece(&self, index, &piece);
    if (index >= OL_RING_DEPTH) OL_TRY(await_piece(context, index - OL_RING_DEPTH));
    ol_copy_part(&piece.packed, &piece.parts[1], INT64_MAX, (ol_stages){0});
    OL_TRY(ol_move(context, &piece.parts[0], &piece.packed));
    if (index + OL_RING_DEPTH < self.pieces.count) OL_TRY(mark_piece(context, index));
  }
  return OL_OK;
}

ol_status ol_stage_to_host(ol_stream_context *context, const ol_strided *host,
                           const ol_strided *device) {
  staging self;
  OL_TRY(begin(&self, context, device, host, false));
  ol_piece piece;
  for (int64_t index = 0, requested = 0; index < self.pieces.count; index++) {
    for (; requested < self.pieces.count && requested < index + OL_RING_DEPTH; requested++) {
      find_piece(&self, requested, &piece);
      OL_TRY(ol_move(context, &piece.packed, &piece.parts[0]));
      OL_TRY(mark_piece(context, requested));
    }
    find_piece(&self, index, &piece);
    OL_TRY(await_piece(context, index));
    // Ordinary stores, which push the slot out of the cache before the device comes round to it.
    ol_copy_elements(&piece.parts[1], &piece.packed);
  }
  return OL_OK;
}
