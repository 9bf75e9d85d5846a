// Maxima, minima and the positions of maxima of ELEMENT, whose range is LOWEST to HIGHEST.
// A NaN beats every number, and of equals the first wins.
#include "imperative/ops/loops/lanes_typed.h"

OL_INLINE lane_mask TYPED(are_nan)(vector values) {
  const vector same = values;
  return values != same;
}

OL_INLINE bool TYPED(beats)(ELEMENT value, ELEMENT best) {
  return !(value <= best) & !isnan((double)best);
}

OL_INLINE vector TYPED(better)(bool maximum, vector best, vector values) {
  return blend(TYPED(are_nan)(best), best, extreme(maximum, best, values));
}

// A sum of squares that starts at infinity notices a NaN, in fewer steps than comparisons would.
OL_INLINE vector TYPED(track_nan)(vector squares, vector values) {
  return IS(float) || IS(double) ? multiply_add(values, values, squares) : (vector){0};
}

OL_INLINE ELEMENT TYPED(best_of_run)(bool maximum, const ELEMENT *x, int64_t count) {
  enum { CHAINS = 4, STEP = CHAINS * LANES };
  const ELEMENT worst = maximum ? LOWEST : HIGHEST;
  vector best = load(x, count, worst), squares = best;
  if (count > LANES) {
    vector bests[CHAINS] = {best, best, best, best}, sums[CHAINS];
    sums[0] = sums[1] = sums[2] = sums[3] = TYPED(track_nan)(splat(HIGHEST), best);
    int64_t i = 0;
    for (; i + STEP <= count; i += STEP) {
      OL_UNROLLED
      for (int k = 0; k < CHAINS; k++) {
        const vector values = stream(x + i + k * LANES);
        bests[k] = extreme(maximum, bests[k], values);
        sums[k] = TYPED(track_nan)(sums[k], values);
      }
    }
    best = extreme(maximum, extreme(maximum, bests[0], bests[1]),
                   extreme(maximum, bests[2], bests[3]));
    squares = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < count; i += LANES) {
      const vector values = load(x + i, count - i, worst);
      best = extreme(maximum, best, values);
      squares = TYPED(track_nan)(squares, values);
    }
  }
  if (ol_first_set_byte((ol_words)TYPED(are_nan)(squares)) < OL_VECTOR_BYTES)
    return _Generic(worst, float: NAN, double: NAN, default: 0);
  return extreme_lane(maximum, best);
}

OL_INLINE void TYPED(extreme_along)(bool maximum, ELEMENT *best, ol_fold_block block) {
  for (int64_t j = 0; j < block.width; j++) {
    const ELEMENT *x = (const ELEMENT *)(block.data + j * block.stride);
    const ELEMENT found = TYPED(best_of_run)(maximum, x, block.count), old = best[j];
    best[j] = isnan((double)old) ? old : (maximum ? old > found : old < found) ? old : found;
  }
}

OL_INLINE void TYPED(take_runs)(bool maximum, ELEMENT *best, const ELEMENT *const *runs, int64_t j,
                                int64_t count) {
  const vector one =
      TYPED(better)(maximum, load(runs[0] + j, count, 0), load(runs[1] + j, count, 0));
  const vector two =
      TYPED(better)(maximum, load(runs[2] + j, count, 0), load(runs[3] + j, count, 0));
  store(best + j, LANES,
        TYPED(better)(maximum, load(best + j, LANES, 0), TYPED(better)(maximum, one, two)));
}

// Takes four runs at a time, and one of them again where they don't come out even.
OL_INLINE void TYPED(extreme_across)(bool maximum, ELEMENT *best, ol_fold_block block) {
  for (int64_t i = 0; i < block.count; i += 4) {
    const ELEMENT *runs[4];
    OL_UNROLLED
    for (int k = 0; k < 4; k++)
      runs[k] = (const ELEMENT *)(block.data + (i + k < block.count ? i + k : i) * block.stride);
    int64_t j = 0;
    for (; j + LANES <= block.width; j += LANES) TYPED(take_runs)(maximum, best, runs, j, LANES);
    if (j < block.width) TYPED(take_runs)(maximum, best, runs, j, block.width - j);
  }
}

OL_INLINE void TYPED(fill)(ELEMENT *values, int64_t width, ELEMENT value) {
  for (int64_t j = 0; j < width; j += LANES) store(values + j, LANES, splat(value));
}

static void TYPED(start_max)(ol_partial partial, int64_t width) {
  TYPED(fill)(partial.values, width, LOWEST);
}

static void TYPED(start_min)(ol_partial partial, int64_t width) {
  TYPED(fill)(partial.values, width, HIGHEST);
}

static void TYPED(max_along)(ol_partial partial, const ol_fold_block *block) {
  TYPED(extreme_along)(true, partial.values, *block);
}

static void TYPED(min_along)(ol_partial partial, const ol_fold_block *block) {
  TYPED(extreme_along)(false, partial.values, *block);
}

static void TYPED(max_across)(ol_partial partial, const ol_fold_block *block) {
  TYPED(extreme_across)(true, partial.values, *block);
}

static void TYPED(min_across)(ol_partial partial, const ol_fold_block *block) {
  TYPED(extreme_across)(false, partial.values, *block);
}

static void TYPED(merge_max)(ol_partial partial, ol_partial later, int64_t width) {
  TYPED(max_across)(partial, &(ol_fold_block){later.values, 0, width, 1});
}

static void TYPED(merge_min)(ol_partial partial, ol_partial later, int64_t width) {
  TYPED(min_across)(partial, &(ol_fold_block){later.values, 0, width, 1});
}

// Position 0 stays only if nothing beats LOWEST, and then it is the right one.
static void TYPED(start_argmax)(ol_partial partial, int64_t width) {
  TYPED(start_max)(partial, width);
  memset(partial.positions, 0, (size_t)width * sizeof(int64_t));
}

// Gives 0 if another thread has changed the value meanwhile.
OL_INLINE int64_t TYPED(find)(ELEMENT wanted, const ELEMENT *x, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    const vector values = load(x + i, count - i, LOWEST);
    const int byte = ol_first_set_byte((ol_words)((values == wanted) | TYPED(are_nan)(values)));
    if (byte < OL_VECTOR_BYTES) return i + byte / ITEMSIZE;
  }
  return 0;
}

// Finds the block with the maximum at full speed, and searches only that one.
static void TYPED(argmax_along)(ol_partial partial, const ol_fold_block *block) {
  enum { BLOCK = 64 * LANES };
  ELEMENT *best = partial.values;
  const int64_t count = block->count;
  for (int64_t j = 0; j < block->width; j++) {
    const ELEMENT *x = (const ELEMENT *)(block->data + j * block->stride);
    if (count <= LANES) {
      const ELEMENT top = TYPED(best_of_run)(true, x, count);
      if (!TYPED(beats)(top, best[j])) continue;
      best[j] = top;
      partial.positions[j] = block->position + TYPED(find)(top, x, count);
      continue;
    }
    int64_t found = -1;
    for (int64_t i = 0; i < count; i += BLOCK) {
      const ELEMENT top = TYPED(best_of_run)(true, x + i, OL_MIN(count - i, BLOCK));
      if (!TYPED(beats)(top, best[j])) continue;
      best[j] = top;
      found = i;
    }
    if (found >= 0)
      partial.positions[j] =
          block->position + found + TYPED(find)(best[j], x + found, count - found);
  }
}

// `later` holds the positions of the values, or is NULL if they are all at `position`.
OL_INLINE void TYPED(take_better)(ELEMENT *restrict best, int64_t *restrict positions,
                                  const ELEMENT *restrict x, const int64_t *restrict later,
                                  int64_t position, int64_t width) {
  for (int64_t j = 0; j < width; j++) {
    const ELEMENT value = x[j], old = best[j];
    const int64_t here = later ? later[j] : position, before = positions[j];
    const bool wins = TYPED(beats)(value, old);
    best[j] = wins ? value : old;
    positions[j] = wins ? here : before;
  }
}

static void TYPED(argmax_across)(ol_partial partial, const ol_fold_block *block) {
  for (int64_t i = 0; i < block->count; i++) {
    const ELEMENT *x = (const ELEMENT *)(block->data + i * block->stride);
    TYPED(take_better)(partial.values, partial.positions, x, NULL, block->position + i,
                       block->width);
  }
}

static void TYPED(merge_argmax)(ol_partial partial, ol_partial later, int64_t width) {
  if (!later.positions) __builtin_unreachable();
  TYPED(take_better)(partial.values, partial.positions, later.values, later.positions, 0, width);
}

static const ol_fold_loops TYPED(max) = {TYPED(start_max), TYPED(max_along), TYPED(max_across),
                                         TYPED(merge_max)};
static const ol_fold_loops TYPED(min) = {TYPED(start_min), TYPED(min_along), TYPED(min_across),
                                         TYPED(merge_min)};
static const ol_fold_loops TYPED(argmax) = {TYPED(start_argmax), TYPED(argmax_along),
                                            TYPED(argmax_across), TYPED(merge_argmax)};

#undef LOWEST
#undef HIGHEST
