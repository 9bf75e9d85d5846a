// What a device can do by itself beyond copying rows. One without these has the host do it all.
#pragma once

#include "imperative/device/runs.h"

// An upload whose rows are written while earlier ones cross.
typedef struct ol_upload {
  // On ol_staging_place, without gaps or reversed axes, and with its first axis outermost.
  ol_strided source;
  const ol_strided *mean, *std; // host elements that broadcast to its shape; either may be NULL
  // Writes the source from row `begin` to `end`, exclusive. It gets each row once. May be NULL.
  ol_status (*fill)(void *context, int64_t begin, int64_t end);
  void *context;
} ol_upload;

typedef struct ol_device_kernels {
  ol_place staging;                // the host memory that it reaches fastest
  bool (*reaches)(ol_placed host); // whether its `copy` takes this memory as it lies
  bool (*converts)(ol_dtype to, ol_dtype from);
  bool (*can_move)(ol_dtype to, ol_dtype from, const ol_strided *source); // within the device
  ol_status (*transfer)(ol_placed to, ol_placed from); // to or from the host, or such a move
  // Returns false unless the device can repeat the host's one element by itself.
  bool (*try_to_fill)(ol_placed to, const ol_strided *element, ol_status *status);
  ol_status (*upload_rows)(ol_place place, const ol_strided *destination, const ol_upload *upload);
} ol_device_kernels;

extern const ol_device_kernels ol_cuda_kernels;

// NULL if the place has none.
const ol_device_kernels *ol_kernels_of(ol_place place);

// The host place from which data best goes to the device.
ol_place ol_staging_place(ol_place device);

// Whether the device itself converts and normalises between these dtypes.
bool ol_device_converts(ol_place device, ol_dtype to, ol_dtype from);

// The dtype that values then pass through, and are normalised in.
static inline ol_dtype ol_kernel_arithmetic(ol_dtype to) {
  return to == OL_FLOAT64 ? OL_FLOAT64 : OL_FLOAT32;
}

// Stores `(source - mean) / std` on `place`. Unless that is a plain copy, the device must convert
// the dtypes. Complete on return; passes no gate. Any thread.
OL_CHECKED ol_status ol_upload_rows(ol_place place, const ol_strided *destination,
                                    const ol_upload *upload);
