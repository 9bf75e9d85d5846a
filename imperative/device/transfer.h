// Copies to, from and within device memory.
#pragma once

#include "imperative/tensor/shape.h"

// ol_copy_elements where at least one place isn't the host's. The two may overlap. Complete on
// return; passes no gate and counts nothing.
OL_CHECKED ol_status ol_transfer_elements(ol_place destination_place, const ol_strided *destination,
                                          ol_place source_place, const ol_strided *source);
