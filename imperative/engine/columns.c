// The result is cut into tiles. Each column of a tile is converted into a plane that stays in the
// cache, and the planes are then interleaved into rows.
#include "imperative/engine/columns.h"

#include "imperative/engine/columns_decode.h"
#include "imperative/engine/elements.h"
#include "imperative/engine/parallel.h"

#include <stdlib.h>

enum {
  TILE_BYTES = 64 << 10,
  TILE_ROW_BYTES = 256, // at most
};

typedef struct job {
  char *to;
  ol_dtype dtype;
  int64_t size; // of an element of the result
  const ol_columns *source;
  const void *fill;
  int64_t tile_rows, tile_columns, tiles_across;
  int64_t pitch; // between planes
  _Atomic bool failed;
} job;

typedef struct workspace {
  int64_t codes[OL_MISSING_BLOCK];
  _Alignas(OL_LINE_BYTES) char decoded[OL_MISSING_BLOCK * OL_MAX_ITEM_SIZE];
  char planes[];
} workspace;

static int64_t count_inexact(const ol_column_block *block, const char *from, int64_t stride) {
  const ol_element_test test = ol_inexact_test(block->column->dtype, block->column->swapped);
  ol_block_set either = block->missing;
  ol_mark_elements(&test, from, stride, block->count, &either);
  return ol_set_size(&either, block->count) - ol_set_size(&block->missing, block->count);
}

static void convert_block(const job *self, ol_column *column, ol_column_block *block, char *to,
                          workspace *space) {
  int64_t stride = 0;
  ol_find_missing(block);
  if (block->bad_codes) column->bad_codes += block->bad_codes;
  const char *from = ol_decode_block(block, space->decoded, &stride);
  if (from) {
    ol_converter converter;
    ol_converter_init(&converter, self->dtype, column->dtype, column->swapped);
    ol_convert_run(&converter, to, self->size, from, stride, block->count);
    if (column->must_be_exact) column->inexact += count_inexact(block, from, stride);
    if (ol_nan_is_missing(self->dtype, column->dtype)) {
      const ol_element_test test = ol_nan_test(column->dtype, column->swapped);
      ol_mark_elements(&test, from, stride, block->count, &block->missing);
    }
  }
  const int64_t missing =
      ol_fill_set(to, self->size, self->size, &block->missing, block->count, self->fill);
  if (missing && !self->fill) column->missing += missing;
}

static const ol_chunk *find_chunk(const ol_columns *source, const ol_column *column, int64_t row) {
  const ol_chunk *chunk = source->chunks + column->first_chunk;
  for (int64_t count = column->chunk_count; count > 1; count -= count / 2)
    if (chunk[count / 2].start <= row) chunk += count / 2;
  return chunk;
}

static void convert_rows(const job *self, ol_column *column, int64_t row, int64_t end, char *to,
                         workspace *space) {
  for (const ol_chunk *chunk = find_chunk(self->source, column, row); row < end;) {
    if (row == chunk->start + chunk->length) chunk++;
    const int64_t left = OL_MIN(end, chunk->start + chunk->length) - row;
    ol_column_block block = {column, chunk, row - chunk->start, OL_MIN(OL_MISSING_BLOCK, left),
                             space->codes};
    convert_block(self, column, &block, to, space);
    row += block.count;
    to += block.count * self->size;
  }
}

static void copy_tile(const job *self, int64_t tile, workspace *space) {
  const ol_columns *source = self->source;
  const int64_t row = tile / self->tiles_across * self->tile_rows;
  const int64_t first = tile % self->tiles_across * self->tile_columns;
  const int64_t shape[] = {OL_MIN(self->tile_rows, source->length - row),
                           OL_MIN(self->tile_columns, source->count - first)};
  char *to = self->to + (row * source->count + first) * self->size;
  char *planes = source->count == 1 ? to : space->planes;
  for (int64_t i = 0; i < shape[1]; i++)
    convert_rows(self, &source->columns[first + i], row, row + shape[0], planes + i * self->pitch,
                 space);
  if (planes == to) return;
  ol_copy_part(
      &(ol_strided){to, self->dtype, false, 2, shape,
                    (int64_t[]){source->count * self->size, self->size}},
      &(ol_strided){planes, self->dtype, false, 2, shape, (int64_t[]){self->size, self->pitch}},
      source->length * source->count);
}

static void copy_tiles(void *context, int64_t begin, int64_t end) {
  job *self = context;
  workspace *space =
      aligned_alloc(OL_LINE_BYTES, sizeof *space + (size_t)(self->tile_columns * self->pitch));
  if (!space) self->failed = true;
  for (int64_t tile = begin; space && tile < end; tile++) copy_tile(self, tile, space);
  free(space);
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

ol_status ol_copy_columns(char *to, ol_dtype dtype, const ol_columns *source, const void *fill) {
  if (source->count == 0 || source->length == 0) return OL_OK;
  job self = {.dtype = dtype, .size = ol_dtypes[dtype].size, .source = source, .fill = fill};
  self.to = to;
  self.tiles_across = divide_up(source->count * self.size, TILE_ROW_BYTES);
  self.tile_columns = divide_up(source->count, self.tiles_across);
  self.tiles_across = divide_up(source->count, self.tile_columns);
  self.tile_rows = OL_MIN(source->length, TILE_BYTES / (self.tile_columns * self.size) & -64);
  // An odd number of lines spreads the planes over all of the cache's sets.
  self.pitch = (divide_up(self.tile_rows * self.size, OL_LINE_BYTES) | 1) * OL_LINE_BYTES;
  ol_parallel_for(divide_up(source->length, self.tile_rows) * self.tiles_across,
                  ol_work_of(source->length * source->count, self.size + 8), copy_tiles, &self);
  return self.failed ? ol_fail(OL_ERROR_MEMORY, "out of memory for converting columns") : OL_OK;
}
