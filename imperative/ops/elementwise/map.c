// Loops take adjacent elements of their own dtype. An operand that is anything else passes through
// a buffer, one tile at a time.
#include "imperative/ops/elementwise/map.h"

#include "imperative/copy/copy.h"
#include "imperative/engine/scratch.h"
#include "imperative/engine/writer.h"

enum {
  TILE_BYTES = 4096,         // for each operand, so that all of them stay in the nearest cache
  STREAMED_BYTES = 1024,     // less, so that all operands are in flight from memory together
  SHORT_RUN = 32,            // shorter ones are joined, since they would leave vectors half empty
  CROSSWISE_WIDTH = 64,      // of a tile when an operand runs the other way
  CACHED_ELEMENTS = 1 << 18, // fewer are probably in the cache, where prefetching only costs
};

typedef struct tile {
  int64_t width, height;
} tile;

typedef struct stage {
  _Alignas(64) char buffer[TILE_BYTES];
  ol_converter converter; // for the output, and for an input of another dtype
  const char *source; // with `held`, what the buffer holds, so that a repeated tile is read once
  tile held;
} stage;

// One thread's work on one plane.
typedef struct tiling {
  const ol_map *map;
  const ol_axis *run, *rows;
  ol_writer *writer; // NULL unless the output goes around the cache
  stage stages[OL_MAX_OPERANDS];
} tiling;

static int64_t loop_size(const ol_map *map, int k) { return ol_dtypes[map->dtypes[k]].size; }

static bool is_direct(const ol_map *map, int k, const ol_axis *run) {
  return map->operands[k]->dtype == map->dtypes[k] && run->strides[k] == loop_size(map, k);
}

static bool is_crosswise(int k, const ol_axis *run, const ol_axis *rows) {
  return rows->strides[k] && llabs(rows->strides[k]) < llabs(run->strides[k]);
}

static void convert(const ol_converter *converter, const ol_plane *plane) {
  if (plane->rows == 1)
    ol_convert_run(converter, plane->to, plane->to_step, plane->from, plane->from_step,
                   plane->columns);
  else
    ol_convert_plane(converter, plane);
}

// Staging reads one operand at a time and then none, so the hardware alone leaves memory idle.
static bool needs_prefetch(const tiling *self, int k) {
  const ol_tensor *operand = self->map->operands[k];
  const int64_t step = self->run->strides[k];
  return step > ol_itemsize(operand) && step <= OL_LINE_BYTES && operand->size > CACHED_ELEMENTS &&
         self->run->length > TILE_BYTES / 4;
}

static void prefetch_next_tile(const char *corner, int64_t step, int64_t width) {
  for (int64_t at = step * width; at < 2 * step * width; at += OL_LINE_BYTES)
    __builtin_prefetch(corner + at, 0, 2);
}

static void load_tile(tiling *self, int k, char *corner, tile size) {
  stage *staged = &self->stages[k];
  if (staged->source == corner && staged->held.width == size.width &&
      staged->held.height >= size.height)
    return;
  staged->source = corner;
  staged->held = size;
  const ol_dtype to = self->map->dtypes[k], from = self->map->operands[k]->dtype;
  const int64_t shape[] = {size.height, size.width};
  const int64_t packed[] = {size.width * ol_dtypes[to].size, ol_dtypes[to].size};
  const int64_t strides[] = {self->rows->strides[k], self->run->strides[k]};
  const ol_plane plane = {staged->buffer, corner,      size.width, packed[1],
                          strides[1],     size.height, packed[0],  strides[0]};
  if (size.height > 1 && is_crosswise(k, self->run, self->rows))
    ol_copy_elements(&(ol_strided){staged->buffer, to, false, 2, shape, packed},
                     &(ol_strided){corner, from, false, 2, shape, strides});
  else if (to == from)
    ol_move_plane(&plane, packed[1]);
  else
    convert(&staged->converter, &plane);
  if (size.height == 1 && needs_prefetch(self, k))
    prefetch_next_tile(corner, strides[1], size.width);
}

static void store_tile(tiling *self, char *corner, tile size) {
  const int64_t itemsize = loop_size(self->map, 0);
  const ol_plane plane = {
      corner,      self->stages->buffer,   size.width,           self->run->strides[0], itemsize,
      size.height, self->rows->strides[0], size.width * itemsize};
  if (self->writer)
    ol_writer_put_plane(self->writer, &plane);
  else
    convert(&self->stages->converter, &plane);
}

static void run_rows(const ol_map *map, ol_element_loop *loop, char **data,
                     const int64_t *row_strides, tile size) {
  for (int64_t row = 1;; row++) {
    loop(data, size.width);
    if (row == size.height) return;
    for (int k = 0; k < map->count; k++) data[k] += row_strides[k];
  }
}

static void run_tile(tiling *self, char *const *corner, tile size) {
  const ol_map *map = self->map;
  char *data[OL_MAX_OPERANDS] = {0};
  int64_t row_strides[OL_MAX_OPERANDS];
  bool joined = true;
  for (int k = 0; k < map->count; k++) {
    const int64_t packed = size.width * loop_size(map, k);
    const bool adjacent = size.height == 1 || self->rows->strides[k] == packed;
    const bool direct = is_direct(map, k, self->run) && (adjacent || size.width >= SHORT_RUN) &&
                        (k || !self->writer);
    data[k] = direct ? corner[k] : self->stages[k].buffer;
    row_strides[k] = direct ? self->rows->strides[k] : packed;
    joined = joined && (adjacent || !direct);
    if (k && !direct) load_tile(self, k, corner[k], size);
  }
  const bool output_is_staged = data[0] == self->stages->buffer;
  run_rows(map, map->loop, data, row_strides, joined ? (tile){size.width * size.height, 1} : size);
  if (output_is_staged) store_tile(self, corner[0], size);
}

static tile choose_tile(const tiling *self) {
  int64_t widest = 1;
  bool crosswise = false, prefetches = false;
  for (int k = 0; k < self->map->count; k++) {
    if (loop_size(self->map, k) > widest) widest = loop_size(self->map, k);
    crosswise |= is_crosswise(k, self->run, self->rows);
    prefetches |= needs_prefetch(self, k);
  }
  int bytes = prefetches ? TILE_BYTES / 2 : TILE_BYTES;
  if (self->writer) bytes = STREAMED_BYTES;
  if (crosswise) bytes = TILE_BYTES;
  const int capacity = bytes >> ol_size_class(widest);
  if (self->rows->length == 1) return (tile){capacity, 1};
  const int width = (int)OL_MIN(self->run->length, crosswise ? CROSSWISE_WIDTH : capacity);
  return (tile){width, capacity / width};
}

static void run_tiles(const ol_map *map, char *const *data, const ol_axis *run, const ol_axis *rows,
                      ol_writer *writer) {
  OL_SCRATCH(tiling, self, 1);
  self->map = map;
  self->run = run;
  self->rows = rows;
  self->writer = writer;
  ol_converter_init(&self->stages->converter, map->operands[0]->dtype, map->dtypes[0], false);
  for (int k = 1; k < map->count; k++) {
    self->stages[k].source = NULL;
    if (map->dtypes[k] != map->operands[k]->dtype)
      ol_converter_init(&self->stages[k].converter, map->dtypes[k], map->operands[k]->dtype, false);
  }
  const tile most = choose_tile(self);
  for (int64_t row = 0; row < rows->length; row += most.height) {
    for (int64_t column = 0; column < run->length; column += most.width) {
      char *corner[OL_MAX_OPERANDS];
      for (int k = 0; k < map->count; k++)
        corner[k] = data[k] + row * rows->strides[k] + column * run->strides[k];
      run_tile(self, corner,
               (tile){OL_MIN(most.width, run->length - column),
                      OL_MIN(most.height, rows->length - row)});
    }
  }
}

// Whether a loop can read these runs without a buffer.
static bool find_direct_loop(const ol_map *map, const ol_axis *run, ol_element_loop **loop) {
  *loop = map->loop;
  for (int k = 0; k < map->count; k++) {
    if (is_direct(map, k, run)) continue;
    if (!k || run->strides[k] || !map->with_single || *loop != map->loop ||
        map->operands[k]->dtype != map->dtypes[k])
      return false;
    *loop = map->with_single[k - 1];
  }
  return true;
}

static void run_plane(void *context, char *const *data, const ol_axis *run, const ol_axis *rows) {
  const ol_map *map = context;
  ol_element_loop *loop = NULL;
  if (!find_direct_loop(map, run, &loop) || (rows->length > 1 && run->length < SHORT_RUN)) {
    run_tiles(map, data, run, rows, NULL);
    return;
  }
  char *starts[OL_MAX_OPERANDS] = {0};
  for (int k = 0; k < map->count; k++) starts[k] = data[k];
  run_rows(map, loop, starts, rows->strides, (tile){run->length, rows->length});
}

static void stream_plane(void *context, char *const *data, const ol_axis *run,
                         const ol_axis *rows) {
  const ol_map *map = context;
  const ol_tensor *output = map->operands[0];
  // A small plane isn't worth the fence at its end.
  if (run->strides[0] != ol_itemsize(output) || run->length * rows->length < 16 * TILE_BYTES) {
    run_plane(context, data, run, rows);
    return;
  }
  ol_delivery delivery = {.step = run->strides[0], .streams = true};
  ol_converter_init(&delivery.converter, output->dtype, map->dtypes[0], false);
  OL_SCRATCH(ol_writer, writer, 1);
  ol_writer_open(writer, &delivery);
  run_tiles(map, data, run, rows, writer);
  ol_writer_close(writer);
}

// An output that is also an input is in the cache by the time that it is written.
static bool should_stream(const ol_map *map) {
  int64_t bytes = ol_nbytes(map->operands[0]);
  for (int k = 1; k < map->count; k++) {
    if (map->operands[k]->data == map->operands[0]->data) return false;
    if (__builtin_add_overflow(bytes, ol_nbytes(map->operands[k]), &bytes)) return true;
  }
  return ol_should_stream(bytes / 2); // it costs a pass through the buffer, so it pays later
}

static int64_t cost_of_element(const ol_map *map) {
  int64_t bytes = 0;
  for (int k = 0; k < map->count; k++) bytes += map->operands[k]->size > 1 ? loop_size(map, k) : 0;
  return (bytes * map->effort + 1) / 2; // an addition moves bytes twice as fast as the unit of work
}

int64_t ol_map_work(const ol_map *map) {
  return ol_work_of(map->operands[0]->size, cost_of_element(map));
}

// Most small calls have operands in C order and perhaps a number, and need no iterator.
static bool run_if_plain(const ol_map *map) {
  const int64_t size = map->operands[0]->size;
  if (size > TILE_BYTES / (int)sizeof(double)) return false;
  OL_SCRATCH(char, repeated, OL_MAX_OPERANDS *TILE_BYTES);
  char *data[OL_MAX_OPERANDS] = {0};
  ol_element_loop *loop = map->loop;
  for (int k = 0; k < map->count; k++) {
    const ol_strided operand = ol_elements(map->operands[k]);
    const int64_t step = ol_flat_stride(&operand, size), itemsize = loop_size(map, k);
    if (step < 0 || operand.dtype != map->dtypes[k]) return false;
    data[k] = operand.data;
    if (step) continue;
    if (map->with_single && loop == map->loop) {
      loop = map->with_single[k - 1];
    } else {
      data[k] = repeated + k * TILE_BYTES;
      ol_move_plane(&(ol_plane){data[k], operand.data, size, itemsize, 0, 1}, itemsize);
    }
  }
  loop(data, size);
  return true;
}

static void run_any(const ol_map *map) {
  ol_strided operands[OL_MAX_OPERANDS];
  for (int k = 0; k < map->count; k++) operands[k] = ol_elements(map->operands[k]);
  ol_iterate_planes(map->count, operands, cost_of_element(map),
                    should_stream(map) ? stream_plane : run_plane, (void *)map);
}

void ol_map_run(const ol_map *map) {
  if (map->operands[0]->size && !run_if_plain(map)) run_any(map);
}
