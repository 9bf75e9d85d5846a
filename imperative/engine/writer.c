#include "imperative/engine/writer.h"

#include "imperative/engine/scratch.h"

#include <string.h>

enum {
  STAGE_BYTES = 1024, // short, so that loads and streaming stores are in flight together
  // Shorter runs are converted together, to keep the vectors full.
  LONG_RUN_ELEMENTS = 256,
  LONG_RUN_FOR_ONE_STEP = 48,
};

void ol_writer_open(ol_writer *writer, const ol_delivery *delivery) {
  const ol_converter *converter = &delivery->converter;
  writer->delivery = *delivery;
  writer->is_direct = ol_delivery_is_direct(delivery);
  writer->stretch = (ol_stretch){0};
  if (delivery->stages.rules) {
    ol_checker_init(&writer->checker, delivery->stages.rules, delivery->from, delivery->swapped);
  } else {
    writer->checker.converter = *converter;
    writer->checker.mark = NULL;
  }
  writer->capacity =
      writer->is_direct ? INT64_MAX : OL_BATCH_BYTES >> ol_size_class(converter->from_size);
  writer->batch_count = 0;
  writer->line = &writer->own_line;
  writer->line->begin = writer->line->end = NULL;
}

static int64_t place_in_line(const char *address) {
  return (int64_t)((uintptr_t)address % OL_LINE_BYTES);
}

static void close_line(ol_open_line *line) {
  if (!line->begin) return;
  const int64_t bytes = line->end - line->begin;
  if (bytes == OL_LINE_BYTES)
    OL_PICK_LEVEL(ol_moves)->stream(line->begin, line->bytes, 1);
  else
    memcpy(line->begin, line->bytes + place_in_line(line->begin), (size_t)bytes);
  line->begin = line->end = NULL;
}

// An ordinary store would fetch the line from memory, so parts wait in case the rest follows.
static void add_to_line(ol_open_line *line, char *to, const char *from, int64_t bytes) {
  if (to != line->end) {
    close_line(line);
    line->begin = to;
  }
  memcpy(line->bytes + place_in_line(to), from, (size_t)bytes);
  line->end =
      to + bytes; // NOLINT(clang-analyzer-core.NullPointerArithm): only `end` starts as NULL
  if (place_in_line(line->end) == 0) close_line(line);
}

static void stream_bytes(ol_writer *writer, char *to, const char *from, int64_t bytes) {
  int64_t head = -place_in_line(to) & (OL_LINE_BYTES - 1);
  if (head > bytes) head = bytes;
  if (head) add_to_line(writer->line, to, from, head);
  const int64_t lines = (bytes - head) / OL_LINE_BYTES, done = head + lines * OL_LINE_BYTES;
  OL_PICK_LEVEL(ol_moves)->stream(to + head, from + head, lines);
  if (done < bytes) add_to_line(writer->line, to + done, from + done, bytes - done);
}

static void stream_converted(ol_writer *writer, char *to, const char *from, int64_t count) {
  const ol_converter *converter = &writer->delivery.converter;
  _Alignas(OL_LINE_BYTES) char stage[STAGE_BYTES];
  while (count) {
    // Stages end where lines do.
    int64_t part = (STAGE_BYTES - place_in_line(to)) >> ol_size_class(converter->to_size);
    if (part > count) part = count;
    ol_convert_checked(&writer->checker, stage, converter->to_size, from, part);
    stream_bytes(writer, to, stage, part * converter->to_size);
    to += part * converter->to_size;
    from += part * converter->from_size;
    count -= part;
  }
}

// One row, a stretch at a time. Unless the delivery is fused, its source elements are adjacent.
static void put_normalized(ol_writer *writer, ol_plane row) {
  const ol_delivery *delivery = &writer->delivery;
  const int64_t size = delivery->converter.to_size;
  const int64_t most = row.to_step != size  ? 1
                       : delivery->is_fused ? INT64_MAX
                                            : OL_NORMALIZE_AT_ONCE;
  OL_SCRATCH(char, stage, OL_NORMALIZE_AT_ONCE * 8);
  for (int64_t left = row.columns; left; left -= row.columns) {
    const ol_moments moments =
        ol_find_moments(delivery->stages.normalizer, &writer->stretch, row.to);
    row.columns = OL_MIN(OL_MIN(left, most), (writer->stretch.end - row.to) >> ol_size_class(size));
    if (delivery->is_fused) {
      OL_PICK_LEVEL(ol_normalizers)->bytes(&row, &moments, delivery->streams);
    } else {
      ol_normalize_run(delivery->stages.normalizer, &moments, &writer->checker,
                       delivery->streams ? stage : row.to, row.from, row.columns);
      if (delivery->streams) stream_bytes(writer, row.to, stage, row.columns * size);
    }
    row.to += row.columns * row.to_step;
    row.from += row.columns * row.from_step;
  }
}

void ol_writer_put(ol_writer *writer, char *to, const char *from, int64_t count) {
  const ol_converter *converter = &writer->delivery.converter;
  if (writer->delivery.stages.normalizer)
    put_normalized(writer, (ol_plane){to, from, count, writer->delivery.step, converter->from_size,
                                      .rows = 1});
  else if (!writer->delivery.streams)
    ol_convert_checked(&writer->checker, to, writer->delivery.step, from, count);
  else if (converter->step_count || writer->checker.mark)
    stream_converted(writer, to, from, count);
  else
    stream_bytes(writer, to, from, count * converter->to_size);
}

void ol_writer_flush(ol_writer *writer) {
  if (writer->batch_count)
    ol_writer_put(writer, writer->batch_to, writer->batch, writer->batch_count);
  writer->batch_count = 0;
}

void ol_writer_close(ol_writer *writer) {
  ol_writer_flush(writer);
  if (!writer->delivery.streams) return;
  close_line(&writer->own_line);
  OL_PICK_LEVEL(ol_moves)->fence();
}

void ol_writer_close_with(ol_writer *writer, ol_open_line *lines, int64_t count) {
  ol_writer_flush(writer);
  for (int64_t i = 0; i < count; i++) close_line(&lines[i]);
  ol_writer_close(writer);
}

static void put_rows(ol_writer *writer, const ol_plane *plane) {
  for (int64_t row = 0; row < plane->rows; row++)
    ol_writer_put(writer, plane->to + row * plane->to_pitch, plane->from + row * plane->from_pitch,
                  plane->columns);
}

static void put_batches(ol_writer *writer, const ol_plane *plane) {
  ol_plane piece;
  for (ol_plane_cutter at = {0}; ol_cut_plane(plane, writer->capacity, &at, &piece);)
    ol_pack_plane(piece, writer->delivery.converter.from_size,
                  ol_writer_claim(writer, piece.to, piece.rows * piece.columns));
}

static void put_each_row(ol_writer *writer, const ol_plane *plane,
                         void (*put)(ol_writer *, const ol_plane *)) {
  ol_plane row = *plane;
  row.rows = 1;
  for (int64_t i = 0; i < plane->rows; i++) {
    row.to = plane->to + i * plane->to_pitch;
    row.from = plane->from + i * plane->from_pitch;
    put(writer, &row);
  }
}

static void put_fused(ol_writer *writer, const ol_plane *plane) {
  const ol_moments moments =
      ol_find_moments(writer->delivery.stages.normalizer, &writer->stretch, plane->to);
  const char *last_row = plane->to + (plane->rows - 1) * plane->to_pitch;
  if (plane->rows == 1)
    put_normalized(writer, *plane);
  else if (!moments.per_element && last_row >= plane->to &&
           last_row + plane->columns * plane->to_step <= writer->stretch.end)
    OL_PICK_LEVEL(ol_normalizers)->bytes(plane, &moments, writer->delivery.streams);
  else
    put_each_row(writer, plane, put_fused);
}

void ol_writer_put_plane(ol_writer *writer, const ol_plane *plane) {
  const ol_converter *converter = &writer->delivery.converter;
  const bool is_one_step = converter->step_count == 1 && !writer->delivery.streams;
  const bool is_long = plane->columns >= (is_one_step ? LONG_RUN_FOR_ONE_STEP : LONG_RUN_ELEMENTS);
  if (writer->is_direct) {
    ol_move_plane(plane, converter->to_size);
  } else if (ol_delivery_fuses(&writer->delivery, plane->columns, plane->from_step)) {
    put_fused(writer, plane);
  } else if (is_long && plane->from_step == converter->from_size) {
    put_rows(writer, plane);
  } else if (plane->rows == 1 || plane->to_pitch == plane->columns * plane->to_step) {
    put_batches(writer, plane);
  } else if ((is_long && writer->delivery.streams) || writer->delivery.stages.rules) {
    put_each_row(writer, plane, put_batches);
  } else {
    ol_convert_plane(converter, plane);
  }
}
