// Places: where memory lives. Plain values, usable from any thread.
#ifndef ONLOAN_PLACE_H
#define ONLOAN_PLACE_H

#include <onloan/status.h>
#include <stdbool.h>
#include <stdint.h>

OL_EXTERN_C_BEGIN

typedef enum ol_place_kind {
  OL_PLACE_CPU,
  OL_PLACE_SHARED,
  OL_PLACE_CUDA_PINNED,
  OL_PLACE_CUDA,
} ol_place_kind;

enum { OL_MAX_CUDA_DEVICES = 16 };

typedef struct ol_place {
  int32_t kind;   // an ol_place_kind, or one from ol_place_register
  int32_t device; // the id among the devices of that kind; 0 for host memory
} ol_place;

static inline ol_place ol_place_of(ol_place_kind kind, int32_t device) {
  const ol_place place = {kind, device};
  return place;
}

static inline ol_place ol_cpu_place(void) { return ol_place_of(OL_PLACE_CPU, 0); }

static inline bool ol_place_equal(ol_place a, ol_place b) {
  return a.kind == b.kind && a.device == b.device;
}

// Whether the processor can read and write the place's memory. False for an invalid place.
static inline bool ol_place_is_host(ol_place place) {
  // One comparison of both members, since every borrow asks.
  return ((uint64_t)(uint32_t)place.device << 32 | (uint32_t)place.kind) < OL_PLACE_CUDA;
}

// "CPUPlace()", "CUDAPlace(1)" and so on; a static string.
const char *ol_place_name(ol_place place);

OL_EXTERN_C_END
#endif
