#include "imperative/engine/normalizer.h"

#include "imperative/engine/elements.h"
#include "imperative/engine/scratch.h"
#include "memory/os/pages.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

enum {
  SHORTEST_RUN = 64,      // shorter runs get an entry for each element, to keep the vectors full
  SHORTEST_PERIOD = 1536, // such entries are repeated up to this, so that stretches are long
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

static void read_table(char *table, ol_dtype dtype, ol_strided values, const int64_t *shape) {
  int64_t strides[OL_MAX_RANK];
  values.shape = shape;
  ol_c_strides(ol_dtypes[dtype].size, values.ndim, shape, strides);
  ol_copy_elements(&(ol_strided){table, dtype, false, values.ndim, shape, strides}, &values);
}

static double entry_of(const char *table, ol_dtype dtype, int64_t index) {
  return dtype == OL_FLOAT32 ? ((const float *)table)[index] : ((const double *)table)[index];
}

// Multiplying by the reciprocal is within 2 ulp only where that is a normal number.
static ol_status check_tables(ol_normalizer *self, ol_dtype compute) {
  self->multiplies = compute == OL_FLOAT32;
  for (int64_t i = 0; i < self->period; i++) {
    const double mean = entry_of(self->mean, compute, i), std = entry_of(self->scale, compute, i);
    if (!isfinite(mean) || !isfinite(std) || std == 0)
      return ol_fail(
          OL_ERROR_VALUE,
          "mean and std must be finite and std must not be zero, but as %s they hold %g and %g",
          ol_dtypes[compute].name, mean, std);
    self->multiplies &= fabs(std) >= FLT_MIN && fabs(std) <= 1 / FLT_MIN;
  }
  return OL_OK;
}

ol_status ol_normalizer_init(ol_normalizer *self, ol_dtype dtype, ol_dtype compute,
                             const ol_strided *mean, const ol_strided *std) {
  int64_t shape[OL_MAX_RANK];
  choose_shape(self, mean, std, shape);
  // A power of two keeps the stretches aligned alike.
  int64_t repeats = 1;
  while (self->run == 1 && repeats * self->period < SHORTEST_PERIOD) repeats *= 2;
  const size_t bytes = (size_t)self->period * ol_dtypes[compute].size,
               total = bytes * (size_t)repeats, room = ol_round_up(total, OL_LINE_BYTES);
  self->mean = ol_aligned_alloc(OL_LINE_BYTES, 2 * room);
  if (!self->mean) return ol_fail(OL_ERROR_MEMORY, "out of memory for the tables of mean and std");
  self->scale = self->mean + room;
  read_table(self->mean, compute, *mean, shape);
  read_table(self->scale, compute, *std, shape);
  const ol_status status = check_tables(self, compute);
  if (status != OL_OK) {
    ol_normalizer_destroy(self);
    return status;
  }
  for (int64_t i = 0; self->multiplies && i < self->period; i++)
    ((float *)self->scale)[i] = 1 / ((float *)self->scale)[i];
  for (size_t done = bytes; done < total; done *= 2) {
    memcpy(self->mean + done, self->mean, OL_MIN(done, total - done));
    memcpy(self->scale + done, self->scale, OL_MIN(done, total - done));
  }
  self->period *= repeats;
  const ol_normalizers *loops = OL_PICK_LEVEL(ol_normalizers);
  self->loop = self->multiplies        ? loops->multiply_floats
               : compute == OL_FLOAT32 ? loops->divide_floats
                                       : loops->divide_doubles;
  ol_converter_init(&self->narrow, dtype, compute, false);
  return OL_OK;
}

void ol_normalizer_destroy(const ol_normalizer *self) { ol_aligned_free(self->mean); }

void ol_normalize_run(const ol_normalizer *self, const ol_moments *moments,
                      const ol_checker *checker, char *to, const char *from, int64_t count) {
  typedef char buffer[OL_NORMALIZE_AT_ONCE * sizeof(double)];
  OL_SCRATCH(buffer, buffers, 2);
  const ol_converter *narrow = &self->narrow;
  assert(checker->converter.to_size == narrow->from_size && count <= OL_NORMALIZE_AT_ONCE);
  if (checker->converter.step_count || checker->mark) {
    ol_convert_checked(checker, buffers[0], narrow->from_size, from, count);
    from = buffers[0];
  }
  self->loop(narrow->step_count ? buffers[1] : to, from, count, moments);
  if (narrow->step_count)
    ol_convert_run(narrow, to, narrow->to_size, buffers[1], narrow->from_size, count);
}
