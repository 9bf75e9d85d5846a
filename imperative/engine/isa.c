#include "imperative/engine/isa.h"

#include "memory/util/compiler.h"

#include <onloan/execution.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static const char *const level_names[OL_LEVEL_COUNT] = {"baseline", "avx2", "avx512"};

ol_level ol_active_level;
static bool request_is_unknown;

static ol_level best_level(void) {
#ifdef OL_ONLY_LEVEL
  enum { baseline, avx2, avx512 };
  return (ol_level)OL_ONLY_LEVEL;
#else
  __builtin_cpu_init();
  // Every processor with these three has F16C, which older compilers can't ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return OL_LEVEL_BASELINE;
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512vbmi"))
    return OL_LEVEL_AVX2;
  return OL_LEVEL_AVX512;
#endif
}

OL_AT_LOAD void pick_level(void) {
  ol_active_level = best_level();
  const char *request = getenv("ONLOAN_ISA");
  if (!request || !*request) return;
  ol_level level = OL_LEVEL_BASELINE;
  while (level < OL_LEVEL_COUNT && strcmp(request, level_names[level]) != 0) level++;
  request_is_unknown = level == OL_LEVEL_COUNT;
#ifndef OL_ONLY_LEVEL
  if (level < ol_active_level) ol_active_level = level;
#endif
}

ol_status ol_level_check(void) {
  if (!request_is_unknown) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "ONLOAN_ISA must be baseline, avx2 or avx512");
}

const char *ol_get_instruction_set(void) { return level_names[ol_active_level]; }
