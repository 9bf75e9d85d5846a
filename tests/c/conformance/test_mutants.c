// Proves the kit by mutation: the sound allocators pass, and each fault fails the check for it.
//
//   test_mutants [SEEDS [MUTANT...]]
//
// With SEEDS it tries that many, and also shows that no more basic check fails first.
#include "memory/conformance/checks.h"
#include "memory/util/compiler.h"
#include "tests/c/conformance/mutants.h"
#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>

mutation mutant;

#define AS_CASE(subject, name, check, words) {&subject, #name, words, name, OL_CHECK_##check},
static const struct mutant_case {
  const ol_subject *subject;
  const char *name, *words;
  mutation mutation;
  ol_check check;
} cases[] = {MUTANTS(AS_CASE)};

static uint64_t seeds;
static char **chosen;

static bool is_chosen(const char *name) {
  for (char **word = chosen; word && *word; word++)
    if (!strcmp(*word, name)) return true;
  return !chosen || !*chosen;
}

static void passes_the_sound_allocators(void) {
  mutant = NO_MUTATION;
  for (uint64_t seed = 1; seed <= (seeds ? seeds : 1) && is_chosen("NO_MUTATION"); seed++) {
    for (ol_check check = 0; check < OL_CHECK_COUNT; check++) {
      ASSERT_OK(ol_conformance_check_with(&size_classes, check, &(ol_conformance_options){seed}));
      ASSERT_OK(ol_conformance_check_with(&buffer_heap, check, &(ol_conformance_options){seed}));
      ASSERT_OK(ol_conformance_check_with(&thread_heaps, check, &(ol_conformance_options){seed}));
    }
  }
}

static bool is_caught(const struct mutant_case *which, uint64_t seed) {
  for (const ol_check_entry *entry = ol_checks; seeds && entry->check != which->check; entry++)
    if (ol_conformance_check_with(which->subject, entry->check, &(ol_conformance_options){seed}))
      return false;
  // A race can end in a hang too.
  const bool may_hang = strstr(which->words, "hung") || which->check == OL_CHECK_RACES;
  const ol_conformance_options options = {seed, .deadline = may_hang ? 2 : 0};
  if (ol_conformance_check_with(which->subject, which->check, &options) == OL_OK)
    return ol_fail(false, "it passed");
  return strstr(ol_last_error(), which->words) && !strstr(ol_last_error(), "too slow");
}

static void catches_each_mutant(void) {
  unsigned proven = 0;
  for (const struct mutant_case *which = cases; which < cases + OL_COUNT_OF(cases); which++) {
    proven |= 1U << which->check;
    mutant = which->mutation;
    for (uint64_t seed = 1; seed <= (seeds ? seeds : 1) && is_chosen(which->name); seed++) {
      const bool caught = is_caught(which, seed);
      CU_ASSERT(caught);
      if (!caught || chosen)
        printf("\n%s %s with seed %d: %s\n", which->name, caught ? "caught" : "MISSED", (int)seed,
               ol_last_error());
    }
  }
  CU_ASSERT_EQUAL(proven, (1U << OL_CHECK_COUNT) - 1);
}

int main(int count, char **words) {
  if (count > 1) seeds = strtoull(words[1], NULL, 10), chosen = words + 2;
  CU_TestInfo tests[] = {TEST(passes_the_sound_allocators), TEST(catches_each_mutant),
                         CU_TEST_INFO_NULL};
  return suite_run("mutants", tests);
}
