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

static void check_stack(stack self, bool with_races) {
  for (int i = self.height, length = 0; i-- > 0;)
    length += snprintf(self.name + length, sizeof self.name - (size_t)length, "%s%s",
                       names[self.layers[i]], i ? " on " : "");
  const ol_subject subject = {.name = self.name,
                              .create = create_stack,
                              .destroy = destroy_stack,
                              .in_use = self.layers[self.height - 1] == STATISTICS ? read_statistics
                                                                                   : NULL,
                              .context = &self};
  for (ol_check check = 0; check < OL_CHECK_COUNT; check++)
    if (with_races || check != OL_CHECK_RACES)
      CU_ASSERT(suite_is_ok(ol_conformance_check(&subject, check)));
}

static void each_layer_alone(void) {
  for (layer top = 0; top < LAYERS; top++)
    check_stack((stack){.height = 1, .layers = {top}}, top == POOL || top == PAGED_POOL);
}

// Layers that only pass requests on have one behaviour between them, so one stands for all.
static void each_pair_of_layers(void) {
  static const layer kinds[] = {POOL, PAGED_POOL, PAGED_GUARD, LIMIT};
  for (size_t top = 0; WITH_PAIRS && top < OL_COUNT_OF(kinds); top++)
    for (size_t i = 0; i < OL_COUNT_OF(kinds); i++)
      check_stack((stack){.height = 2, .layers = {kinds[i], kinds[top]}}, false);
}

// Layers share no state, so one stack races all of them.
static void a_stack_of_every_layer(void) {
  check_stack((stack){.height = 5, .layers = {PAGED_POOL, PAGED_GUARD, FAULTS, LIMIT, STATISTICS}},
              true);
}

static void the_chain_ends_up_holding_nothing(void) {
  ol_subject chain = {.name = "CPUPlace", .in_use = read_allocated};
  ASSERT_OK(ol_place_allocator(ol_cpu_place(), &chain.allocator));
  for (ol_check check = 0; check < OL_CHECK_COUNT; check++)
    ASSERT_OK(
        ol_conformance_check_with(&chain, check, &(ol_conformance_options){.in_process = true}));
  CU_ASSERT(cpu_stats().peak_reserved > 0);
  ol_empty_caches();
  CU_ASSERT_EQUAL(cpu_stats().reserved, 0);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(each_layer_alone), TEST(each_pair_of_layers),
                         TEST(a_stack_of_every_layer), TEST(the_chain_ends_up_holding_nothing),
                         CU_TEST_INFO_NULL};
  const ol_subject system = {.name = "system", .allocator = ol_system_allocator()};
  return suite_is_ok(ol_conformance_register(&system)) ? suite_run("stacks", tests) : EXIT_FAILURE;
}
