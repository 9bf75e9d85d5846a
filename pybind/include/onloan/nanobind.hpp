// Lets functions that nanobind binds take and return an onloan::Tensor. Call onloan::init_nanobind
// first in NB_MODULE.
#ifndef ONLOAN_NANOBIND_HPP
#define ONLOAN_NANOBIND_HPP

#include <nanobind/nanobind.h>

#include <onloan/extension.hpp>

namespace onloan {

// Imports the runtime, and makes an Error raise the exception that onloan would.
static inline void init_nanobind() {
  if (ol_import_runtime() < 0) throw nanobind::python_error();
  nanobind::register_exception_translator(
      [](const std::exception_ptr &exception, void *) { detail::translate(exception); });
}

} // namespace onloan

namespace nanobind::detail {

template <class Tensor> struct onloan_caster {
  using Value = Tensor;
  template <class Wanted> using Cast = movable_cast_t<Wanted>;
  static constexpr auto Name =
      io_name(onloan::detail::parameter_name<Value>(), onloan::detail::result_name<Value>());

  // This can't throw, so an error that is no mismatch, such as MemoryError, waits for the cast.
  bool from_python(handle source, uint32_t flags, cleanup_list *) noexcept {
    value = onloan::detail::load<Value>(source.ptr(), flags & uint32_t(cast_flags::convert));
    if (value) return true;
    if (!PyErr_Occurred()) return false;
    failure = borrow(python_error().value());
    return true;
  }

  static handle from_cpp(const Value &tensor, rv_policy, cleanup_list *) noexcept {
    return onloan::detail::to_variable_or_none(tensor.get());
  }

  // Containers ask this before they cast, since they can't throw either.
  template <class Wanted> bool can_cast() const noexcept { return bool(value); }

  explicit operator Value *() { return &loaded(); }
  explicit operator Value &() { return loaded(); }
  explicit operator Value &&() { return std::move(loaded()); }

private:
  Value &loaded() {
    if (value) return value;
    PyErr_SetObject(failure.type().ptr(), failure.ptr());
    throw python_error();
  }

  Value value;
  object failure;
};

template <class T, int Rank, onloan::Order order>
struct type_caster<onloan::Tensor<T, Rank, order>> : onloan_caster<onloan::Tensor<T, Rank, order>> {
};

template <class Base, unsigned Flags>
struct type_caster<onloan::Borrowed<Base, Flags>> : onloan_caster<onloan::Borrowed<Base, Flags>> {};

} // namespace nanobind::detail

#endif
