// Products with tall matrices.
#include "core/base/dense.hpp"

#include "bindings/arrays.hpp"

namespace xdcf::bindings {

void bind_dense(py::module_& module) {
  module.def("product", [](In<float> a, In<float> b, int threads) {
    const auto left = matrix(a);
    const auto right = padded(matrix(b, left.cols));
    In<float> result({left.rows, right.cols});
    const auto out = out_matrix<float>(result);
    run(threads, [&](auto& workers) { product(left, right, out, workers); });
    return result;
  });

  module.def("cross_product", [](In<float> a, In<float> b, int threads) {
    const auto left = padded(matrix(a));
    const auto right = padded(matrix(b, left.rows));
    In<double> result({left.cols, right.cols});
    const auto out = out_matrix<double>(result);
    run(threads, [&](auto& workers) { cross_product(left, right, out, workers); });
    return result;
  });

  module.def(
      "sum_rows",
      [](In<Offset> starts, In<Code> columns, In<float> b, int threads, py::object weights) {
        const auto right = padded(matrix(b));
        const auto by_entry =
            weights.is_none() ? Span<const float>{} : span(exactly<float>(weights), columns.size());
        const Sparse pattern = sparse(starts, columns, right.rows);
        In<float> result({pattern.rows(), right.cols});
        const auto out = out_matrix<float>(result);
        run(threads, [&](auto& workers) { sum_rows(pattern, by_entry, right, out, workers); });
        return result;
      },
      py::arg(), py::arg(), py::arg(), py::arg(), py::arg() = py::none());
}

}  // namespace xdcf::bindings
