// Gathering by pattern. The destination's innermost axes visit the source in a short pattern that
// repeats at a fixed step: BGR to RGB, planes to pixels, one channel of each pixel, a small step.
#include "imperative/engine/plan.h"
#include "imperative/engine/scratch.h"
#include "imperative/engine/shuffle_masks.h"

enum {
  MAX_PERIOD = 192,
  MAX_ROWS = 64,
  MAX_MASKS = 64,
  ELEMENTS_PER_MASK = 1024,   // with fewer, planning a mask takes longer than it saves
  SOURCE_BLOCK_BYTES = 16384, // what the rows of a block share; it stays in the first-level cache
};

typedef struct pattern {
  ol_delivery delivery;
  int64_t size;                          // of a source element
  int64_t length;                        // the elements of one repeat
  int64_t portion;                       // whole repeats that fit the writer's batch, in elements
  ol_shuffle shuffle;                    // its steps are those of a repeat even if it has no masks
  int64_t overhang;                      // the bytes that a repeat's last vector stores beyond it
  uintptr_t lowest_start, highest_start; // of a repeat whose loads stay within the source
  ol_blocks blocks;
  int64_t offsets[MAX_PERIOD];

  int64_t to_rows[MAX_ROWS], from_rows[MAX_ROWS];
  int64_t lines[MAX_ROWS], line_count; // to prefetch around each period; often none
  ol_shuffle_mask masks[MAX_MASKS];
} pattern;

static void gather_singly(const pattern *plan, char *to, const char *from, int64_t count) {
  OL_PICK_LEVEL(ol_moves)->gather[ol_size_class(plan->size)](to, from, plan->offsets, count);
}

static bool can_shuffle(const pattern *plan, const char *from, int64_t repeat) {
  const uintptr_t start = (uintptr_t)from + (uintptr_t)(repeat * plan->shuffle.from_step);
  return start >= plan->lowest_start && start <= plan->highest_start;
}

// One repeat, or its first `count` elements, where whole vectors would load or store too much.
static void gather_edge(const pattern *plan, char *to, const char *from, int64_t count) {
  if (!can_shuffle(plan, from, 0)) {
    gather_singly(plan, to, from, count);
    return;
  }
  OL_SCRATCH(char, scratch, MAX_MASKS *OL_WIDEST_VECTOR);
  OL_PICK_LEVEL(ol_shuffles)->shuffle(&plan->shuffle, scratch, from, 1);
  memcpy(to, scratch, (size_t)(count * plan->size));
}

// Shuffles the whole repeats that it safely can. Returns how many are done.
static int64_t gather_inside(const pattern *plan, char *to, const char *from, int64_t count) {
  const int64_t to_step = plan->shuffle.to_step, from_step = plan->shuffle.from_step;
  int64_t begin = 0, end = (count * plan->size - plan->overhang) / to_step;
  while (end > 0 && !can_shuffle(plan, from, end - 1)) end--;
  for (; begin < end && !can_shuffle(plan, from, begin); begin++)
    gather_singly(plan, to + begin * to_step, from + begin * from_step, plan->length);
  if (begin >= end) return begin;
  OL_PICK_LEVEL(ol_shuffles)
      ->shuffle(&plan->shuffle, to + begin * to_step, from + begin * from_step, end - begin);
  return end;
}

static void gather(const pattern *plan, char *to, const char *from, int64_t count) {
  int64_t repeat = plan->shuffle.mask_count ? gather_inside(plan, to, from, count) : 0;
  for (; repeat * plan->length < count; repeat++)
    gather_edge(plan, to + repeat * plan->shuffle.to_step, from + repeat * plan->shuffle.from_step,
                OL_MIN(plan->length, count - repeat * plan->length));
}

static void copy_row(const pattern *plan, ol_writer *writer, char *to, const char *from,
                     int64_t count) {
  const int64_t portion = writer->is_direct ? count : plan->portion;
  for (int64_t done = 0; done < count; done += portion) {
    const int64_t part = OL_MIN(portion, count - done);
    gather(plan, ol_writer_claim(writer, to + done * plan->delivery.step, part),
           done ? from + done / plan->length * plan->shuffle.from_step : from, part);
  }
}

static const ol_axis *repeating_axis(const pattern *plan) {
  return &plan->blocks.columns.axes[plan->blocks.columns.axis_count - 1];
}

// Leaves the cursor at the next block, if there is one, and fetches that block's source meanwhile.
static void copy_block(const pattern *plan, ol_cursor *at, bool is_last, ol_writer *writer,
                       ol_open_line *open_lines) {
  const ol_blocks *blocks = &plan->blocks;
  char *to = at->data[OL_TO];
  const char *from = at->data[OL_FROM];
  const int64_t columns = ol_group_count(&blocks->columns, at->index[0]),
                rows = ol_group_count(&blocks->rows, at->index[1]);
  if (!is_last) ol_cursor_advance(&blocks->iterator, at, 0, 1);
  for (int64_t row = 0, period = 0; row < rows; row++) {
    for (; plan->line_count &&
           period * blocks->columns.period * rows < (row + 1) * blocks->columns.block;
         period++)
      ol_prefetch_lines(at->data[OL_FROM] + period * repeating_axis(plan)->strides[OL_FROM],
                        plan->lines, plan->line_count);
    if (plan->delivery.streams && columns < blocks->columns.size) {
      ol_writer_flush(writer);
      writer->line = &open_lines[row];
    }
    copy_row(plan, writer, to + plan->to_rows[row], from + plan->from_rows[row], columns);
  }
}

static void copy_blocks(void *context, int64_t begin, int64_t end) {
  const pattern *plan = context;
  OL_SCRATCH(ol_open_line, open_lines, MAX_ROWS);
  const int64_t open_count = plan->delivery.streams ? plan->blocks.rows.block : 0;
  memset(open_lines, 0, (size_t)open_count * sizeof *open_lines);
  OL_SCRATCH(ol_writer, writer, 1);
  ol_writer_open(writer, &plan->delivery);
  ol_cursor at;
  ol_cursor_seek(&plan->blocks.iterator, &at, begin);
  for (int64_t block = begin; block < end; block++)
    copy_block(plan, &at, block == end - 1, writer, open_lines);
  ol_writer_close_with(writer, open_lines, open_count);
}

static void set_repeat(pattern *plan, int64_t periods) {
  periods = periods < 1 ? 1 : OL_MIN(periods, repeating_axis(plan)->length);
  plan->length = periods * plan->blocks.columns.period;
  plan->shuffle = (ol_shuffle){.masks = plan->masks,
                               .to_step = plan->length * plan->size,
                               .from_step = periods * repeating_axis(plan)->strides[OL_FROM]};
  ol_list_offsets(plan->blocks.columns.axes, OL_FROM, plan->length, plan->offsets);
}

// Vectors load the bytes between the wanted ones too, but none outside the source's reach.
static void limit_loads(pattern *plan, const ol_copy_plan *copy, int vector_bytes) {
  int64_t first = 0, last = 0;
  for (const ol_shuffle_mask *mask = plan->masks; mask < plan->masks + plan->shuffle.mask_count;
       mask++) {
    first = OL_MIN(first, mask->offset);
    last = mask->offset > last ? mask->offset : last;
  }
  plan->lowest_start = copy->source_begin - (uintptr_t)first;
  plan->highest_start = copy->source_end - (uintptr_t)(last + vector_bytes);
}

static bool plan_shuffle(pattern *plan, const ol_copy_plan *copy) {
  const ol_shuffles *loops = OL_PICK_LEVEL(ol_shuffles);
  if (!loops->shuffle || plan->size == OL_MAX_ITEM_SIZE) return false;
  set_repeat(plan, loops->vector_bytes / (plan->blocks.columns.period * plan->size));

  // A mask costs about as much as three elements do singly.
  const int64_t limit = OL_MIN(OL_MIN(MAX_MASKS, plan->length / 3),
                               copy->iterator.size * OL_MIN(plan->size, 2) / ELEMENTS_PER_MASK + 1);
  plan->shuffle.mask_count = ol_plan_shuffle_masks(plan->offsets, plan->length, plan->size,
                                                   loops->vector_bytes, plan->masks, limit);
  plan->overhang = -plan->shuffle.to_step & (loops->vector_bytes - 1);
  limit_loads(plan, copy, loops->vector_bytes);
  return plan->shuffle.mask_count > 0;
}

// The scalar loop is fastest on long repeats.
static void plan_single_moves(pattern *plan) {
  set_repeat(plan, MAX_PERIOD / plan->blocks.columns.period);
  plan->lowest_start = UINTPTR_MAX;
}

// Axes that lie between the repeats in the source become rows, and use its lines while they're
// near.
static void plan_blocks(pattern *plan, bool is_large) {
  ol_blocks *blocks = &plan->blocks;
  const int64_t reach = llabs(repeating_axis(plan)->strides[OL_FROM]),
                period = blocks->columns.period;
  ol_blocks_take_rows(blocks, 0, OL_MIN(reach, 4 * OL_LINE_BYTES), MAX_ROWS);
  int64_t columns = SOURCE_BLOCK_BYTES;
  if (blocks->rows.size > 1)
    columns = SOURCE_BLOCK_BYTES / OL_MIN(reach, 4 * OL_LINE_BYTES) * period;
  // Whole repeats, and whole lines of the destination if there is room.
  const int64_t unit =
      columns >= plan->length * OL_LINE_BYTES ? plan->length * OL_LINE_BYTES : plan->length;
  ol_blocks_cut(blocks, columns > unit ? columns / unit * unit : unit, MAX_ROWS);
  if (blocks->rows.size > 1 &&
      blocks->columns.block * plan->delivery.converter.to_size < 4 * OL_LINE_BYTES)
    plan->delivery.streams = false;
  ol_list_offsets(blocks->rows.axes, OL_TO, blocks->rows.block, plan->to_rows);
  ol_list_offsets(blocks->rows.axes, OL_FROM, blocks->rows.block, plan->from_rows);
  // The processor finds near steps by itself.
  const bool prefetches = is_large && blocks->rows.size > 1 && reach > 4 * OL_LINE_BYTES;
  plan->line_count =
      prefetches ? ol_list_lines(plan->from_rows, blocks->rows.block, plan->lines) : 0;
}

static bool plan_pattern(pattern *plan, const ol_copy_plan *copy, bool must_shuffle) {
  const ol_iterator *whole = &copy->iterator;
  plan->delivery = copy->delivery;
  plan->size = copy->delivery.converter.from_size;

  ol_blocks_take_columns(&plan->blocks, whole, ol_count_even_axes(whole, whole->ndim), MAX_PERIOD);
  if (plan->blocks.columns.size < 32) return false;
  if (!plan_shuffle(plan, copy)) {
    if (must_shuffle || plan->blocks.columns.period == 1) return false;
    plan_single_moves(plan);
  }
  plan->portion = OL_BATCH_BYTES / plan->shuffle.to_step * plan->length;
  plan_blocks(plan, copy->is_large);
  return true;
}

bool ol_copy_pattern(const ol_copy_plan *copy, bool must_shuffle) {
  char *memory = malloc(sizeof(pattern) + _Alignof(pattern)); // quicker than aligned_alloc
  if (!memory) return false;
  pattern *plan = (pattern *)(memory + (-(uintptr_t)memory & (_Alignof(pattern) - 1)));
  const bool suits = plan_pattern(plan, copy, must_shuffle);
  if (suits) ol_parallel_for(plan->blocks.iterator.size, copy->work, copy_blocks, plan);
  free(memory);
  return suits;
}
