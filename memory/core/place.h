// The table of places, whose index is also that of every other per-place table. A kind's number is
// the index of its device 0.
#pragma once

#include "memory/util/compiler.h"

#include <onloan/device.h>

enum {
  OL_BUILT_IN_PLACES = OL_PLACE_CUDA + OL_MAX_CUDA_DEVICES,
  OL_PLACE_COUNT = OL_BUILT_IN_PLACES + OL_MAX_REGISTERED_PLACES, // at most
  OL_LONGEST_PLACE_NAME = 40,
};

// The places so far. Their entries never change.
extern _Atomic int ol_places_in_use;

static inline int ol_place_index(ol_place place) { return place.kind + place.device; }

// For an index that isn't in use, an invalid place with that index.
ol_place ol_place_at(int index);

bool ol_registered_place_is_valid(ol_place place);

static inline bool ol_place_is_valid(ol_place place) {
  if (OL_LIKELY(ol_place_is_host(place))) return true;
  if (place.kind == OL_PLACE_CUDA) return (uint32_t)place.device < OL_MAX_CUDA_DEVICES;
  return ol_registered_place_is_valid(place);
}

static inline ol_status ol_place_check(ol_place place) {
  if (ol_place_is_valid(place)) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "there is no place of kind %d with device id %d", place.kind,
                 place.device);
}

// Whether a device can reach the memory, so that ol_device_of has an answer.
static inline bool ol_place_has_device(ol_place place) { return place.kind > OL_PLACE_SHARED; }

const ol_device *ol_device_of(ol_place place);

// The first device of the kind that has this DLDeviceType. Returns false if none has.
bool ol_find_dlpack_kind(int32_t dlpack_type, ol_place *place);

// ol_place_register, for one caller at a time.
OL_CHECKED ol_status ol_place_add_kind(const ol_device *device, ol_place *place);
