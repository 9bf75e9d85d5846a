// Transfers through a stream context's ring of pinned slots. The copy engine fills or empties one
// slot while the device works on the others, and converts layout and dtype as it does.
#pragma once

#include "imperative/tensor/shape.h"
#include "memory/cuda/stream_context.h"

// The caller holds the context, and must finish it afterwards whatever these return.
OL_CHECKED ol_status ol_stage_to_device(ol_stream_context *context, const ol_strided *device,
                                        const ol_strided *host);
OL_CHECKED ol_status ol_stage_to_host(ol_stream_context *context, const ol_strided *host,
                                      const ol_strided *device);
