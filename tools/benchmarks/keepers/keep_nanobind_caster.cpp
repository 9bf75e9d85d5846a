// keep_nanobind.cpp with onloan's caster.
#include <onloan/nanobind.hpp>

using Matrix = onloan::Tensor<const float, 2, onloan::Order::c>;

NB_MODULE(keep_nanobind_caster, module) {
  onloan::init_nanobind();
  static Matrix *kept = new Matrix; // never destroyed, like its peer's
  module.def("keep", [](Matrix matrix) { *kept = std::move(matrix); });
  module.def("address", [] {
    const auto values = kept->read();
    return reinterpret_cast<uintptr_t>(values.data());
  });
}
