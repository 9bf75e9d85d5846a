// Softmax, layer normalisation and cross-entropy of ELEMENT, whose functions are EXP, LOG and,
// for vectors, LOGS.
#include "imperative/ops/loops/lanes_typed.h"

#define row TYPED(row)

// What the terms of one row are made of.
typedef struct row {
  ELEMENT *out;
  const ELEMENT *x, *dy, *weight, *bias;
  ELEMENT centre, scale, offset, slope;
  ELEMENT dx_scale; // `scale` for the row as it was given, if it has been rescaled since
} row;

// Elements `i` on, of which there are `count`. Lanes beyond them must be 0 if they are summed.
typedef vector TYPED(term)(const row *r, int64_t i, int64_t count);

// Blocks are added up in double, so that long rows stay accurate.
OL_INLINE double TYPED(sum_of)(TYPED(term) * term, const row *r, int64_t length) {
  enum { BLOCK = 64 * LANES };
  if (length <= LANES) return add_lanes(term(r, 0, length));
  double total = 0;
  for (int64_t i = 0; i < length;) {
    const int64_t end = length - i < BLOCK ? length : i + BLOCK;
    vector sum = {0};
    for (; i + 2 * LANES <= end; i += 2 * LANES) {
      // Prefetches what is usually the next row.
      ol_prefetch_beyond(r->x + i, length * ITEMSIZE);
      ol_prefetch_beyond(r->x + i + LANES, length * ITEMSIZE);
      sum += term(r, i, LANES) + term(r, i + LANES, LANES);
    }
    for (; i < end; i += LANES) sum += term(r, i, end - i);
    total += add_lanes(sum);
  }
  return total;
}

OL_INLINE void TYPED(write)(TYPED(term) * term, const row *r, int64_t length) {
  int64_t i = 0;
  for (; i + LANES <= length; i += LANES) store(r->out + i, LANES, term(r, i, LANES));
  if (i < length) store(r->out + i, length - i, term(r, i, length - i));
}

// May overlook a NaN, which then reaches the results through the sum.
OL_INLINE ELEMENT TYPED(highest)(const ELEMENT *x, int64_t length) {
  vector top = load(x, length, -INFINITY);
  int64_t i = LANES;
  for (; i + 2 * LANES <= length; i += 2 * LANES)
    top = extreme(true, top, extreme(true, load(x + i, LANES, 0), load(x + i + LANES, LANES, 0)));
  for (; i < length; i += LANES) top = extreme(true, top, load(x + i, length - i, -INFINITY));
  return extreme_lane(true, top);
}

// What would be subnormal is 0: masks are full of such lanes, and EXP is slow on them.
OL_INLINE vector TYPED(exp_or_zero)(vector shifted) {
  const lane_mask matters = ~(shifted < LEAST_EXPONENT);
  return (vector)((lane_mask)EXP((vector)((lane_mask)shifted & matters)) & matters);
}

static inline vector TYPED(exponential)(const row *r, int64_t i, int64_t count) {
  return TYPED(exp_or_zero)(load(r->x + i, count, -INFINITY) - r->centre);
}

static inline vector TYPED(stored_exponential)(const row *r, int64_t i, int64_t count) {
  const vector values = TYPED(exponential)(r, i, count);
  store(r->out + i, count, values);
  return values;
}

static inline vector TYPED(rescaled)(const row *r, int64_t i, int64_t count) {
  return load(r->out + i, count, 0) * r->scale;
}

// Writes `factor * softmax`, and gives the sum of the exponentials.
OL_INLINE ELEMENT TYPED(write_softmax)(row *r, int64_t length, ELEMENT factor) {
  r->centre = TYPED(highest)(r->x, length);
  if (length <= LANES) {
    const vector values = TYPED(exponential)(r, 0, length);
    const ELEMENT sum = add_lanes(values);
    store(r->out, length, values * (factor / sum));
    return sum;
  }
  const ELEMENT sum = (ELEMENT)TYPED(sum_of)(TYPED(stored_exponential), r, length);
  r->scale = factor / sum;
  TYPED(write)(TYPED(rescaled), r, length);
  return sum;
}

// Gives log(sum(exp(x - centre))).
OL_INLINE ELEMENT TYPED(log_of_sum)(row *r, int64_t length) {
  r->centre = TYPED(highest)(r->x, length);
  return LOG((ELEMENT)TYPED(sum_of)(TYPED(exponential), r, length));
}

static void TYPED(softmax)(char *const *rows, int64_t length, const void *unused) {
  (void)unused;
  TYPED(write_softmax)(&(row){(ELEMENT *)rows[0], (ELEMENT *)rows[1]}, length, 1);
}

static inline vector TYPED(log_probability)(const row *r, int64_t i, int64_t count) {
  return (load(r->x + i, count, 0) - r->centre) - r->offset;
}

static void TYPED(log_softmax)(char *const *rows, int64_t length, const void *unused) {
  (void)unused;
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1]};
  r.offset = TYPED(log_of_sum)(&r, length);
  TYPED(write)(TYPED(log_probability), &r, length);
}

// One vector of short rows. Lanes beyond `count` are 0, and harmless.
OL_INLINE void TYPED(softmax_of_lanes)(bool logarithm, vector *held, ELEMENT *y, const ELEMENT *x,
                                       const int64_t *steps, int64_t length, int64_t count) {
  const int64_t y_step = steps[0], x_step = steps[1];
  vector top = splat(-INFINITY), sum = {0};
  for (int64_t i = 0; i < length; i++) {
    held[i] = load(x + i * x_step, count, 0);
    top = extreme(true, top, held[i]);
  }
  for (int64_t i = 0; i < length; i++) {
    const vector power = TYPED(exp_or_zero)(held[i] - top);
    if (!logarithm) held[i] = power;
    sum += power;
  }
  const vector total = logarithm ? LOGS(sum) : 1 / sum;
  for (int64_t i = 0; i < length; i++)
    store(y + i * y_step, count, logarithm ? (held[i] - top) - total : held[i] * total);
}

// Up to BAND vectors of long rows, so that each step along them uses whole cache lines.
static void TYPED(softmax_of_band)(bool logarithm, ELEMENT *y, const ELEMENT *x,
                                   const int64_t *steps, int64_t length, int64_t count) {
  const int64_t y_step = steps[0], x_step = steps[1], width = (count + LANES - 1) / LANES;
  vector tops[BAND], sums[BAND] = {0};
  for (int64_t j = 0; j < width; j++) tops[j] = splat(-INFINITY);
  for (int64_t i = 0; i < length; i++)
    for (int64_t j = 0; j < width; j++)
      tops[j] = extreme(true, tops[j], load(x + i * x_step + j * LANES, count - j * LANES, 0));
  for (int64_t first = 0; first < length; first += OL_INTERLEAVED_BLOCK) {
    vector parts[BAND] = {0};
    for (int64_t i = first; i < length && i < first + OL_INTERLEAVED_BLOCK; i++) {
      for (int64_t j = 0; j < width; j++) {
        const ELEMENT *from = x + i * x_step + j * LANES;
        ol_prefetch_beyond(from, 4 * x_step * ITEMSIZE);
        const vector shifted = load(from, count - j * LANES, 0) - tops[j];
        const vector power = TYPED(exp_or_zero)(shifted);
        store(y + i * y_step + j * LANES, count - j * LANES, logarithm ? shifted : power);
        parts[j] += power;
      }
    }
    for (int64_t j = 0; j < width; j++) sums[j] += parts[j];
  }
  for (int64_t j = 0; j < width; j++) sums[j] = logarithm ? LOGS(sums[j]) : 1 / sums[j];
  for (int64_t i = 0; i < length; i++) {
    for (int64_t j = 0; j < width; j++) {
      ELEMENT *to = y + i * y_step + j * LANES;
      const vector held = load(to, count - j * LANES, 0);
      store(to, count - j * LANES, logarithm ? held - sums[j] : held * sums[j]);
    }
  }
}

OL_INLINE void TYPED(interleaved)(bool logarithm, char *const *rows, const int64_t *steps,
                                  int64_t length, int64_t count) {
  ELEMENT *y = (ELEMENT *)rows[0];
  const ELEMENT *x = (const ELEMENT *)rows[1];
  OL_SCRATCH(vector, held, OL_INTERLEAVED_BLOCK);
  int64_t j = 0;
  for (; length > OL_INTERLEAVED_BLOCK && j < count; j += BAND * LANES)
    TYPED(softmax_of_band)(logarithm, y + j, x + j, steps, length,
                           count - j < BAND * LANES ? count - j : BAND * LANES);
  for (; j + LANES <= count; j += LANES)
    TYPED(softmax_of_lanes)(logarithm, held, y + j, x + j, steps, length, LANES);
  if (j < count) TYPED(softmax_of_lanes)(logarithm, held, y + j, x + j, steps, length, count - j);
}

static void TYPED(softmax_interleaved)(char *const *rows, const int64_t *steps, int64_t length,
                                       int64_t count) {
  TYPED(interleaved)(false, rows, steps, length, count);
}

static void TYPED(log_softmax_interleaved)(char *const *rows, const int64_t *steps, int64_t length,
                                           int64_t count) {
  TYPED(interleaved)(true, rows, steps, length, count);
}

static inline vector TYPED(incoming)(const row *r, int64_t i, int64_t count) {
  const vector dy = load(r->dy + i, count, 0);
  return r->weight ? dy * load(r->weight + i, count, 0) : dy;
}

static inline vector TYPED(softmax_dx)(const row *r, int64_t i, int64_t count) {
  return load(r->x + i, count, 0) * (load(r->dy + i, count, 0) - r->offset);
}

static void TYPED(softmax_gradient)(char *const *rows, int64_t length, const void *unused) {
  (void)unused;
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1], (ELEMENT *)rows[2]};
  r.offset = (ELEMENT)TYPED(sum_of)(TYPED(softmax_dx), &r, length);
  TYPED(write)(TYPED(softmax_dx), &r, length);
}

static inline vector TYPED(log_softmax_dx)(const row *r, int64_t i, int64_t count) {
  return load(r->dy + i, count, 0) - TYPED(exponential)(r, i, count) * r->scale;
}

static void TYPED(log_softmax_gradient)(char *const *rows, int64_t length, const void *unused) {
  (void)unused;
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1], (ELEMENT *)rows[2]};
  r.scale = (ELEMENT)TYPED(sum_of)(TYPED(incoming), &r, length);
  TYPED(write)(TYPED(log_softmax_dx), &r, length);
}

static inline vector TYPED(deviation)(const row *r, int64_t i, int64_t count) {
  return load(r->x + i, count, r->centre) - r->centre;
}

static inline vector TYPED(squared_deviation)(const row *r, int64_t i, int64_t count) {
  const vector deviation = TYPED(deviation)(r, i, count);
  return deviation * deviation;
}

// Sets the centre and gives the variance. Where the mean outweighs the spread, its rounding error
// would show, so a second round corrects it.
OL_INLINE double TYPED(find_variance)(row *r, int64_t length) {
  const double share = 1 / (double)length;
  double variance = 0;
  r->centre = 0;
  for (int round = 0; round < 2; round++) {
    r->centre = (ELEMENT)(r->centre + TYPED(sum_of)(TYPED(deviation), r, length) * share);
    variance = TYPED(sum_of)(TYPED(squared_deviation), r, length) * share;
    if (OL_LIKELY((double)r->centre * r->centre <= 16 * variance)) break;
  }
  return variance;
}

// For a row whose squares leave the dtype's range. A copy that is scaled by a power of two, and so
// exactly, takes its place. It lies in the output, which each element overwrites last.
static OL_COLD void TYPED(measure_rescaled)(ELEMENT *out, const ELEMENT *x, int64_t length,
                                            double epsilon, ELEMENT *measures) {
  row r = {out, x};
  double largest = sqrt(epsilon);
  for (int64_t i = 0; i < length; i++) largest = fmax(largest, fabs((double)r.x[i]));
  int exponent = 0;
  if (isfinite(largest)) (void)frexp(largest, &exponent);
  for (int64_t i = 0; i < length; i++) r.out[i] = (ELEMENT)ldexp(r.x[i], -exponent);
  r.x = r.out;
  const double variance = TYPED(find_variance)(&r, length);
  if (variance == 0 && exponent > 0)
    exponent = 0; // or else epsilon, all that is left, could vanish
  const double scale = 1 / sqrt(variance + ldexp(epsilon, -2 * exponent));
  measures[0] = r.centre;
  measures[1] = (ELEMENT)scale;
  measures[2] = (ELEMENT)ldexp(scale, -exponent);
}

OL_INLINE void TYPED(measure)(row *r, int64_t length, double epsilon) {
  const double total = TYPED(find_variance)(r, length) + epsilon;
  if (OL_LIKELY(total > (IS(float) ? 1e-30 : 1e-290) && total < INFINITY)) {
    r->scale = r->dx_scale = (ELEMENT)(1 / sqrt(total));
    return;
  }
  ELEMENT measures[3]; // apart from `r`, so that that stays in registers
  TYPED(measure_rescaled)(r->out, r->x, length, epsilon, measures);
  r->x = r->out;
  r->centre = measures[0];
  r->scale = measures[1];
  r->dx_scale = measures[2];
}

static inline vector TYPED(normalised)(const row *r, int64_t i, int64_t count) {
  vector values = TYPED(deviation)(r, i, count) * r->scale;
  if (r->weight) values *= load(r->weight + i, count, 0);
  return r->bias ? values + load(r->bias + i, count, 0) : values;
}

static void TYPED(layer_norm)(char *const *rows, int64_t length, const void *parameters) {
  const ol_normalisation *given = parameters;
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1], NULL, given->weight, given->bias};
  TYPED(measure)(&r, length, given->epsilon);
  TYPED(write)(TYPED(normalised), &r, length);
}

static inline vector TYPED(correlation)(const row *r, int64_t i, int64_t count) {
  return TYPED(incoming)(r, i, count) * (TYPED(deviation)(r, i, count) * r->scale);
}

static inline vector TYPED(layer_norm_dx)(const row *r, int64_t i, int64_t count) {
  const vector normalised = TYPED(deviation)(r, i, count) * r->scale;
  return (TYPED(incoming)(r, i, count) - r->offset - normalised * r->slope) * r->dx_scale;
}

static void TYPED(layer_norm_gradient)(char *const *rows, int64_t length, const void *parameters) {
  const ol_normalisation *given = parameters;
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1], (ELEMENT *)rows[2], given->weight};
  TYPED(measure)(&r, length, given->epsilon);
  r.offset = (ELEMENT)(TYPED(sum_of)(TYPED(incoming), &r, length) / (double)length);
  r.slope = (ELEMENT)(TYPED(sum_of)(TYPED(correlation), &r, length) / (double)length);
  TYPED(write)(TYPED(layer_norm_dx), &r, length);
}

static void TYPED(layer_norm_terms)(char *const *rows, int64_t length, const void *parameters) {
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1], (ELEMENT *)rows[2]};
  TYPED(measure)(&r, length, ((const ol_normalisation *)parameters)->epsilon);
  TYPED(write)(TYPED(correlation), &r, length);
}

static void TYPED(loss)(char *const *rows, int64_t length, const void *unused) {
  (void)unused;
  const int64_t label = *(int64_t *)rows[2];
  if (label < 0) return;
  row r = {NULL, (ELEMENT *)rows[0]};
  const ELEMENT offset = TYPED(log_of_sum)(&r, length);
  *(double *)rows[1] = offset - ((double)r.x[label] - r.centre);
}

static void TYPED(loss_and_gradient)(char *const *rows, int64_t length, const void *parameters) {
  const ELEMENT factor = (ELEMENT)(*(const double *)parameters);
  const int64_t label = *(int64_t *)rows[3];
  row r = {(ELEMENT *)rows[0], (ELEMENT *)rows[1]};
  if (label < 0) {
    memset(r.out, 0, (size_t)(length * ITEMSIZE));
    return;
  }
  const ELEMENT offset = LOG(TYPED(write_softmax)(&r, length, factor));
  *(double *)rows[2] = offset - ((double)r.x[label] - r.centre);
  r.out[label] -= factor;
}

static const ol_row_loops TYPED(loops)[OL_ROW_KIND_COUNT] = {
    [OL_ROW_SOFTMAX] = {TYPED(softmax), TYPED(softmax_interleaved)},
    [OL_ROW_LOG_SOFTMAX] = {TYPED(log_softmax), TYPED(log_softmax_interleaved)},
    [OL_ROW_SOFTMAX_GRADIENT] = {TYPED(softmax_gradient)},
    [OL_ROW_LOG_SOFTMAX_GRADIENT] = {TYPED(log_softmax_gradient)},
    [OL_ROW_LAYER_NORM] = {TYPED(layer_norm)},
    [OL_ROW_LAYER_NORM_GRADIENT] = {TYPED(layer_norm_gradient)},
    [OL_ROW_LAYER_NORM_TERMS] = {TYPED(layer_norm_terms)},
    [OL_ROW_LOSS] = {TYPED(loss)},
    [OL_ROW_LOSS_AND_GRADIENT] = {TYPED(loss_and_gradient)},
};

#undef row
#undef ELEMENT
#undef EXP
#undef LOG
#undef LOGS
#undef LEAST_EXPONENT
