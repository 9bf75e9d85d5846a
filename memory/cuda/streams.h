// The other libraries' streams that onloan tracks, and their bits in an allocation's `streams`.
//
// Using a destroyed stream's handle is undefined, and nobody reports a stream's end. So only
// streams that live for ever are tracked: the legacy default stream, which also stands for every
// blocking stream because it waits for them all, and a framework's fixed pool. Any thread.
#pragma once

#include "memory/core/device.h"
#include "memory/cuda/driver.h"

// DLPack's numbers for streams. The positive ones are the driver's handles too.
enum { OL_NO_STREAM = -1, OL_LEGACY_STREAM = 1, OL_PER_THREAD_STREAM = 2 };

enum { OL_MAX_TRACKED_STREAMS = 1 + 128 };

#define OL_LEGACY_HANDLE ((ol_cu_stream)OL_LEGACY_STREAM)
#define OL_LEGACY_BIT UINT64_C(1)
#define OL_TRACKED_STREAMS (~OL_UNKNOWN_STREAM)

// The framework that computes on a device.
typedef struct ol_framework {
  // The calling thread's current stream, or NULL for the legacy one. Needs no GIL. May be NULL.
  ol_cu_stream (*current_stream)(int device);
  int count;
  ol_cu_stream pool[OL_MAX_TRACKED_STREAMS - 1];
} ol_framework;

// By device. Each is set at most once, and lives for ever.
extern const ol_framework *_Atomic ol_frameworks[OL_MAX_CUDA_DEVICES];

// The stream on which the calling thread's framework works; the legacy one if there is none.
ol_cu_stream ol_current_stream(int device);

// Tracked streams are numbered from 0, the legacy one. The highest bit is shared by all the rest.
int ol_count_tracked_streams(int device);
ol_cu_stream ol_tracked_stream(int device, int index);
uint64_t ol_tracked_stream_bit(int index);

// The bit that covers work on `stream`, which is alive, or OL_UNKNOWN_STREAM.
uint64_t ol_stream_bit(int device, ol_cu_stream stream);

// Whether work given to the stream would join or invalidate a graph capture. Inside a CUDA scope.
bool ol_stream_is_capturing(ol_cu_stream stream);
