#include "bindings/arrays.hpp"

namespace xdcf::bindings {
void bind_classical(py::module_&);
void bind_bayes(py::module_&);
void bind_dense(py::module_&);
void bind_data(py::module_&);
void bind_psychometric(py::module_&);
void bind_ranker(py::module_&);
void bind_ranking(py::module_&);
void bind_signals(py::module_&);
void bind_reading(py::module_&);
}  // namespace xdcf::bindings

PYBIND11_MODULE(kernels, module) {
  using namespace xdcf::bindings;
  module.def("is_forked_child", xdcf::is_forked_child);
  bind_bayes(module);
  bind_dense(module);
  bind_data(module);
  bind_reading(module);
  bind_psychometric(module);
  bind_ranker(module);
  bind_ranking(module);
  bind_signals(module);
  bind_classical(module);
}
