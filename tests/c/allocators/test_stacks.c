// Runs the conformance kit on every allocator alone, on every pair, and on the facade's chain.
#include "memory/util/compiler.h"
#include "tests/c/allocators/fixtures.h"

#include <onloan/conformance_cunit.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum layer {
  POOL,
  PAGED_POOL,
  LIMIT,
  STATISTICS,
  GUARD,
  PAGED_GUARD,
  FAULTS,
  LAYERS
} layer;

static const char *const names[LAYERS] = {"pool",  "paged pool",  "limit", "statistics",
                                          "guard", "paged guard", "faults"};

typedef struct stack {
  char name[96];
  int height;
  layer layers[LAYERS]; // from the bottom
  ol_allocator *allocators[LAYERS];
} stack;

static ol_status create_layer(layer kind, ol_allocator *beneath, ol_allocator **created) {
  const ol_memory_kind memory =
      kind == PAGED_POOL || kind == PAGED_GUARD ? OL_MEMORY_PAGEABLE : OL_MEMORY_HOST;
  const ol_guard_options guarding = {.memory = memory, .quarantine_size = 1 << 20};
  if (kind == POOL || kind == PAGED_POOL)
    return ol_pool_create(beneath, &(ol_pool_options){.memory = memory}, created);
  if (kind == GUARD || kind == PAGED_GUARD) return ol_guard_create(beneath, &guarding, created);
  if (kind == LIMIT) return ol_limit_create(beneath, (size_t)1 << 31, created);
  return kind == FAULTS ? ol_faults_create(beneath, created)
                        : ol_statistics_create(beneath, created);
}

static ol_status create_stack(void *context, ol_allocator *beneath, ol_allocator **top) {
  stack *self = context;
  for (int i = 0; i < self->height; i++) {
    OL_TRY(create_layer(self->layers[i], beneath, &self->allocators[i]));
    *top = beneath = self->allocators[i];
  }
  return OL_OK;
}

static void destroy_stack(void *context, ol_allocator *top) {
  (void)top;
  stack *self = context;
  for (int i = self->height; i-- > 0;) ol_allocator_destroy(self->allocators[i]);
}

static size_t read_statistics(void *context, ol_allocator *top) {
  (void)context;
  return bytes_in_use(top);
}

static size_t read_allocated(void *context, ol_allocator *top) {
  (void)context, (void)top;
  return (size_t)cpu_stats().allocated;
}

static ol_status register_stack(stack description) {
  static stack stacks[LAYERS * LAYERS + LAYERS + 1];
  static size_t count;
  stack *self = &stacks[count++];
  *self = description;
  for (int i = self->height, length = 0; i-- > 0;)
    length += snprintf(self->name + length, sizeof self->name - (size_t)length, "%s%s",
                       names[self->layers[i]], i ? " on " : "");
  return ol_conformance_register(
      &(ol_subject){.name = self->name,
                    .create = create_stack,
                    .destroy = destroy_stack,
                    .in_use = self->layers[self->height - 1] == STATISTICS ? read_statistics : NULL,
                    .context = self});
}

// Layers that only pass requests on have one behaviour between them, so one stands for all beneath.
static ol_status register_subjects(void) {
  static const layer lower[] = {POOL, PAGED_POOL, PAGED_GUARD, LIMIT};
  for (layer top = 0; top < LAYERS; top++) {
    OL_TRY(register_stack((stack){.height = 1, .layers = {top}}));
    for (size_t i = 0; WITH_PAIRS && i < OL_COUNT_OF(lower); i++)
      OL_TRY(register_stack((stack){.height = 2, .layers = {lower[i], top}}));
  }
  OL_TRY(register_stack(
      (stack){.height = 5, .layers = {PAGED_POOL, PAGED_GUARD, FAULTS, LIMIT, STATISTICS}}));
  OL_TRY(
      ol_conformance_register(&(ol_subject){.name = "system", .allocator = ol_system_allocator()}));
  ol_subject chain = {.name = "CPUPlace", .in_use = read_allocated};
  OL_TRY(ol_place_allocator(ol_cpu_place(), &chain.allocator));
  return ol_conformance_register(&chain);
}

static void the_chain_ends_up_holding_nothing(void) {
  CU_ASSERT(cpu_stats().peak_reserved > 0);
  ol_empty_caches();
  CU_ASSERT_EQUAL(cpu_stats().reserved, 0);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(the_chain_ends_up_holding_nothing), CU_TEST_INFO_NULL};
  return suite_is_ok(register_subjects()) ? suite_run("stacks", tests) : EXIT_FAILURE;
}
