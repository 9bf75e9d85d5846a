// Holds pybind/memory/c10_abi.h against the headers of a torch, with none of its libraries.
//
// It prints the symbols of the functions that onloan calls; test_torch_headers.py looks for those
// among the ones that this file's object refers to.
#include <c10/core/CPUAllocator.h>

#include "pybind/memory/c10_abi.h"

#include <cstdio>
#include <cstring>

#define EXPECT(condition) ((condition) ? 0 : (std::fputs("wrong: " #condition "\n", stderr), 1))

using Reporter = c10::ProfiledCPUMemoryReporter;

// A symbol spells a function's parameters, and these types fix the results too.
c10::Allocator *(*get_allocator)() = c10::GetCPUAllocator;
c10::Allocator *(*get_default_allocator)() = c10::GetDefaultCPUAllocator;
void (*set_allocator)(c10::Allocator *, uint8_t) = c10::SetCPUAllocator;
Reporter &(*get_reporter)() = c10::profiledCPUMemoryReporter;
void (Reporter::*report_new)(void *, size_t) = &Reporter::New;
void (Reporter::*report_delete)(void *) = &Reporter::Delete;
void (Reporter::*report_failure)(size_t) = &Reporter::OutOfMemory;
void (*fail)(const char *, const char *, uint32_t, const char *) = c10::detail::torchCheckFail;
#if LATER_ORDER
bool is_simple(c10::Allocator &a, c10::DataPtr &p) {
  return a.c10::Allocator::is_simple_data_ptr(p);
}
#endif

void c10::detail::deleteNothing(void * /*context*/) {} // DataPtr's constructor names it

namespace {

// A pointer to a virtual member holds 1 more than its offset in the table.
template <typename Member> bool is_at(Member member, size_t offset) {
  size_t stored = 0;
  std::memcpy(&stored, &member, sizeof stored);
  return stored == offset + 1;
}

struct Derived : c10::Allocator {
  virtual void first_of_its_own() = 0;
};

template <typename Member> struct Signature;
template <typename R, typename... A> struct Signature<R (c10::Allocator::*)(A...)> {
  using type = R(A...);
};
template <typename R, typename... A> struct Signature<R (c10::Allocator::*)(A...) const> {
  using type = R(A...);
};

#define IS(member, ...)                                                                            \
  static_assert(std::is_same_v<Signature<decltype(&c10::Allocator::member)>::type, __VA_ARGS__>)
#define SLOT(member, field) EXPECT(is_at(&c10::Allocator::member, offsetof(ol_c10_methods, field)))

int check_methods() {
  static_assert(sizeof(c10::Allocator) == sizeof(ol_c10_allocator));
  IS(allocate, c10::DataPtr(size_t));
  IS(raw_deleter, ol_c10_deleter * ());
#if LATER_ORDER
  IS(is_simple_data_ptr, bool(const c10::DataPtr &));
  IS(copy_data, void(void *, const void *, size_t));
  return SLOT(allocate, allocate) + SLOT(is_simple_data_ptr, is_simple_data_ptr) +
         SLOT(raw_deleter, raw_deleter) + SLOT(copy_data, copy_data) +
#if STREAM_INFO
         SLOT(allocation_stream_info, allocation_stream_info) +
         EXPECT(is_at(&Derived::first_of_its_own, sizeof(ol_c10_methods)));
#else
         EXPECT(
             is_at(&Derived::first_of_its_own, offsetof(ol_c10_methods, allocation_stream_info)));
#endif
#else
  return SLOT(allocate, allocate) + SLOT(raw_deleter, early_raw_deleter) +
         EXPECT(is_at(&Derived::first_of_its_own, offsetof(ol_c10_methods, raw_deleter)));
#endif
}

void forget(void * /*context*/) {}

int check_data_ptr() {
  static_assert(sizeof(c10::DataPtr) == sizeof(ol_c10_data_ptr));
  static_assert(sizeof(c10::Device) == 2 && sizeof(c10::DeviceIndex) == 1);
  int data = 0, context = 0;
  const c10::DataPtr theirs(&data, &context, forget, c10::Device(c10::DeviceType::CPU));
  ol_c10_data_ptr ours;
  std::memcpy(&ours, static_cast<const void *>(&theirs), sizeof ours);
  return EXPECT(ours.data == &data && ours.context == &context && ours.deleter == forget) +
         EXPECT(ours.device_type == OL_C10_CPU && ours.device_index == OL_C10_NO_INDEX);
}

} // namespace

int main() {
#define PRINT(result, name, parameters, symbol) std::puts(symbol);
  OL_C10_FUNCTIONS(PRINT)
  if (LATER_ORDER) std::puts(OL_C10_LATER_ORDER);
  return check_methods() + check_data_ptr();
}
