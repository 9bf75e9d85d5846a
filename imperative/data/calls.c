// The public calls.
#include "imperative/data/batch.h"
#include "imperative/data/gather.h"

#include <inttypes.h>

ol_status ol_batch_stack_padded(int64_t count, const ol_tensor *const *samples,
                                const ol_field *field, const ol_padding *padding, ol_place place,
                                ol_tensor **batch, ol_tensor **mask) {
  ol_batch_spec spec;
  ol_sources sources;
  ol_rules rules;
  ol_contents contents = {0};
  OL_TRY(ol_batch_spec_init(&spec, field, padding, mask));
  OL_TRY(ol_sources_of("a batch", count, samples, &sources));
  for (int64_t i = 0; i < count; i++)
    ol_contents_add(&contents, ol_contents_of(&spec.target, &sources.layouts[i]));
  ol_status status = ol_choose_rules(&spec.target, contents, &rules);
  if (status == OL_OK) status = ol_batch_make(&sources, &spec, &rules, place, batch, mask);
  ol_sources_destroy(&sources);
  return status;
}

ol_status ol_batch_stack(int64_t count, const ol_tensor *const *samples, const ol_field *field,
                         ol_place place, ol_tensor **batch, ol_tensor **mask) {
  return ol_batch_stack_padded(count, samples, field, NULL, place, batch, mask);
}

static ol_status create_rows(const ol_tensor *source, const ol_tensor *offsets, ol_rows **rows) {
  OL_TRY(ol_tensor_check("a gather", source));
  if (!offsets) return ol_rows_create(1, &(ol_row_chunk){source}, rows);
  if (offsets->ndim != 1 || offsets->size == 0)
    return ol_fail(OL_ERROR_VALUE,
                   "offsets must be a vector with one more element than there are samples");
  const int64_t count = offsets->size - 1, *step = ol_strides(offsets);
  ol_tensor *starts = NULL, *ends = NULL;
  ol_status status = ol_tensor_restride(offsets, 0, 1, &count, step, &starts);
  if (status == OL_OK)
    status = ol_tensor_restride(offsets, count ? *step : 0, 1, &count, step, &ends);
  if (status == OL_OK) status = ol_rows_create(1, &(ol_row_chunk){source, starts, ends}, rows);
  ol_tensor_release(starts);
  ol_tensor_release(ends);
  return status;
}

static ol_status gather(const ol_tensor *source, const ol_tensor *offsets, int64_t count,
                        const int64_t *indices, const ol_field *field, const ol_padding *padding,
                        ol_place place, bool queues, ol_tensor **batch, ol_tensor **mask) {
  if (count < 1 || count > PTRDIFF_MAX / 16 || !indices)
    return ol_fail(OL_ERROR_VALUE,
                   "a batch needs at least one index, not %" PRId64 " at address %p", count,
                   (const void *)indices);
  ol_batch_spec spec;
  ol_rows *rows = NULL;
  OL_TRY(ol_batch_spec_init(&spec, field, padding, mask));
  OL_TRY(create_rows(source, offsets, &rows));
  const ol_status status = ol_batch_gather_rows(rows, (ol_row_selection){count, indices, indices},
                                                &spec, place, queues, batch, mask);
  ol_rows_release(rows);
  return status;
}

ol_status ol_batch_gather(const ol_tensor *source, int64_t count, const int64_t *indices,
                          const ol_field *field, ol_place place, ol_tensor **batch,
                          ol_tensor **mask) {
  return gather(source, NULL, count, indices, field, NULL, place, false, batch, mask);
}

ol_status ol_batch_gather_queued(const ol_tensor *source, int64_t count, const int64_t *indices,
                                 const ol_field *field, ol_place place, ol_tensor **batch,
                                 ol_tensor **mask) {
  return gather(source, NULL, count, indices, field, NULL, place, true, batch, mask);
}

ol_status ol_batch_gather_padded(const ol_tensor *source, const ol_tensor *offsets, int64_t count,
                                 const int64_t *indices, const ol_field *field,
                                 const ol_padding *padding, ol_place place, ol_tensor **batch,
                                 ol_tensor **mask) {
  return gather(source, offsets, count, indices, field, padding, place, false, batch, mask);
}
