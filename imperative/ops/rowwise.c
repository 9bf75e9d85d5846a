#include "imperative/ops/rowwise.h"

#include "imperative/copy/copy.h"
#include "imperative/ops/operator.h"

#include <inttypes.h>

enum {
  BLOCK_ELEMENTS = 4096,    // of rows that are gathered together
  CROSSING_BLOCK_ROWS = 32, // rows that lie side by side share cache lines
  ELEMENT_COST = 4,         // in item sizes

  ROW_COST = 16, // in elements
};

typedef struct plan {
  const ol_row_job *job;
  const ol_row_loops *loops;
  ol_iterator rows;
  int64_t length, block; // in elements, and in rows
  unsigned gathered;     // a bit for each operand whose rows the loop can't use where they lie
  _Atomic bool exhausted;
} plan;

typedef struct walk {
  const plan *plan;
  char *scratch;
} walk;

static void run_in_place(void *context, char *const *data, const int64_t *strides, int64_t count) {
  const plan *p = ((const walk *)context)->plan;
  char *rows[OL_MAX_OPERANDS];
  for (int64_t i = 0; i < count; i++) {
    for (int k = 0; k < p->job->count; k++) rows[k] = data[k] + i * strides[k];
    p->loops->single(rows, p->length, p->job->parameters);
  }
}

// Copies `count` rows of operand `k` between their own place and `packed`.
static void move_rows(const plan *p, int k, char *own, int64_t stride, char *packed,
                      int64_t count) {
  const ol_tensor *operand = p->job->operands[k];
  const int64_t size = ol_dtypes[p->job->working].size, shape[] = {count, p->length};
  const int64_t own_strides[] = {stride, ol_strides(operand)[p->job->axis]};
  const ol_strided there = {own, operand->dtype, false, 2, shape, own_strides};
  const ol_strided here = {packed, p->job->working, false,
                           2,      shape,           (int64_t[]){p->length * size, size}};
  if (k < p->job->written)
    ol_copy_elements(&there, &here);
  else
    ol_copy_elements(&here, &there);
}

static void run_in_blocks(void *context, char *const *data, const int64_t *strides, int64_t count) {
  const plan *p = ((const walk *)context)->plan;
  const int64_t row_bytes = p->length * ol_dtypes[p->job->working].size;
  for (int64_t first = 0; first < count; first += p->block) {
    const int64_t rows = OL_MIN(count - first, p->block);
    char *starts[OL_MAX_OPERANDS] = {0}, *scratch = ((const walk *)context)->scratch;
    int64_t steps[OL_MAX_OPERANDS];
    for (int k = 0; k < p->job->count; k++) {
      starts[k] = data[k] + first * strides[k];
      steps[k] = strides[k];
      if (!(p->gathered >> k & 1)) continue;
      if (k >= p->job->written) move_rows(p, k, starts[k], strides[k], scratch, rows);
      starts[k] = scratch;
      steps[k] = row_bytes;
      scratch += p->block * row_bytes;
    }
    run_in_place(context, starts, steps, rows);
    for (int k = 0; k < p->job->written; k++)
      if (p->gathered >> k & 1)
        move_rows(p, k, data[k] + first * strides[k], strides[k], starts[k], rows);
  }
}

static void run_rows(void *context, int64_t begin, int64_t end) {
  const plan *p = context;
  ol_iterator_walk(&p->rows, begin, end, run_in_place, &(walk){p});
}

// An input that isn't laid out as the loop needs is moved into the output, and worked on there.
static void run_interleaved(void *context, char *const *data, const int64_t *strides,
                            int64_t count) {
  const plan *p = context;
  const ol_tensor *out = p->job->operands[0], *in = p->job->operands[1];
  const int64_t size = ol_itemsize(out), shape[] = {p->length, count};
  const int64_t out_step = ol_strides(out)[p->job->axis], in_step = ol_strides(in)[p->job->axis];
  const bool moves = in->dtype != out->dtype || strides[1] != size;
  if (moves)
    ol_copy_elements(
        &(ol_strided){data[0], out->dtype, false, 2, shape, (int64_t[]){out_step, size}},
        &(ol_strided){data[1], in->dtype, false, 2, shape, (int64_t[]){in_step, strides[1]}});
  p->loops->interleaved((char *[]){data[0], data[!moves]},
                        (int64_t[]){out_step / size, (moves ? out_step : in_step) / size},
                        p->length, count);
}

static void run_blocks_interleaved(void *context, int64_t begin, int64_t end) {
  const plan *p = context;
  const int64_t last = OL_MIN(end * p->block, p->rows.size);
  ol_iterator_walk(&p->rows, begin * p->block, last, run_interleaved, context);
}

static bool are_interleaved(const plan *p) {
  if (!p->loops->interleaved || p->length > OL_LONGEST_INTERLEAVED || p->rows.axes[0].length < 4)
    return false;
  const int64_t size = ol_dtypes[p->job->working].size, *strides = p->rows.axes[0].strides;
  return p->job->operands[0]->dtype == p->job->working && strides[0] == size &&
         (strides[1] == size ||
          llabs(strides[1]) < llabs(ol_strides(p->job->operands[1])[p->job->axis]));
}

static void run_blocks(void *context, int64_t begin, int64_t end) {
  plan *p = context;
  const int64_t bytes = ol_work_of(p->block * p->length, ol_dtypes[p->job->working].size *
                                                             __builtin_popcount(p->gathered));
  walk own = {p, malloc((size_t)bytes)};
  const int64_t last = OL_MIN(end * p->block, p->rows.size);
  if (own.scratch)
    ol_iterator_walk(&p->rows, begin * p->block, last, run_in_blocks, &own);
  else
    p->exhausted = true;
  free(own.scratch);
}

static void plan_rows(plan *p) {
  const ol_row_job *job = p->job;
  const ol_tensor *first = job->operands[0];
  int64_t shape[OL_MAX_RANK], least = 1;
  for (int axis = 0; axis < first->ndim; axis++) shape[axis] = first->shape[axis];
  p->length = shape[job->axis];
  shape[job->axis] = 1;
  ol_strided operands[OL_MAX_OPERANDS];
  for (int k = 0; k < job->count; k++) {
    operands[k] = ol_elements(job->operands[k]);
    operands[k].ndim = first->ndim;
    operands[k].shape = shape;
  }
  ol_iterator_init(&p->rows, job->count, operands);
  p->gathered = 0;
  for (int k = 0; k < job->count - job->singles; k++) {
    const int64_t step = ol_strides(job->operands[k])[job->axis];
    if (job->operands[k]->dtype == job->working &&
        (step == ol_dtypes[job->working].size || p->length == 1))
      continue;
    p->gathered |= 1U << k;
    if (llabs(p->rows.axes[0].strides[k]) < llabs(step)) least = CROSSING_BLOCK_ROWS;
  }
  if (!p->gathered) return;
  p->block = BLOCK_ELEMENTS / p->length > least ? BLOCK_ELEMENTS / p->length : least;
  if (p->block > 16) p->block -= p->block % 16; // whole vectors, where they cross the rows
  if (p->block > p->rows.axes[0].length) p->block = p->rows.axes[0].length;
}

ol_status ol_for_each_row(const ol_row_job *job) {
  OL_TRY(ol_pass_operands(job->count - job->written, job->operands + job->written));
  if (job->operands[0]->size == 0) return OL_OK;
  const ol_rows *loops = OL_PICK_LEVEL(ol_rows);
  plan p; // too large to clear
  p.job = job;
  p.loops = &(job->working == OL_FLOAT32 ? loops->floats : loops->doubles)[job->kind];
  atomic_init(&p.exhausted, false);
  plan_rows(&p);
  const int64_t work = ol_work_of(
      p.rows.size, ol_work_of(p.length + ROW_COST, ELEMENT_COST * ol_dtypes[job->working].size));
  if (p.gathered)
    ol_parallel_for((p.rows.size + p.block - 1) / p.block, work,
                    are_interleaved(&p) ? run_blocks_interleaved : run_blocks, &p);
  else
    ol_parallel_for(p.rows.size, work, run_rows, &p);
  if (!p.exhausted) return OL_OK;
  return ol_fail(OL_ERROR_MEMORY, "out of memory for gathering rows of length %" PRId64, p.length);
}
