// Tensors to and from DLPack's structs, without Python.
#include "tests/support/suite.h"

#include "memory/async/gate.h"

#include <dlpack/dlpack.h>
#include <onloan/decorators.h>
#include <onloan/dlpack.h>
#include <onloan/facade.h>
#include <onloan/view.h>
#include <pthread.h>
#include <string.h>

static int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
static _Atomic int deletions;

static void count_versioned(DLManagedTensorVersioned *self) { deletions += self != NULL; }
static void count_legacy(DLManagedTensor *self) { deletions += self != NULL; }

static DLManagedTensorVersioned six_numbers(void) {
  static int64_t shape[] = {6};
  deletions = 0;
  return (DLManagedTensorVersioned){{1, 3},
                                    NULL,
                                    count_versioned,
                                    0,
                                    {numbers, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, shape, NULL, 12}};
}

static const int32_t *address_of(const ol_tensor *tensor) {
  ol_access access;
  ASSERT_OK(ol_tensor_acquire(tensor, OL_READ, &access));
  ol_access_release(&access);
  return access.data;
}

static ol_tensor *import(DLManagedTensorVersioned *managed) {
  ol_tensor *tensor = NULL;
  ASSERT_OK(ol_tensor_from_dlpack(managed, &tensor));
  return tensor;
}

static ol_tensor *reversed(const ol_tensor *tensor) {
  ol_tensor *view = NULL;
  ASSERT_OK(ol_tensor_index(tensor, 1, &(ol_index){OL_INDEX_SLICE, -1, INT64_MIN, -1}, &view));
  return view;
}

static void an_import_shares_until_its_last_view_goes(void) {
  DLManagedTensorVersioned managed = six_numbers();
  ol_tensor *tensor = import(&managed), *view = reversed(tensor);
  CU_ASSERT_PTR_EQUAL(address_of(tensor), numbers + 3);
  CU_ASSERT(ol_tensor_size(tensor) == 6 && !ol_tensor_layout(tensor).readonly);
  ol_tensor_release(tensor);
  CU_ASSERT(deletions == 0 && *address_of(view) == 8);
  ol_tensor_release(view);
  CU_ASSERT_EQUAL(deletions, 1);
}

static void flagged_and_legacy_structs_are_read_only(void) {
  DLManagedTensorVersioned managed = six_numbers();
  DLManagedTensor legacy = {managed.dl_tensor, NULL, count_legacy};
  managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  managed.deleter = NULL;
  ol_tensor *tensors[2] = {import(&managed)};
  ASSERT_OK(ol_tensor_from_legacy_dlpack(&legacy, &tensors[1]));
  for (int i = 0; i < 2; i++) {
    ol_access access;
    ASSERT_FAILS(ol_tensor_acquire(tensors[i], OL_WRITE, &access), OL_ERROR_READONLY, "read-only");
    ol_tensor_release(tensors[i]);
  }
  CU_ASSERT_EQUAL(deletions, 1);
}

static void a_refused_struct_stays_the_callers(void) {
  ol_tensor *tensor = NULL;
  DLManagedTensorVersioned managed = six_numbers();
  managed.dl_tensor.strides = (int64_t[]){INT64_MAX / 4};
  ASSERT_FAILS(ol_tensor_from_dlpack(&managed, &tensor), OL_ERROR_BUFFER, "address space");
  managed.dl_tensor.dtype.lanes = 4;
  ASSERT_FAILS(ol_tensor_from_dlpack(&managed, &tensor), OL_ERROR_TYPE, "lanes 4");
  managed.dl_tensor.device.device_type = kDLMetal;
  ASSERT_FAILS(ol_tensor_from_dlpack(&managed, &tensor), OL_ERROR_BUFFER, "Metal");
  managed.version.major = 2;
  ASSERT_FAILS(ol_tensor_from_dlpack(&managed, &tensor), OL_ERROR_BUFFER, "version 2.3");
  ASSERT_FAILS(ol_tensor_from_legacy_dlpack(NULL, &tensor), OL_ERROR_VALUE, "NULL");
  CU_ASSERT(!tensor && deletions == 0);
  ol_dlpack_release(&managed);
  ol_dlpack_release(NULL);
  ol_legacy_dlpack_release(NULL);
  CU_ASSERT_EQUAL(deletions, 1);
}

static void unaligned_memory_is_copied_and_a_failed_copy_takes_nothing(void) {
  ol_allocator *faults = NULL;
  ol_tensor *tensor = NULL;
  DLManagedTensorVersioned managed = six_numbers();
  managed.dl_tensor.byte_offset = 1;
  ASSERT_OK(ol_faults_create(ol_system_allocator(), &faults));
  ASSERT_OK(ol_faults_arm(faults, 1, 2));
  ASSERT_OK(ol_place_install(ol_cpu_place(), faults));
  CU_ASSERT_EQUAL(ol_tensor_from_dlpack(&managed, &tensor), OL_ERROR_MEMORY);
  CU_ASSERT_EQUAL(deletions, 0);
  ASSERT_OK(ol_place_install(ol_cpu_place(), NULL));
  ol_allocator_destroy(faults);

  tensor = import(&managed);
  CU_ASSERT(deletions == 1 && memcmp(address_of(tensor), (char *)numbers + 1, 24) == 0);
  ol_tensor_release(tensor);
}

static void every_dtype_returns_to_its_own_allocation(void) {
  for (ol_dtype dtype = 0; dtype < OL_DTYPE_COUNT; dtype++) {
    ol_tensor *tensor = NULL;
    DLManagedTensorVersioned *managed = NULL;
    ASSERT_OK(ol_tensor_create(ol_cpu_place(), dtype, 2, (int64_t[]){2, 3}, &tensor));
    ASSERT_OK(ol_tensor_to_dlpack(tensor, NULL, &managed));
    const DLTensor *described = &managed->dl_tensor;
    CU_ASSERT(managed->version.major == 1 && managed->version.minor == 3 && managed->flags == 0);
    CU_ASSERT(described->strides[0] == 3 && described->strides[1] == 1);
    CU_ASSERT(described->data == address_of(tensor) && described->byte_offset == 0);
    CU_ASSERT_TRUE(ol_gate_has_outside_writers(ol_tensor_allocation(tensor)));
    ol_tensor *again = import(managed);
    CU_ASSERT_EQUAL(ol_tensor_layout(again).dtype, dtype);
    CU_ASSERT_PTR_EQUAL(ol_tensor_allocation(again), ol_tensor_allocation(tensor));
    CU_ASSERT_FALSE(ol_gate_is_exposed(ol_tensor_allocation(tensor)));
    ol_tensor_release(again);
    ol_tensor_release(tensor);
  }
}

static void an_export_copies_only_where_sharing_would_hurt(void) {
  DLManagedTensorVersioned source = six_numbers(), *managed = NULL;
  DLManagedTensor *legacy = NULL;
  ol_tensor *tensor = import(&source), *backwards = reversed(tensor);
  const ol_dlpack_request never = {.copy = OL_COPY_NEVER}, reading = {OL_DLPACK_FOR_READ},
                          both = {OL_DLPACK_FOR_READ, OL_COPY_NEVER};
  ASSERT_OK(ol_tensor_to_dlpack(backwards, NULL, &managed));
  CU_ASSERT_EQUAL(managed->flags, DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED);
  CU_ASSERT_EQUAL(memcmp(managed->dl_tensor.data, (int32_t[]){8, 7, 6, 5, 4, 3}, 24), 0);
  ol_dlpack_release(managed);
  ASSERT_OK(ol_tensor_to_dlpack(backwards, &never, &managed));
  CU_ASSERT(managed->dl_tensor.data == numbers + 8 && managed->dl_tensor.strides[0] == -1);
  ol_dlpack_release(managed);
  ASSERT_FAILS(ol_tensor_to_dlpack(backwards, &(ol_dlpack_request){OL_DLPACK_FOR_WRITE}, &managed),
               OL_ERROR_BUFFER, "negative strides");

  ASSERT_OK(ol_tensor_to_legacy_dlpack(tensor, NULL, &legacy));
  CU_ASSERT_PTR_EQUAL(legacy->dl_tensor.data, numbers + 3);
  ol_legacy_dlpack_release(legacy);
  ASSERT_OK(ol_tensor_to_legacy_dlpack(tensor, &reading, &legacy));
  CU_ASSERT(legacy->dl_tensor.data != numbers + 3 && *(int32_t *)legacy->dl_tensor.data == 3);
  ol_legacy_dlpack_release(legacy);
  ASSERT_FAILS(ol_tensor_to_legacy_dlpack(tensor, &both, &legacy), OL_ERROR_COPY_NEEDED, "legacy");
  ol_tensor_release(backwards);
  ol_tensor_release(tensor);
  CU_ASSERT_EQUAL(deletions, 1);
}

static void bad_requests_name_the_cause(void) {
  DLManagedTensorVersioned source = six_numbers(), *managed = NULL;
  ol_tensor *tensor = import(&source);
  const ol_dlpack_request unknown = {.use = 7}, nowhere = {.place = &(ol_place){9, 0}},
                          contrary = {OL_DLPACK_FOR_WRITE, OL_COPY_ALWAYS};
  ASSERT_FAILS(ol_tensor_to_dlpack(NULL, NULL, &managed), OL_ERROR_VALUE, "NULL");
  ASSERT_FAILS(ol_tensor_to_dlpack(tensor, &unknown, &managed), OL_ERROR_VALUE, "use 7");
  ASSERT_FAILS(ol_tensor_to_dlpack(tensor, &nowhere, &managed), OL_ERROR_VALUE, "no place");
  ASSERT_FAILS(ol_tensor_to_dlpack(tensor, &contrary, &managed), OL_ERROR_VALUE, "never copies");
  ol_tensor_release(tensor);
}

static void *pass_around_and_drop(void *tensor) {
  for (int round = 0; round < 2000; round++) {
    DLManagedTensorVersioned *managed = NULL;
    ol_tensor *again = NULL;
    if (ol_tensor_to_dlpack(tensor, NULL, &managed) != OL_OK ||
        ol_tensor_from_dlpack(managed, &again) != OL_OK)
      return NULL;
    ol_tensor_release(tensor);
    tensor = again;
  }
  ol_tensor_release(tensor);
  return NULL;
}

static void racing_threads_call_the_deleter_once(void) {
  DLManagedTensorVersioned managed = six_numbers();
  ol_tensor *tensor = import(&managed);
  pthread_t threads[4];
  for (size_t i = 0; i < OL_COUNT_OF(threads); i++)
    pthread_create(&threads[i], NULL, pass_around_and_drop, ol_tensor_retain(tensor));
  ol_tensor_release(tensor);
  for (size_t i = 0; i < OL_COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  CU_ASSERT_EQUAL(deletions, 1);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(an_import_shares_until_its_last_view_goes),
                         TEST(flagged_and_legacy_structs_are_read_only),
                         TEST(a_refused_struct_stays_the_callers),
                         TEST(unaligned_memory_is_copied_and_a_failed_copy_takes_nothing),
                         TEST(every_dtype_returns_to_its_own_allocation),
                         TEST(an_export_copies_only_where_sharing_would_hurt),
                         TEST(bad_requests_name_the_cause),
                         TEST(racing_threads_call_the_deleter_once),
                         CU_TEST_INFO_NULL};
  return suite_run("DLPack", tests);
}
