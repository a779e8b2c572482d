// Top-k.
#include "bindings/arrays.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::bindings {

void bind_ranking(py::module_& module) {
  module.def("top_k", [](In<float> scores, Code k, int threads) {
    const auto values = matrix(scores);
    require(k >= 1 && k <= values.cols && values.cols < (1 << 30), "k is out of range");
    In<Code> columns({values.rows, Offset{k}});
    In<float> best({values.rows, Offset{k}});
    const auto columns_out = out_matrix<Code>(columns);
    const auto best_out = out_matrix<float>(best);
    run(threads, [&](auto& workers) { top_k(values, columns_out, best_out, workers); });
    return py::make_tuple(columns, best);
  });
}

}  // namespace xdcf::bindings
