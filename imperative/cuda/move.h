// Moves: copies that a device does alone, without the copy engine.
#pragma once

#include "imperative/device/runs.h"
#include "memory/cuda/stream_context.h"

// Whether a device can turn elements of one dtype into the other, where `device` is the side in its
// memory and the other is aligned.
bool ol_can_move(ol_dtype to, ol_dtype from, const ol_strided *device);

// Queues the move on a stream context that the caller holds. The two have one shape, don't overlap,
// and lie in the context's device or its ring; for a byte run, any pinned memory will do.
OL_CHECKED ol_status ol_move(const ol_stream_context *context, const ol_strided *destination,
                             const ol_strided *source);

// Likewise for `(source - mean) / std`, with dtypes that the kernel converts. Each element of
// `table`, which is in the device's memory, is a mean that is followed by its std.
OL_CHECKED ol_status ol_move_normalized(const ol_stream_context *context,
                                        const ol_strided *destination, const ol_strided *source,
                                        const ol_strided *table);

// Whether the driver can fill the destination with the host's `item`, which has its dtype.
bool ol_can_fill(const ol_strided *destination, const void *item);
OL_CHECKED ol_status ol_device_fill(const ol_stream_context *context, const ol_strided *destination,
                                    const void *item);
