// Sums of ELEMENT. The caller keeps the number of runs small, and adds blocks pairwise.
// Follows extremes_typed.h, which declares the vectors.

// As in NumPy, no accumulator takes more than 16 elements before sums are added in pairs.
static vector TYPED(sum_run)(const ELEMENT *x, int64_t count) {
  enum { CHAINS = 4, STEP = CHAINS * LANES, BLOCK = 16 * STEP };
  if (count > BLOCK) {
    const int64_t half = (count / 2 + BLOCK - 1) / BLOCK * BLOCK;
    const vector first = TYPED(sum_run)(x, half);
    return first + TYPED(sum_run)(x + half, count - half);
  }
  vector sums[CHAINS] = {0}, rest = {0};
  int64_t i = 0;
  for (; i + STEP <= count; i += STEP) {
    OL_UNROLLED
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] += stream(x + i + chain * LANES);
  }
  for (; i < count; i += LANES) rest += load(x + i, count - i, 0);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]) + rest;
}

// Elements that lie apart are added where they are, which is faster than gathering them.
static ELEMENT TYPED(sum_stepped_run)(const ELEMENT *x, int64_t step, int64_t count) {
  enum { CHAINS = 8, BLOCK = 32 * CHAINS };
  if (count > BLOCK) {
    const int64_t half = (count / 2 + BLOCK - 1) / BLOCK * BLOCK;
    const ELEMENT first = TYPED(sum_stepped_run)(x, step, half);
    return first + TYPED(sum_stepped_run)(x + half * step, step, count - half);
  }
  ELEMENT sums[CHAINS] = {0};
  int64_t i = 0;
  for (; i + CHAINS <= count; i += CHAINS) {
    ol_prefetch_beyond(x + i * step, BLOCK * step * ITEMSIZE);
    ol_prefetch_beyond(x + i * step, (BLOCK + CHAINS / 2) * step * ITEMSIZE);
    OL_UNROLLED
    for (int chain = 0; chain < CHAINS; chain++) {
      sums[chain] += x[(i + chain) * step];
    }
  }
  for (; i < count; i++) sums[0] += x[i * step];
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

// With a step of 2, it is faster still to add the gaps too, in lanes of their own.
static ELEMENT TYPED(sum_every_other)(const ELEMENT *x, int64_t count) {
  lane_mask odd;
  for (int lane = 0; lane < LANES; lane++) odd[lane] = -(lane & 1);
  return add_lanes(blend(odd, (vector){0}, TYPED(sum_run)(x, 2 * count - 1)));
}

static void TYPED(sum_along)(ol_partial partial, const ol_fold_block *block) {
  ELEMENT *restrict sums = partial.values;
  const int64_t count = block->count;
  for (int64_t j = 0; j < block->width; j++) {
    const ELEMENT *x = (const ELEMENT *)(block->data + j * block->stride);
    if (block->step == 1)
      sums[j] += add_lanes(count <= LANES ? load(x, count, 0) : TYPED(sum_run)(x, count));
    else
      sums[j] += block->step == 2 ? TYPED(sum_every_other)(x, count)
                                  : TYPED(sum_stepped_run)(x, block->step, count);
  }
}

OL_INLINE void TYPED(add_runs)(ELEMENT *sums, const ELEMENT *x, int64_t step, int runs,
                               int64_t width) {
  vector sum = load(x, width, 0);
  if (runs == 4)
    sum = (sum + load(x + step, width, 0)) +
          (load(x + 2 * step, width, 0) + load(x + 3 * step, width, 0));
  // Partials are padded to whole registers, and whole stores are forwarded to the next load.
  store(sums, LANES, load(sums, LANES, 0) + sum);
}

OL_INLINE void TYPED(add_whole_runs)(ELEMENT *sums, const ELEMENT *x, int64_t step, int runs,
                                     int64_t width) {
  int64_t j = 0;
  for (; j + LANES <= width; j += LANES) TYPED(add_runs)(sums + j, x + j, step, runs, LANES);
  if (j < width) TYPED(add_runs)(sums + j, x + j, step, runs, width - j);
}

static void TYPED(sum_stepped_across)(ELEMENT *restrict sums, const ol_fold_block *block) {
  const int64_t pitch = block->stride / ITEMSIZE, step = block->step, width = block->width;
  const ELEMENT *x = (const ELEMENT *)block->data;
  int64_t i = 0;
  for (; i + 4 <= block->count; i += 4) {
    const ELEMENT *a = x + i * pitch, *b = a + pitch, *c = b + pitch, *d = c + pitch;
    for (int64_t j = 0; j < width; j++)
      sums[j] += (a[j * step] + b[j * step]) + (c[j * step] + d[j * step]);
  }
  for (; i < block->count; i++)
    for (int64_t j = 0; j < width; j++) sums[j] += x[i * pitch + j * step];
}

static void TYPED(sum_across)(ol_partial partial, const ol_fold_block *block) {
  if (block->step != 1) {
    TYPED(sum_stepped_across)(partial.values, block);
    return;
  }
  const ELEMENT *x = (const ELEMENT *)block->data;
  const int64_t step = block->stride / ITEMSIZE, count = block->count, width = block->width;
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    TYPED(add_whole_runs)(partial.values, x + i * step, step, 4, width);
  for (; i < count; i++) TYPED(add_whole_runs)(partial.values, x + i * step, step, 1, width);
}

static void TYPED(start_sums)(ol_partial partial, int64_t width) {
  memset(partial.values, 0, (size_t)(width + LANES - 1) / LANES * OL_VECTOR_BYTES);
}

static void TYPED(merge_sums)(ol_partial partial, ol_partial later, int64_t width) {
  TYPED(add_whole_runs)(partial.values, later.values, 0, 1, width);
}

static const ol_fold_loops TYPED(sum) = {TYPED(start_sums), TYPED(sum_along), TYPED(sum_across),
                                         TYPED(merge_sums)};
