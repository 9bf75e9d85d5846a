// The checks that need one thread.
#include "memory/conformance/checks.h"

#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

enum {
  KIB = 1 << 10,
  MIB = 1 << 20,
  LARGEST_ALIGNMENT = 2 * MIB,
  LARGEST_SWEPT = 8 * KIB,
  NEIGHBOURS = 3,
  CHURN_SLOTS = 96,
  MAX_FAILURE_POINTS = 64,
};

static void allocate(ol_trial *trial, size_t slot, size_t size) {
  ol_run_step(trial, ol_allocation_step(slot, size));
}

static void allocate_as(ol_trial *trial, size_t slot, size_t size, size_t alignment, bool zeroed) {
  ol_run_step(trial, (ol_step){OL_STEP_ALLOCATE, (uint32_t)alignment, size, (uint16_t)slot,
                               .zeroed = zeroed});
}

// The next of `steps` sizes to each doubling, in multiples of 8. Size classes tend to end there.
static size_t next_boundary(size_t size, size_t steps) {
  const size_t power = (size_t)1 << (63 - __builtin_clzll(size));
  return size + OL_MAX(power / steps, 8);
}

static void churn(ol_trial *trial, size_t steps, unsigned bits, bool with_zeroed) {
  ol_generate(trial, (ol_space){with_zeroed ? OL_TRY_ZEROED : 0, bits, CHURN_SLOTS}, steps);
}

static void reallocate(ol_trial *trial, size_t slot, size_t size) {
  ol_run_step(trial, ol_reallocation_step(slot, size));
}

// Returns the least distance between the blocks, which tells where their size class ends.
static size_t allocate_neighbours(ol_trial *trial, size_t size) {
  size_t distance = SIZE_MAX;
  for (size_t slot = 0; slot < NEIGHBOURS; slot++) {
    allocate(trial, slot, size);
    const uintptr_t a = (uintptr_t)trial->slots[slot].block.data;
    const uintptr_t b = slot ? (uintptr_t)trial->slots[slot - 1].block.data : 0;
    if (a && b) distance = OL_MIN(distance, a < b ? b - a : a - b);
  }
  ol_free_slots(trial, 0, NEIGHBOURS, 1);
  return distance;
}

// The sizes on both sides of a boundary, with and without room for a header.
static void straddle(ol_trial *trial, size_t boundary) {
  static const size_t headers[] = {64, 32, 16, 8, 0};
  for (size_t i = 0; i < 2 * OL_COUNT_OF(headers); i++)
    allocate_neighbours(trial, boundary - headers[i / 2] + i % 2);
}

static void sweep_sizes(ol_trial *trial) {
  for (size_t size = 1; size <= LARGEST_SWEPT + 1; size++) allocate_neighbours(trial, size);
  size_t known = 0;
  for (size_t size = LARGEST_SWEPT; size <= 4 * MIB;
       size = next_boundary(size, size < 256 * KIB ? 16 : 4)) {
    allocate_neighbours(trial, size - 1);
    allocate_neighbours(trial, size);
    const size_t distance = allocate_neighbours(trial, size + 1);
    const bool is_class = distance > size + 512 && distance < 2 * size && size < 256 * KIB;
    if (is_class && distance != known) straddle(trial, known = distance);
    if (!(size & (size - 1))) straddle(trial, size);
  }
  for (size_t size = 8 * MIB; size <= 64 * MIB; size *= 2) allocate_neighbours(trial, size + 1);
}

// Enough blocks of each size to reach the end of a slab, and to leave holes in it.
static void fill_slabs(ol_trial *trial) {
  for (size_t size = 8; size <= 32 * KIB; size = next_boundary(size, 4)) {
    const size_t count = OL_MIN((size < KIB ? 80 : 300) * KIB / size, OL_SLOT_COUNT);
    for (size_t slot = 0; slot < count; slot++) allocate(trial, slot, size);
    ol_free_slots(trial, 1, count, 7);
    for (size_t slot = 1; slot < count; slot += 7) allocate(trial, slot, size);
    ol_free_slots(trial, 0, count, 2);
    ol_free_slots(trial, 1, count, 2);
  }
}

static void churn_all_sizes(ol_trial *trial) {
  churn(trial, 3000, 10, false);
  churn(trial, 1500, 16, false);
  churn(trial, 300, 22, false);
}

static void check_overlap(ol_trial *trial) {
  void (*const parts[])(ol_trial *) = {sweep_sizes, fill_slabs, churn_all_sizes};
  for (size_t i = 0; i < OL_COUNT_OF(parts); i++) {
    ol_trial_begin(trial, OL_WATCH_OVERLAP);
    parts[i](trial);
    ol_trial_end(trial);
  }
}

static void check_alignment(ol_trial *trial) {
  static const size_t sizes[] = {1, 24, 100, 100, 1000, 4097, 5000, 70000, 300000, 2500000};
  ol_trial_begin(trial, OL_WATCH_ALIGNMENT);
  for (size_t alignment = 1; alignment <= LARGEST_ALIGNMENT; alignment *= 2)
    for (size_t slot = 0; slot < OL_COUNT_OF(sizes); slot++)
      allocate_as(trial, slot, sizes[slot], alignment, false);
  // Two blocks, since the first in a slab is aligned to anything.
  for (size_t size = 1; size <= 64 * KIB; size = size < KIB ? size + 1 : next_boundary(size, 16))
    for (size_t alignment = 8; alignment <= 4096; alignment *= size % 8 && alignment > 8 ? 512 : 2)
      for (size_t slot = 0; slot < 2; slot++) allocate_as(trial, slot, size, alignment, false);
  // These are plain blocks, since a fault with others is for the realloc check to find.
  for (size_t slot = 0; slot < 2; slot++) allocate(trial, slot, 8);
  for (size_t size = 8; size <= MIB; size = next_boundary(size, 2))
    reallocate(trial, size / 8 % 2, size);
  churn(trial, 600, 18, true);
  ol_trial_end(trial);
}

static void check_zero_size(ol_trial *trial) {
  ol_trial_begin(trial, OL_WATCH_OVERLAP);
  for (size_t step = 0; step < 4 * CHURN_SLOTS; step++)
    allocate_as(trial, step % CHURN_SLOTS, step % 3 ? 0 : 64, (size_t)1 << step % 13, step % 2);
  ol_run_step(trial, (ol_step){OL_STEP_PASS_NULL});
  ol_trial_end(trial);
}

static void reuse_zeroed(ol_trial *trial, size_t dirty_size, size_t size, size_t alignment) {
  allocate_as(trial, 0, dirty_size, alignment, false);
  allocate_as(trial, 0, size, alignment, true);
  ol_free_slots(trial, 0, 1, 1);
}

static void check_zeroing(ol_trial *trial) {
  ol_trial_begin(trial, OL_WATCH_ZEROS);
  for (size_t size = 1; size < KIB; size++) reuse_zeroed(trial, size, size, 1);
  for (size_t size = KIB; size <= 2 * MIB; size = next_boundary(size, size < 256 * KIB ? 8 : 2)) {
    reuse_zeroed(trial, size, size, 1);
    reuse_zeroed(trial, size + 1, size + 1, 1);
    reuse_zeroed(trial, size, size - 1, size % 3 ? 64 : 4096);
  }
  for (size_t size = 4 * MIB + 4099; size < 40 * MIB; size *= 3) reuse_zeroed(trial, size, size, 1);
  churn(trial, 1000, 14, true);
  churn(trial, 300, 20, true);
  ol_trial_end(trial);
}

static void check_accounting(ol_trial *trial) {
  ol_trial_begin(trial, OL_WATCH_COUNTS | OL_WATCH_EVERY_COUNT);
  churn(trial, 600, 17, true);
  churn(trial, 100, 22, true);
  ol_trial_end(trial);
}

static void check_leaks(ol_trial *trial) {
  // Addresses are all that shows a heap's leak of one size class.
  ol_trial_begin(trial, 0);
  for (size_t size = trial->adapter || trial->subject->capacity ? 8 : MIB; size <= MIB;
       size = next_boundary(size, 8))
    ol_run_step(trial, (ol_step){OL_STEP_REUSE, 8, size});
  ol_trial_end(trial);

  ol_trial_begin(trial, OL_WATCH_LEAKS | OL_WATCH_TRIMMED | OL_WATCH_MARKS);
  for (size_t size = 8; size <= 4 * MIB; size = next_boundary(size, size < 256 * KIB ? 4 : 1))
    allocate_neighbours(trial, size);
  for (size_t slot = 0; slot < 2000; slot++) allocate(trial, slot, 100);
  churn(trial, 300, 20, true);
  ol_trial_end(trial);
}

static void check_huge_size(ol_trial *trial) {
  // These wrap around to something small once a header or padding is added.
  static const size_t impossible[] = {SIZE_MAX,        SIZE_MAX - 15,      SIZE_MAX - 63,
                                      SIZE_MAX - 4095, SIZE_MAX - 2 * MIB, SIZE_MAX / 2 + 1,
                                      SIZE_MAX / 2,    SIZE_MAX / 4};
  static const size_t alignments[] = {1, 64, 4096, LARGEST_ALIGNMENT};
  ol_trial_begin(trial, OL_WATCH_OVERLAP | OL_WATCH_COUNTS | OL_WATCH_LEAKS | OL_WATCH_REFUSALS);
  for (size_t i = 0; i < OL_COUNT_OF(impossible); i++)
    for (size_t j = 0; j < 2 * OL_COUNT_OF(alignments); j++)
      allocate_as(trial, 0, impossible[i], alignments[j / 2], j % 2);
  churn(trial, CHURN_SLOTS, 17, false);
  ol_trial_end(trial);

  // This is 100 in 32 bits. Its neighbours show where it really ends.
  ol_trial_begin(trial, OL_WATCH_OVERLAP | OL_WATCH_COUNTS | OL_WATCH_EVERY_COUNT |
                            OL_WATCH_BENEATH | OL_WATCH_HUGE);
  allocate(trial, 1, 100);
  allocate(trial, 0, ((size_t)4 << 30) + 100);
  allocate(trial, 2, 100);
  // Of the sizes that get dirty memory back, this one rounds up to 0 in 32 bits.
  for (int zeroed = 0; zeroed < 2; zeroed++)
    ol_run_unless_slow(trial,
                       (ol_step){OL_STEP_ALLOCATE, 8, ((size_t)4 << 30) - 64, .zeroed = zeroed});
  ol_trial_end(trial);
}

static void allocate_each_kind(ol_trial *trial, size_t first_slot) {
  for (size_t i = 0; i < 11; i++) allocate(trial, first_slot + i, (size_t)3 << 2 * i);
  for (size_t i = 11; i < 17; i++) allocate(trial, first_slot + i, 20000);
  allocate_as(trial, first_slot + 17, 100, 8192, false);
  allocate_as(trial, first_slot + 18, 150000, 64, true);
}

// Asks for the same again afterwards, since a lock that was left held may be one size's alone.
static void check_failure_paths(ol_trial *trial) {
  if (trial->adapter) return; // it has no allocator beneath
  for (size_t i = 0; i < 2 * MAX_FAILURE_POINTS && (!i || trial->injected); i++) {
    ol_trial_begin(trial, OL_WATCH_OVERLAP | OL_WATCH_COUNTS | OL_WATCH_LEAKS);
    ol_run_step(trial, (ol_step){OL_STEP_STARVE, .size = i / 2 + 1, .once = i % 2});
    allocate_each_kind(trial, 0);
    ol_free_slots(trial, 0, 20, 3);
    ol_run_step(trial, (ol_step){OL_STEP_TRIM});
    ol_run_step(trial, (ol_step){OL_STEP_STARVE});
    allocate_each_kind(trial, 20);
    ol_trial_end(trial);
  }
}

static void check_realloc(ol_trial *trial) {
  ol_trial_begin(trial, OL_WATCH_OVERLAP | OL_WATCH_COUNTS | OL_WATCH_LEAKS);
  for (size_t slot = 0; slot < CHURN_SLOTS; slot++) allocate(trial, slot, 1 + slot);
  // Two blocks grow side by side through every small size, and shrink again.
  for (size_t size = 1; size <= 4 * KIB; size++) reallocate(trial, size % 2, size / 2 + 1);
  for (size_t size = 2 * KIB; size < 2 * MIB; size += size / 2) reallocate(trial, 0, size);
  for (size_t size = 2 * MIB; size; size /= 3) reallocate(trial, 0, size);
  ol_generate(trial, (ol_space){OL_TRY_REALLOC, 17, CHURN_SLOTS}, 600);
  ol_trial_end(trial);
}

// Each space has only what the checks up to its own have judged.
enum {
  ANY_SIZE = OL_TRY_ZEROED | OL_TRY_EMPTY | OL_TRY_LARGE | OL_TRY_HUGE,
  ANY_CALL = ANY_SIZE | OL_TRY_REALLOC,
  ANY_STATE = ANY_CALL | OL_TRY_FULL,
  DAMAGE = OL_WATCH_OVERLAP | OL_WATCH_COUNTS | OL_WATCH_BENEATH,
};

const ol_check_entry ol_checks[OL_CHECK_COUNT] = {
    {OL_CHECK_OVERLAP, "overlap", check_overlap, OL_TRY_LARGE, OL_WATCH_OVERLAP},
    {OL_CHECK_ALIGNMENT, "alignment", check_alignment, OL_TRY_LARGE | OL_TRY_MISALIGNED,
     OL_WATCH_ALIGNMENT},
    {OL_CHECK_ZERO_SIZE, "zero size", check_zero_size, OL_TRY_EMPTY | OL_TRY_ZEROED,
     OL_WATCH_OVERLAP},
    {OL_CHECK_ZEROING, "zeroing", check_zeroing, OL_TRY_ZEROED, OL_WATCH_ZEROS},
    {OL_CHECK_ACCOUNTING, "accounting", check_accounting, OL_TRY_ZEROED | OL_TRY_LARGE,
     OL_WATCH_COUNTS | OL_WATCH_EVERY_COUNT | OL_WATCH_USABLE | OL_WATCH_OVERLAP},
    {OL_CHECK_LEAKS, "leaks", check_leaks},
    {OL_CHECK_HUGE_SIZE, "huge size", check_huge_size, ANY_SIZE,
     DAMAGE | OL_WATCH_HUGE | OL_WATCH_REFUSALS},
    {OL_CHECK_REALLOC, "realloc", check_realloc, ANY_CALL, DAMAGE},
    {OL_CHECK_FAILURE_PATHS, "failure paths", check_failure_paths, ANY_STATE,
     DAMAGE | OL_WATCH_REFUSALS},
    {OL_CHECK_CROSS_THREAD, "cross-thread release", ol_check_cross_thread,
     ANY_STATE | OL_TRY_THREADS, DAMAGE},
    {OL_CHECK_RACES, "races", ol_check_races},
};

bool ol_check_applies(ol_check check, const ol_subject *subject) {
  if (check == OL_CHECK_CROSS_THREAD || check == OL_CHECK_RACES)
    return !subject->is_single_threaded;
  return check != OL_CHECK_REALLOC || subject->reallocate;
}
