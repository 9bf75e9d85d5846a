#include "memory/core/place.h"

#include "memory/core/device.h"

#include <stdio.h>
#include <string.h>

enum { DLPACK_CPU = 1 };

typedef struct registered_place {
  ol_place place;
  ol_device device;
  char kind_name[OL_LONGEST_PLACE_NAME + 1], name[OL_LONGEST_PLACE_NAME + sizeof "(2147483647)"];
} registered_place;

static registered_place registered[OL_MAX_REGISTERED_PLACES];
_Atomic int ol_places_in_use = OL_BUILT_IN_PLACES;

ol_place ol_place_at(int index) {
  if (index < OL_PLACE_CUDA || index >= ol_places_in_use) return (ol_place){index, 0};
  if (index < OL_BUILT_IN_PLACES) return (ol_place){OL_PLACE_CUDA, index - OL_PLACE_CUDA};
  return registered[index - OL_BUILT_IN_PLACES].place;
}

bool ol_registered_place_is_valid(ol_place place) {
  const int64_t index = (int64_t)place.kind + place.device;
  return index >= OL_BUILT_IN_PLACES && index < ol_places_in_use &&
         ol_place_equal(ol_place_at((int)index), place);
}

const ol_device *ol_device_of(ol_place place) {
  if (place.kind >= OL_BUILT_IN_PLACES) return &registered[place.kind - OL_BUILT_IN_PLACES].device;
  return place.kind == OL_PLACE_CUDA ? &ol_cuda_device : &ol_pinned_device;
}

const char *ol_place_name(ol_place place) {
  static const char *const names[OL_BUILT_IN_PLACES] = {
      "CPUPlace()",    "SharedPlace()", "CUDAPinnedPlace()", "CUDAPlace(0)",  "CUDAPlace(1)",
      "CUDAPlace(2)",  "CUDAPlace(3)",  "CUDAPlace(4)",      "CUDAPlace(5)",  "CUDAPlace(6)",
      "CUDAPlace(7)",  "CUDAPlace(8)",  "CUDAPlace(9)",      "CUDAPlace(10)", "CUDAPlace(11)",
      "CUDAPlace(12)", "CUDAPlace(13)", "CUDAPlace(14)",     "CUDAPlace(15)",
  };
  if (!ol_place_is_valid(place)) return "an invalid place";
  const int index = ol_place_index(place);
  return index < OL_BUILT_IN_PLACES ? names[index] : registered[index - OL_BUILT_IN_PLACES].name;
}

static bool find_named_kind(const char *name, ol_place *place) {
  for (int index = 0, count = ol_places_in_use; index < count; index++) {
    *place = ol_place_at(index);
    const char *whole = ol_place_name(*place);
    const size_t length = strcspn(whole, "(");
    if (strlen(name) == length && memcmp(name, whole, length) == 0) return true;
  }
  return false;
}

ol_status ol_place_find(const char *name, int32_t id, ol_place *place) {
  ol_place found;
  if (!name || !find_named_kind(name, &found))
    return ol_fail(OL_ERROR_VALUE, "no kind of place is named '%s'; load what registers it first",
                   name ? name : "");
  found.device = id;
  if (!ol_place_is_valid(found)) return ol_fail(OL_ERROR_VALUE, "%s has no device %d", name, id);
  *place = found;
  return OL_OK;
}

bool ol_find_dlpack_kind(int32_t dlpack_type, ol_place *place) {
  for (int index = OL_PLACE_CUDA_PINNED, count = ol_places_in_use; index < count; index++) {
    *place = ol_place_at(index);
    if (dlpack_type && ol_device_of(*place)->dlpack_type == dlpack_type) return true;
  }
  return false;
}

static bool is_identifier(const char *name) {
  const size_t length =
      strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");
  return length && length <= OL_LONGEST_PLACE_NAME && !name[length] && name[0] > '9';
}

static ol_status check_kind(const ol_device *device) {
  if (!device || !device->name || !is_identifier(device->name))
    return ol_fail(OL_ERROR_VALUE, "a device's name must be an identifier of at most %d characters",
                   OL_LONGEST_PLACE_NAME);
  const char *name = device->name;
  const int fences = !!device->create_fence + !!device->poll_fence + !!device->destroy_fence;
  if (!device->open || !device->copy || (fences ? fences != 3 : !device->wait))
    return ol_fail(OL_ERROR_VALUE,
                   "%s needs open and copy, and either wait or all three functions for fences",
                   name);
  ol_place other;
  if (find_named_kind(name, &other))
    return ol_fail(OL_ERROR_VALUE, "there is a place named %s already", name);
  if (device->dlpack_type <= DLPACK_CPU || ol_find_dlpack_kind(device->dlpack_type, &other))
    return ol_fail(OL_ERROR_VALUE, "%s needs a DLPack device type of its own, and %d is not free",
                   name, device->dlpack_type);
  const int room = OL_PLACE_COUNT - ol_places_in_use;
  if (device->count < 1 || device->count > room)
    return ol_fail(OL_ERROR_VALUE, "%s needs at least 1 device, and there is room for %d, not %d",
                   name, room, device->count);
  return OL_OK;
}

ol_status ol_place_add_kind(const ol_device *device, ol_place *place) {
  OL_TRY(check_kind(device));
  const int kind = ol_places_in_use;
  for (int id = 0; id < device->count; id++) {
    registered_place *added = &registered[kind - OL_BUILT_IN_PLACES + id];
    *added = (registered_place){{kind, id}, *device};
    added->device.name = memcpy(added->kind_name, device->name, strlen(device->name));
    (void)snprintf(added->name, sizeof added->name, "%s(%d)", device->name, id);
  }
  ol_places_in_use = kind + device->count;
  *place = (ol_place){kind, 0};
  return OL_OK;
}
