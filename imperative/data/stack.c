// Batches of listed samples.
#include "imperative/data/batch.h"

#include <inttypes.h>

ol_status ol_batch_make(const ol_sources *samples, const ol_field *field, const ol_rules *rules,
                        ol_place place, ol_tensor **values, ol_tensor **mask) {
  const int64_t stray = ol_find_device_source(samples);
  if (stray >= 0)
    return ol_fail(OL_ERROR_VALUE, "sample %" PRId64 " must be on a host place, not %s", stray,
                   ol_place_name(ol_source_place(samples, stray)));
  ol_batch batch;
  ol_status status = ol_batch_plan(&batch, samples, field, rules, place);
  if (status == OL_OK) status = ol_batch_allocate(&batch, mask);
  if (status == OL_OK) status = ol_sources_pass(samples);
  return ol_batch_finish(&batch, status == OL_OK ? ol_batch_fill(&batch) : status, values, mask);
}

ol_status ol_batch_stack(int64_t count, const ol_tensor *const *samples, const ol_field *field,
                         ol_place place, ol_tensor **batch, ol_tensor **mask) {
  const ol_field plain = ol_plain_field();
  if (!field) field = &plain;
  ol_sources sources;
  ol_rules rules;
  OL_TRY(ol_sources_of("a batch", count, samples, &sources));
  ol_status status = ol_field_rules(field, &sources, &rules);
  if (status == OL_OK) status = ol_batch_make(&sources, field, &rules, place, batch, mask);
  ol_sources_destroy(&sources);
  return status;
}
