// Numbering IDs, and finding repeated pairs.
#include "bindings/arrays.hpp"
#include "core/data/id_coder.hpp"
#include "core/data/repeats.hpp"

namespace xdcf::bindings {
namespace {

In<Code> encode(IdCoder& coder, const In<Offset>& offsets, const In<std::uint8_t>& bytes) {
  const auto starts = span(offsets);
  const Span<const char> text{reinterpret_cast<const char*>(span(bytes).data), bytes.size()};
  require(starts.size > 0 && starts[0] >= 0 && starts[starts.size - 1] <= text.size &&
              std::is_sorted(starts.begin(), starts.end()),
          "the starts of the IDs must rise within their text");
  In<Code> codes(starts.size - 1);
  const auto out = out_span<Code>(codes);
  run(1, [&](auto& workers) { coder.encode(starts, text, out, workers); });
  return codes;
}

In<bool> mark(const In<Code>& user, const In<Code>& item, int threads) {
  const auto users = span(user), items = span(item, users.size);
  In<bool> marks(users.size);
  const auto out = out_span<bool>(marks);
  run(threads, [&](auto& workers) { mark_possible_repeats(users, items, out, workers); });
  return marks;
}

}  // namespace

void bind_reading(py::module_& module) {
  module.def("mark_possible_repeats", mark);
  py::class_<IdCoder>(module, "IdCoder", py::module_local())
      .def(py::init<>())
      .def("encode", encode)
      .def("names", [](const IdCoder& coder) {
        return py::make_tuple(In<Offset>(coder.starts().size(), coder.starts().data()),
                              py::bytes(coder.text()));
      });
}

}  // namespace xdcf::bindings
