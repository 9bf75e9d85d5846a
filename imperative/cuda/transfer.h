// Copies to, from and within device memory.
#ifndef OL_IMPERATIVE_CUDA_TRANSFER_H
#define OL_IMPERATIVE_CUDA_TRANSFER_H

#include "imperative/tensor/shape.h"

// ol_copy_elements where at least one place isn't the host's. The two may overlap. Complete on
// return; passes no gate and counts nothing.
OL_CHECKED ol_status ol_transfer_elements(ol_place destination_place, const ol_strided *destination,
                                          ol_place source_place, const ol_strided *source);

// Whether a device converts between the two, and so can normalise from one into the other.
bool ol_device_converts(ol_dtype to, ol_dtype from);

// ol_transfer_elements from the host to `place`, which stores `(source - mean) / std`. The source
// crosses as it is, and the device transposes, converts and computes: in float64 for a destination
// of that dtype, else in float32. `mean` and `std` are host elements that broadcast to the shape,
// and either may be NULL.
OL_CHECKED ol_status ol_upload_normalized(ol_place place, const ol_strided *destination,
                                          const ol_strided *source, const ol_strided *mean,
                                          const ol_strided *std);

#endif
