// Lets functions that pybind11 binds take and return an onloan::Tensor. Call onloan::init_pybind11
// first in PYBIND11_MODULE.
#ifndef ONLOAN_PYBIND11_HPP
#define ONLOAN_PYBIND11_HPP

#include <pybind11/pybind11.h>

#include <onloan/extension.hpp>

namespace onloan {

// Imports the runtime, and makes an Error raise the exception that onloan would.
static inline void init_pybind11() {
  if (ol_import_runtime() < 0) throw pybind11::error_already_set();
  pybind11::register_local_exception_translator(
      // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature
      [](std::exception_ptr exception) { detail::translate(exception); });
}

} // namespace onloan

namespace pybind11::detail {

template <class Value> struct onloan_caster {
#if PYBIND11_VERSION_MAJOR >= 3
  PYBIND11_TYPE_CASTER(Value, io_name(onloan::detail::parameter_name<Value>(),
                                      onloan::detail::result_name<Value>()));
#else
  PYBIND11_TYPE_CASTER(Value, const_name(onloan::detail::parameter_name<Value>()));
#endif

  bool load(handle source, bool convert) {
    value = onloan::detail::load<Value>(source.ptr(), convert);
    if (!value && PyErr_Occurred()) throw error_already_set();
    return bool(value);
  }

  static handle cast(const Value &tensor, return_value_policy, handle) {
    PyObject *result = onloan::detail::to_variable_or_none(tensor.get());
    if (!result) throw error_already_set();
    return result;
  }
};

template <class T, int Rank, onloan::Order order>
struct type_caster<onloan::Tensor<T, Rank, order>> : onloan_caster<onloan::Tensor<T, Rank, order>> {
};

template <class Base, unsigned Flags>
struct type_caster<onloan::Borrowed<Base, Flags>> : onloan_caster<onloan::Borrowed<Base, Flags>> {};

} // namespace pybind11::detail

#endif
