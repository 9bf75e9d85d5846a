#include "memory/core/place.h"

const char *ol_place_name(ol_place place) {
  static const char *const names[OL_PLACE_COUNT] = {
      "CPUPlace()",    "SharedPlace()", "CUDAPinnedPlace()", "CUDAPlace(0)",  "CUDAPlace(1)",
      "CUDAPlace(2)",  "CUDAPlace(3)",  "CUDAPlace(4)",      "CUDAPlace(5)",  "CUDAPlace(6)",
      "CUDAPlace(7)",  "CUDAPlace(8)",  "CUDAPlace(9)",      "CUDAPlace(10)", "CUDAPlace(11)",
      "CUDAPlace(12)", "CUDAPlace(13)", "CUDAPlace(14)",     "CUDAPlace(15)",
  };
  return ol_place_is_valid(place) ? names[ol_place_index(place)] : "an invalid place";
}
