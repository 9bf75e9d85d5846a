// Transposition. A tile is read along the source's lines and written along the destination's, so
// each line is fetched once.
#include "imperative/engine/plan.h"
#include "imperative/engine/scratch.h"

enum {
  MAX_SIDE = 512,
  // Less than either of these is better gathered as a pattern.
  MIN_COLUMNS = 8,
  MIN_CONVERTED_PLANE = 192,
  SIDE_BYTES = 1024,
  TILE_BYTES = 64 << 10,
  SMALL_TILE = 1024, // elements; fewer don't repay a tile's overhead

  // Rows that are a multiple of this apart compete for a few of the cache's sets.
  COLLIDING_BYTES = 2048,
  CACHED_WORK = 512 << 10,
};

typedef struct tiling {
  ol_delivery delivery;
  int64_t size;            // of a source element
  int64_t pitch;           // of the staging buffer; 0 if tiles go straight to the destination
  int64_t line_count;      // of `lines`, which only a large copy has
  uintptr_t highest_start; // of a tile whose every column has a whole lane of the source after it
  _Atomic bool failed;     // a thread found no memory
  ol_blocks blocks;
  int64_t lines[MAX_SIDE]; // an offset in each cache line that a column of a tile touches
  int64_t from_columns[MAX_SIDE], from_rows[MAX_SIDE], to_rows[MAX_SIDE], staged_rows[MAX_SIDE];
} tiling;

// A tile's rows, bundled into the lanes that the vector loop loads.
typedef struct lanes {
  int64_t rows;  // that they were made for
  int64_t count; // 0 if the scalar loop is better
  int64_t from[MAX_SIDE], to[4 * MAX_SIDE];
} lanes;

typedef struct workspace {
  lanes lanes;
  ol_open_line open_lines[MAX_SIDE];
  char staging[];
} workspace;

// No lane reaches past the last row, unless all rows together are shorter than one.
static void bundle_rows(const tiling *plan, const int64_t *to_rows, int64_t rows, lanes *bundles) {
  const int shift = ol_size_class(plan->size);
  const int64_t per_lane = OL_LANE_BYTES >> shift, *from_rows = plan->from_rows;
  const int64_t span = from_rows[rows - 1] + plan->size;
  const int64_t last_start = span > OL_LANE_BYTES ? span - OL_LANE_BYTES : 0;
  bundles->rows = rows;
  bundles->count = 0;
  if (!OL_PICK_LEVEL(ol_shuffles)->transpose[shift]) return;
  int64_t count = 0;
  for (int64_t row = 0; row < rows; count++) {
    // With a quarter of the lanes' elements used, or less, vectors gain nothing.
    if ((count + 1) * per_lane > 4 * rows) return;
    const int64_t start = from_rows[row] < last_start ? from_rows[row] : last_start, first = row;
    int64_t *to = bundles->to + count * per_lane;
    bundles->from[count] = start;
    for (int64_t i = 0; i < per_lane; i++)
      to[i] =
          row < rows && from_rows[row] == start + i * plan->size ? to_rows[row++] : OL_UNUSED_ROW;
    if (row == first) return;
  }
  bundles->count = count;
}

static void move_tile(const tiling *plan, ol_tile tile, lanes *bundles) {
  const int size_class = ol_size_class(plan->size);
  if (bundles->rows != tile.rows) bundle_rows(plan, tile.to_rows, tile.rows, bundles);
  const ol_shuffles *loops = OL_PICK_LEVEL(ol_shuffles);
  while (loops && loops->vector_bytes > tile.columns * plan->size) loops = loops->narrower;
  const bool overreaches = tile.from_rows[tile.rows - 1] + plan->size < OL_LANE_BYTES &&
                           (uintptr_t)tile.from > plan->highest_start;
  if (!loops || bundles->count == 0 || overreaches) {
    OL_PICK_LEVEL(ol_moves)->tile[size_class](&tile);
    return;
  }
  tile.rows = bundles->count;
  tile.from_rows = bundles->from;
  tile.to_rows = bundles->to;
  loops->transpose[size_class](&tile);
}

// Rows that are evenly spaced in the destination go to the writer as one plane.
static void deliver_rows(const tiling *plan, ol_writer *writer, char *to, const ol_tile *staged,
                         int64_t row, int64_t count) {
  const ol_plane plane = {.to = to + plan->to_rows[row],
                          .from = staged->to + row * plan->pitch,
                          .columns = staged->columns,
                          .to_step = plan->delivery.step,
                          .from_step = plan->size,
                          .rows = count,
                          .to_pitch = plan->blocks.rows.axes[0].strides[OL_TO],
                          .from_pitch = plan->pitch};
  ol_writer_put_plane(writer, &plane);
}

// Fetches the next tile's source meanwhile, so that memory is read and written at the same time.
static void deliver_tile(const tiling *plan, ol_writer *writer, char *to, const ol_tile *staged,
                         const char *next, ol_open_line *open_lines) {
  const int64_t columns = plan->blocks.columns.block, even = plan->blocks.rows.axes[0].length;
  const int64_t most = plan->delivery.streams ? 1
                       : plan->line_count     ? OL_BATCH_BYTES / plan->pitch + 1
                                              : even;
  for (int64_t row = 0, column = 0, count = 0, left = even; row < staged->rows; row += count) {
    count = OL_MIN(OL_MIN(most, left), staged->rows - row);
    left = left == count ? even : left - count;
    for (; plan->line_count && column * staged->rows < (row + count) * columns; column++)
      ol_prefetch_lines(next + plan->from_columns[column], plan->lines, plan->line_count);
    if (plan->delivery.streams) {
      writer->line = &open_lines[columns == plan->blocks.columns.size ? 0 : row];
      ol_writer_put(writer, to + plan->to_rows[row], staged->to + row * plan->pitch,
                    staged->columns);
    } else {
      deliver_rows(plan, writer, to, staged, row, count);
    }
  }
}

// Leaves the cursor at the next tile, if there is one.
static void copy_tile(const tiling *plan, ol_cursor *at, bool is_last, workspace *space,
                      ol_writer *writer) {
  char *staging = space->staging + (-(uintptr_t)space->staging & (OL_LINE_BYTES - 1));
  char *to = at->data[OL_TO];
  const ol_tile tile = {.to = plan->pitch ? staging : to,
                        .from = at->data[OL_FROM],
                        .rows = ol_group_count(&plan->blocks.rows, at->index[1]),
                        .columns = ol_group_count(&plan->blocks.columns, at->index[0]),
                        .to_rows = plan->pitch ? plan->staged_rows : plan->to_rows,
                        .from_rows = plan->from_rows,
                        .from_columns = plan->from_columns};
  move_tile(plan, tile, &space->lanes);
  if (!is_last) ol_cursor_advance(&plan->blocks.iterator, at, 0, 1);
  if (plan->pitch) deliver_tile(plan, writer, to, &tile, at->data[OL_FROM], space->open_lines);
}

static void copy_tiles(void *context, int64_t begin, int64_t end) {
  tiling *plan = context;
  const int64_t rows = plan->blocks.rows.block, open_lines = plan->delivery.streams ? rows : 0;
  workspace *space = malloc(sizeof *space + (size_t)(plan->pitch * rows) + OL_LINE_BYTES);
  if (!space) {
    plan->failed = true;
    return;
  }
  space->lanes.rows = space->lanes.count = 0;
  memset(space->open_lines, 0, (size_t)open_lines * sizeof(ol_open_line));
  OL_SCRATCH(ol_writer, writer, 1);
  ol_writer_open(writer, &plan->delivery);
  ol_cursor at;
  ol_cursor_seek(&plan->blocks.iterator, &at, begin);
  for (int64_t tile = begin; tile < end; tile++)
    copy_tile(plan, &at, tile == end - 1, space, writer);
  ol_writer_close_with(writer, space->open_lines, open_lines);
  free(space);
}

// Sides of about one length, so that the last tile is no sliver.
static int64_t even_side(int64_t total, int64_t most, int64_t unit) {
  if (total <= most) return most;
  const int64_t side = total / ((total + most - 1) / most) + 1;
  return OL_MIN(most, (side + unit - 1) / unit * unit);
}

static void choose_sides(tiling *plan, const ol_copy_plan *copy, int column_axes) {
  ol_blocks *blocks = &plan->blocks;
  const int shift = ol_size_class(plan->size);
  // Where the source's rows collide, a tile takes few of them; where they are short, many.
  const bool collide = copy->work > CACHED_WORK &&
                       copy->iterator.axes[0].strides[OL_FROM] % (4 * COLLIDING_BYTES) == 0;
  const int64_t step = llabs(copy->iterator.axes[0].strides[OL_FROM]);
  const int64_t columns = step <= 2 * OL_LINE_BYTES
                              ? MAX_SIDE
                              : OL_MIN(MAX_SIDE, (collide ? SIDE_BYTES / 4 : SIDE_BYTES) >> shift);
  ol_blocks_take_columns(blocks, &copy->iterator, column_axes, columns);
  const int64_t width = OL_MIN(columns, blocks->columns.size);
  const int64_t rows =
      OL_MIN(OL_MIN(MAX_SIDE, 2 * SIDE_BYTES >> shift), (TILE_BYTES >> shift) / width);
  // Rows from further off would break up the streams that the processor prefetches.
  ol_blocks_take_rows(blocks, SMALL_TILE / width + 1, step * width, rows);
  ol_blocks_cut(blocks, even_side(blocks->columns.size, columns, OL_LINE_BYTES >> shift),
                even_side(blocks->rows.size, rows, OL_LINE_BYTES >> shift));
  plan->delivery.streams &=
      blocks->columns.block * plan->delivery.converter.to_size >= 4 * OL_LINE_BYTES;
}

static bool needs_staging(const tiling *plan, int64_t work) {
  const ol_delivery *delivery = &plan->delivery;

  const bool rows_collide =
      plan->blocks.rows.axes[0].strides[OL_TO] % COLLIDING_BYTES == 0 && work > CACHED_WORK;
  return !ol_delivery_is_direct(delivery) || rows_collide;
}

// Short rows lie back to back, to be converted together. Long ones take an odd number of lines,
// which spreads them over all of the cache's sets.
static int64_t staging_pitch(int64_t bytes) {
  if (bytes < 4 * OL_LINE_BYTES) return bytes;
  return ((bytes + OL_LINE_BYTES - 1) / OL_LINE_BYTES | 1) * OL_LINE_BYTES;
}

static void limit_loads(tiling *plan, uintptr_t source_end) {
  int64_t last = 0;
  for (int64_t column = 0; column < plan->blocks.columns.block; column++)
    last = plan->from_columns[column] > last ? plan->from_columns[column] : last;
  plan->highest_start = source_end - (uintptr_t)(last + OL_LANE_BYTES);
}

static void plan_tiles(tiling *plan, const ol_copy_plan *copy, int column_axes) {
  const ol_group *columns = &plan->blocks.columns, *rows = &plan->blocks.rows;
  plan->delivery = copy->delivery;
  plan->size = copy->delivery.converter.from_size;

  atomic_init(&plan->failed, false);
  choose_sides(plan, copy, column_axes);
  plan->pitch = copy->is_large || needs_staging(plan, copy->work)
                    ? staging_pitch(columns->block * plan->size)
                    : 0;
  ol_list_offsets(columns->axes, OL_FROM, columns->block, plan->from_columns);

  ol_list_offsets(rows->axes, OL_FROM, rows->block, plan->from_rows);
  ol_list_offsets(rows->axes, OL_TO, rows->block, plan->to_rows);
  for (int64_t row = 0; row < rows->block; row++) plan->staged_rows[row] = row * plan->pitch;
  limit_loads(plan, copy->source_end);
  plan->line_count = copy->is_large ? ol_list_lines(plan->from_rows, rows->block, plan->lines) : 0;
}

// The axes inside the first one that would make good rows. Gives their elements too.
static int count_column_axes(const ol_iterator *iterator, int closest, int64_t *columns) {
  const int most = ol_count_even_axes(iterator, closest);
  const int64_t near = OL_MIN(OL_LINE_BYTES, llabs(iterator->axes[0].strides[OL_FROM]));
  int count = 0;
  for (*columns = 1; count < most; *columns *= iterator->axes[count++].length) {
    const int64_t stride = llabs(iterator->axes[count].strides[OL_FROM]);
    if (*columns >= OL_LANE_BYTES && stride && stride < near) break;
  }
  return count;
}

bool ol_copy_tiles(const ol_copy_plan *copy) {
  const ol_iterator *iterator = &copy->iterator;
  const int closest = ol_find_closest_axis(iterator);
  if (closest < 1) return false;
  int64_t columns = 0;
  const int column_axes = count_column_axes(iterator, closest, &columns);
  const ol_converter *converter = &copy->delivery.converter;
  const int64_t plane = columns * iterator->axes[closest].length;
  if (columns < MIN_COLUMNS || columns * converter->from_size < OL_LANE_BYTES ||
      (converter->step_count && plane < MIN_CONVERTED_PLANE))
    return false;
  tiling *plan = malloc(sizeof *plan);
  if (!plan) return false;
  plan_tiles(plan, copy, column_axes);
  ol_parallel_for(plan->blocks.iterator.size, copy->work, copy_tiles, plan);
  const bool failed = plan->failed;
  free(plan);
  return !failed;
}
