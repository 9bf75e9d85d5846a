#include "memory/conformance/malloc_adapter.h"

#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <errno.h>
#include <stdio.h>

enum { NATURAL_ALIGNMENT = _Alignof(max_align_t), PROMISED_ALIGNMENT = 4096 };

typedef enum function { MALLOC, CALLOC, POSIX_MEMALIGN, ALIGNED_ALLOC, MEMALIGN, NONE } function;

typedef struct call {
  function function;
  size_t first, size; // `first` is a count or an alignment
} call;

// Zeroed requests for the last few sizes stand for products that overflow to something small.
static call choose_calloc(size_t size) {
  static const call overflows[] = {{CALLOC, SIZE_MAX / 2 + 9, 2},
                                   {CALLOC, 8, SIZE_MAX / 8 + 5},
                                   {CALLOC, (size_t)1 << 32, (size_t)1 << 32},
                                   {CALLOC, SIZE_MAX, SIZE_MAX}};
  if (SIZE_MAX - size < OL_COUNT_OF(overflows)) return overflows[SIZE_MAX - size];
  return size % 4 ? (call){CALLOC, 1, size} : (call){CALLOC, size / 4, 4};
}

// Where several functions would do, the size picks one.
static call choose_call(const ol_malloc_functions *has, const ol_step *step) {
  size_t size = step->size;
  if (step->kind == OL_STEP_MISALIGN) return (call){POSIX_MEMALIGN, step->alignment, size};
  if (step->alignment > OL_MIN(OL_MAX(size, 1), NATURAL_ALIGNMENT)) {
    const size_t alignment = OL_MAX(step->alignment, sizeof(void *));
    if (has->aligned_alloc && size % alignment == 0 &&
        (size / alignment % 3 || !has->posix_memalign))
      return (call){ALIGNED_ALLOC, alignment, size};
    if (has->memalign && (size % 4 == 1 || !has->posix_memalign))
      return (call){MEMALIGN, alignment, size};
    if (has->posix_memalign) return (call){POSIX_MEMALIGN, alignment, size};
    if (has->aligned_alloc && size < PTRDIFF_MAX)
      return (call){ALIGNED_ALLOC, alignment, ol_round_up(size, alignment)};
    if (alignment > NATURAL_ALIGNMENT) return (call){NONE};
    size = step->alignment;
  }
  return step->zeroed && has->calloc ? choose_calloc(size) : (call){MALLOC, 0, size};
}

// POSIX lets a failure set the pointer to NULL, and lets a size of 0 fail in any way.
static ol_status call_posix_memalign(const ol_malloc_functions *has, call chosen, void **data) {
  static char untouched;
  const bool is_valid = chosen.first >= sizeof(void *) && !(chosen.first & (chosen.first - 1));
  void *result = &untouched;
  const int error = has->posix_memalign(&result, chosen.first, chosen.size);
  if (!error && result == &untouched) return ol_fail(OL_ERROR_RUNTIME, "gave 0 and no pointer");
  if (!error) *data = result;
  if (error && result && result != &untouched)
    return ol_fail(OL_ERROR_RUNTIME, "failed, yet set the pointer to %p", result);
  if (!is_valid && error != EINVAL) return ol_fail(OL_ERROR_RUNTIME, "gave %d, not EINVAL", error);
  // Libraries give EINVAL for an alignment that they don't support.
  const bool is_excused = error == EINVAL && (!is_valid || chosen.first > PROMISED_ALIGNMENT);
  if (!*data && chosen.size && error != ENOMEM && !is_excused)
    return ol_fail(OL_ERROR_RUNTIME, "gave no block and %d, not ENOMEM", error);
  return OL_OK;
}

static ol_status make_call(const ol_malloc_functions *has, call chosen, void **data) {
  if (chosen.function == POSIX_MEMALIGN) return call_posix_memalign(has, chosen, data);
  if (chosen.function == MALLOC) *data = has->malloc(chosen.size);
  if (chosen.function == CALLOC) *data = has->calloc(chosen.first, chosen.size);
  if (chosen.function == ALIGNED_ALLOC) *data = has->aligned_alloc(chosen.first, chosen.size);
  if (chosen.function == MEMALIGN) *data = has->memalign(chosen.first, chosen.size);
  return OL_OK;
}

ol_status ol_adapter_allocate(const ol_malloc_adapter *self, const ol_step *step, ol_block *block) {
  const ol_malloc_functions *has = &self->functions;
  *block = (ol_block){.size = step->size};
  OL_TRY(make_call(has, choose_call(has, step), &block->data));
  if (!block->data && !step->size) { // as C allows
    ol_step one_byte = *step;
    one_byte.size = 1;
    OL_TRY(make_call(has, choose_call(has, &one_byte), &block->data));
  }
  return block->data ? OL_OK : ol_fail(OL_ERROR_MEMORY, "it returned NULL");
}

ol_step ol_adapter_promise(const ol_malloc_adapter *self, ol_step step) {
  const function chosen =
      step.kind == OL_STEP_ALLOCATE ? choose_call(&self->functions, &step).function : MALLOC;
  step.zeroed = chosen == CALLOC;
  if (chosen != MALLOC && chosen != CALLOC) return step;
  step.alignment = self->least_alignment ? (uint32_t)self->least_alignment : NATURAL_ALIGNMENT;
  while (!self->least_alignment && step.alignment > OL_MAX(step.size, 1)) step.alignment /= 2;
  return step;
}

void ol_adapter_print(const ol_malloc_adapter *self, const ol_step *step,
                      char text[OL_CALL_CAPACITY]) {
  static const char *const formats[] = {[CALLOC] = "calloc(%zu, %zu)",
                                        [POSIX_MEMALIGN] = "posix_memalign(%zu, %zu)",
                                        [ALIGNED_ALLOC] = "aligned_alloc(%zu, %zu)",
                                        [MEMALIGN] = "memalign(%zu, %zu)",
                                        [NONE] = "NULL"};
  const call chosen = self ? choose_call(&self->functions, step) : (call){NONE};
  if (!self)
    (void)snprintf(text, OL_CALL_CAPACITY, "allocate(%zu, alignment %u%s)", step->size,
                   (unsigned)step->alignment, step->zeroed ? ", zeroed" : "");
  else if (chosen.function == MALLOC)
    (void)snprintf(text, OL_CALL_CAPACITY, "malloc(%zu)", chosen.size);
  else
    (void)snprintf(text, OL_CALL_CAPACITY, formats[chosen.function], chosen.first, chosen.size);
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  ((ol_malloc_adapter *)allocator)->functions.free(block->data);
}

static void trim(ol_allocator *allocator) { ((ol_malloc_adapter *)allocator)->functions.trim(1); }

static ol_status reallocate(void *context, ol_allocator *allocator, ol_block *block, size_t size) {
  (void)context;
  void *moved = ((ol_malloc_adapter *)allocator)->functions.realloc(block->data, size);
  if (!moved) return ol_fail(OL_ERROR_MEMORY, "it returned NULL");
  *block = (ol_block){moved, size};
  return OL_OK;
}

void ol_adapter_complete(ol_malloc_adapter *self, ol_subject *subject) {
  static const ol_allocator_ops plain = {"malloc", .free = free_block};
  static const ol_allocator_ops trimming = {"malloc", .free = free_block, .trim = trim};
  const ol_malloc_functions *has = &self->functions;
  const bool aligns = has->posix_memalign || has->aligned_alloc || has->memalign;
  self->allocator.ops = has->trim ? &trimming : &plain;
  subject->reallocate = has->realloc ? reallocate : NULL;
  if (!subject->largest_alignment || !aligns)
    subject->largest_alignment = aligns ? PROMISED_ALIGNMENT : NATURAL_ALIGNMENT;
}
