// Uploads whose rows are written while earlier ones cross, and which the device transposes, widens
// and normalises.
#pragma once

#include "imperative/tensor/shape.h"

typedef struct ol_upload {
  ol_strided source; // pinned, without gaps or reversed axes, and with its first axis outermost
  const ol_strided *mean, *std; // host elements that broadcast to its shape; either may be NULL
  // Writes the source from row `begin` to `end`, exclusive. It gets each row once. May be NULL.
  ol_status (*fill)(void *context, int64_t begin, int64_t end);
  void *context;
} ol_upload;

// Stores `(source - mean) / std` on `place`, computed in ol_kernel_arithmetic. Unless that is a
// plain copy, the kernel must convert the dtypes. Complete on return; passes no gate. Any thread.
OL_CHECKED ol_status ol_upload_rows(ol_place place, const ol_strided *destination,
                                    const ol_upload *upload);
