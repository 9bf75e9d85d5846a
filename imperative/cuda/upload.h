// Uploads whose rows are written while earlier ones cross, and which the device transposes, widens
// and normalises.
#pragma once

#include "imperative/device/kernels.h"

// ol_upload_rows, which has checked the dtypes.
OL_CHECKED ol_status ol_cuda_upload_rows(ol_place place, const ol_strided *destination,
                                         const ol_upload *upload);
