// Places as indices into per-place tables.
#pragma once

#include <onloan/place.h>

enum { OL_PLACE_COUNT = OL_PLACE_CUDA + OL_MAX_CUDA_DEVICES };

static inline bool ol_place_is_valid(ol_place place) {
  const uint32_t devices = place.kind == OL_PLACE_CUDA ? OL_MAX_CUDA_DEVICES : 1;
  return (uint32_t)place.kind <= OL_PLACE_CUDA && (uint32_t)place.device < devices;
}

static inline ol_status ol_place_check(ol_place place) {
  if (ol_place_is_valid(place)) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "there is no place of kind %d with device id %d", place.kind,
                 place.device);
}

// Whether a device can reach the memory, so that the place has device hooks.
static inline bool ol_place_has_device(ol_place place) { return place.kind > OL_PLACE_SHARED; }

static inline int ol_place_index(ol_place place) { return place.kind + place.device; }

static inline ol_place ol_place_at(int index) {
  if (index < OL_PLACE_CUDA) return ol_place_of((ol_place_kind)index, 0);
  return ol_place_of(OL_PLACE_CUDA, index - OL_PLACE_CUDA);
}
