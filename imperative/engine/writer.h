// The last stage of a copy. It takes source elements in the destination's order, converts, checks
// and normalises them in batches, and stores them, around the cache if the copy is large. Each
// thread has its own.
#pragma once

#include "imperative/engine/elements.h"
#include "imperative/engine/normalizer.h"
#include "memory/util/compiler.h"

enum { OL_BATCH_BYTES = 4096 };

// Whether work that reads and writes so many bytes would push its result out of the last cache.
static inline bool ol_should_stream(int64_t bytes) { return bytes > 32 << 20; }

// How elements reach the destination.
typedef struct ol_delivery {
  ol_converter converter;
  int64_t step;     // between the destination's elements
  bool streams;     // only with adjacent elements
  ol_stages stages; // usually empty
  ol_dtype from;
  bool swapped;
  bool is_fused; // one loop takes uint8 at a pixel's step to normalised float32
} ol_delivery;

// For adjacent elements, with ordinary stores.
static inline void ol_delivery_init(ol_delivery *delivery, ol_dtype to, const ol_strided *from,
                                    ol_stages stages) {
  ol_converter_init(&delivery->converter, to, from->dtype, from->swapped);
  delivery->step = delivery->converter.to_size;
  delivery->streams = false;
  if (stages.rules && !stages.normalizer && !ol_needs_check(stages.rules, from->dtype))
    stages.rules = NULL;
  delivery->stages = stages;
  delivery->from = from->dtype;
  delivery->swapped = from->swapped;
  delivery->is_fused = stages.normalizer && from->dtype == OL_UINT8 && to == OL_FLOAT32 &&
                       stages.normalizer->multiplies && OL_PICK_LEVEL(ol_normalizers)->bytes;
}

// Whether the source's bytes can be stored as they are, side by side.
static inline bool ol_delivery_is_direct(const ol_delivery *delivery) {
  return delivery->converter.step_count == 0 && !delivery->stages.rules && !delivery->streams &&
         delivery->step == delivery->converter.to_size;
}

// Whether runs of this length and source step go straight through the fused loop.
static inline bool ol_delivery_fuses(const ol_delivery *delivery, int64_t length,
                                     int64_t from_step) {
  return delivery->is_fused && length >= 16 && ol_is_pixel_step(from_step) &&
         delivery->step == sizeof(float);
}

// The part of a cache line that waits for its rest, so that it can be streamed whole.
typedef struct ol_open_line {
  char *begin, *end; // NULL if nothing waits
  char bytes[OL_LINE_BYTES];
} ol_open_line;

typedef struct ol_writer {
  ol_delivery delivery;
  bool is_direct;   // source elements can be put straight into the destination
  int64_t capacity; // the most elements that one claim may ask for
  char *batch_to;
  int64_t batch_count;
  ol_open_line *line; // `own_line`, unless the caller fills rows in turns and keeps one for each
  ol_open_line own_line;
  ol_stretch stretch; // of the normaliser
  ol_checker checker; // to the destination's dtype, or to the normaliser's
  _Alignas(OL_LINE_BYTES) char batch[OL_BATCH_BYTES];
} ol_writer;

void ol_writer_open(ol_writer *writer, const ol_delivery *delivery);

// Delivers what is waiting. Afterwards the elements are visible like any other stores.
void ol_writer_close(ol_writer *writer);

// Likewise, for a caller that kept lines of its own, which were zeroed at first.
void ol_writer_close_with(ol_writer *writer, ol_open_line *lines, int64_t count);

// Delivers `count` adjacent source elements to `to`.
void ol_writer_put(ol_writer *writer, char *to, const char *from, int64_t count);

void ol_writer_flush(ol_writer *writer);

// Room for `count` adjacent source elements that belong at `to`. Fill it before the next call.
OL_INLINE char *ol_writer_claim(ol_writer *writer, char *to, int64_t count) {
  if (writer->is_direct) return to;
  if (writer->batch_count + count > writer->capacity ||
      (writer->batch_count && to != writer->batch_to + writer->batch_count * writer->delivery.step))
    ol_writer_flush(writer);
  if (writer->batch_count == 0) writer->batch_to = to;
  char *room = writer->batch + writer->batch_count * writer->delivery.converter.from_size;
  writer->batch_count += count;
  return room;
}

// Delivers a plane whose `to_step` is the delivery's.
void ol_writer_put_plane(ol_writer *writer, const ol_plane *plane);
