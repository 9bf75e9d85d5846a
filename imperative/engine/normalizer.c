#include "imperative/engine/normalizer.h"

#include "imperative/engine/elements.h"
#include "imperative/engine/scratch.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  SHORTEST_RUN = 64,      // shorter runs get an entry for each element, to keep the vectors full
  SHORTEST_PERIOD = 1536, // such entries are repeated up to this, so that segments are long
};

static bool varies(const ol_strided *mean, const ol_strided *std, int axis) {
  return mean->shape[axis] > 1 && (mean->strides[axis] || std->strides[axis]);
}

// The tables cover the axes from the first to the last that a mean or std varies along.
static void choose_shape(ol_normalizer *self, const ol_strided *mean, const ol_strided *std,
                         int64_t *shape) {
  int first = 0, end = mean->ndim;
  while (first < end && !varies(mean, std, first)) first++;
  for (self->run = 1; end > first && !varies(mean, std, end - 1);) self->run *= mean->shape[--end];
  if (first == end) self->run = INT32_MAX;
  if (self->run < SHORTEST_RUN) {
    self->run = 1;
    end = mean->ndim;
  }
  self->period = 1;
  for (int axis = 0; axis < mean->ndim; axis++)
    self->period *= shape[axis] = axis >= first && axis < end ? mean->shape[axis] : 1;
}

// As float64, rounded to `dtype` on the way, as NumPy would have them. `scratch` is as large.
static void read_table(ol_dtype dtype, ol_strided values, const int64_t *shape, int64_t count,
                       double *table, char *scratch) {
  int64_t strides[OL_MAX_RANK];
  values.shape = shape;
  ol_c_strides(ol_dtypes[dtype].size, values.ndim, shape, strides);
  ol_copy_elements(&(ol_strided){scratch, dtype, false, values.ndim, shape, strides}, &values);
  ol_converter converter;
  ol_converter_init(&converter, OL_FLOAT64, dtype, false);
  ol_convert_run(&converter, (char *)table, sizeof *table, scratch, converter.from_size, count);
}

// float32 multiplies by the reciprocal, which is within 2 ulp only where that is a normal number.
static ol_status choose_compute(ol_normalizer *self, const double *mean, const double *std) {
  self->compute = self->dtype == OL_FLOAT64 ? OL_FLOAT64 : OL_FLOAT32;
  for (int64_t i = 0; i < self->period; i++) {
    if (!isfinite(mean[i]) || !isfinite(std[i]) || std[i] == 0)
      return ol_fail(
          OL_ERROR_VALUE,
          "mean and std must be finite and std must not be zero, but as %s they hold %g and %g",
          ol_dtypes[self->dtype].name, mean[i], std[i]);
    if (fabs(std[i]) < FLT_MIN || fabs(std[i]) > 1 / FLT_MIN) self->compute = OL_FLOAT64;
  }
  return OL_OK;
}

static void fill_tables(ol_normalizer *self, const double *mean, const double *std,
                        int64_t repeats) {
  const size_t bytes = (size_t)self->period * ol_dtypes[self->compute].size;
  if (self->compute == OL_FLOAT64) {
    memcpy(self->mean, mean, bytes);
    memcpy(self->scale, std, bytes);
  }
  for (int64_t i = 0; self->compute == OL_FLOAT32 && i < self->period; i++) {
    ((float *)self->mean)[i] = (float)mean[i];
    ((float *)self->scale)[i] = 1 / (float)std[i];
  }
  for (size_t done = bytes, total = bytes * (size_t)repeats; done < total; done *= 2) {
    memcpy(self->mean + done, self->mean, OL_MIN(done, total - done));
    memcpy(self->scale + done, self->scale, OL_MIN(done, total - done));
  }
  self->period *= repeats;
}

ol_status ol_normalizer_init(ol_normalizer *self, ol_dtype dtype, const ol_strided *mean,
                             const ol_strided *std) {
  int64_t shape[OL_MAX_RANK];
  self->dtype = dtype;
  choose_shape(self, mean, std, shape);
  // A power of two keeps the segments aligned alike.
  int64_t repeats = 1;
  while (self->run == 1 && repeats * self->period < SHORTEST_PERIOD) repeats *= 2;
  const size_t count = (size_t)self->period,
               room = ol_round_up(count * (size_t)repeats * sizeof(double), OL_LINE_BYTES);
  self->mean = aligned_alloc(OL_LINE_BYTES,
                             2 * room + ol_round_up(2 * count * sizeof(double), OL_LINE_BYTES));
  if (!self->mean) return ol_fail(OL_ERROR_MEMORY, "out of memory for the tables of mean and std");
  self->scale = self->mean + room;
  double *means = (double *)(self->scale + room), *stds = means + count;
  read_table(dtype, *mean, shape, self->period, means, self->mean);
  read_table(dtype, *std, shape, self->period, stds, self->mean);
  const ol_status status = choose_compute(self, means, stds);
  if (status != OL_OK) {
    ol_normalizer_destroy(self);
    return status;
  }
  fill_tables(self, means, stds, repeats);
  ol_converter_init(&self->widen, self->compute, dtype, false);
  ol_converter_init(&self->narrow, dtype, self->compute, false);
  return OL_OK;
}

void ol_normalizer_destroy(const ol_normalizer *self) { free(self->mean); }

static const char *convert(const ol_converter *converter, char *to, const char *from,
                           int64_t count) {
  if (converter->step_count == 0) return from;
  ol_convert_run(converter, to, converter->to_size, from, converter->from_size, count);
  return to;
}

void ol_normalize_run(const ol_normalizer *self, const ol_moments *moments,
                      const ol_converter *converter, char *to, const char *from, int64_t count) {
  typedef char buffer[OL_NORMALIZE_AT_ONCE * sizeof(double)];
  OL_SCRATCH(buffer, buffers, 2);
  const ol_normalizers *loops = OL_PICK_LEVEL(ol_normalizers);
  from = convert(&self->widen, buffers[1], convert(converter, buffers[0], from, count), count);
  char *normalized = self->compute == self->dtype ? to : buffers[0];
  (self->compute == OL_FLOAT32 ? loops->floats : loops->doubles)(normalized, from, count, moments);
  convert(&self->narrow, to, normalized, count);
}
