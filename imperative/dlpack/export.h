// Exports in either struct.
#pragma once

#include "imperative/dlpack/types.h"

OL_CHECKED ol_status ol_dlpack_export(const ol_tensor *tensor, const ol_dlpack_request *request,
                                      bool legacy, ol_dlpack *managed);

// The allocation that the struct keeps alive, if this copy of the runtime exported it; or NULL.
ol_allocation *ol_dlpack_exported_allocation(ol_dlpack managed);

// Fails with OL_ERROR_BUFFER if an axis is stepped along backwards, which aborts some consumers.
OL_CHECKED ol_status ol_dlpack_refuse_reversed(const ol_tensor *tensor);
