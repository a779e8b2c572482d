// Splitting plain text, numbering IDs, and repeated pairs.
#include "bindings/arrays.hpp"
#include "core/data/id_coder.hpp"
#include "core/data/plain_rows.hpp"
#include "core/data/repeats.hpp"

namespace xdcf::bindings {
namespace {

// `kinds` has a letter for each column: t for text, n for a number, and any other to skip it.
py::object split(const py::bytes& bytes, char separator, bool quoted, const std::string& kinds) {
  const std::string_view block = bytes;
  const Offset rows = run(1, [&](auto&) { return count_lines(block); });
  if (static_cast<double>(rows) * kinds.size() > block.size()) return py::none();
  std::vector<Field> fields(kinds.size());
  py::list columns;
  for (std::size_t at = 0; at < kinds.size(); ++at) {
    if (kinds[at] == 'n') {
      In<double> numbers(rows);
      fields[at].numbers = numbers.mutable_data();
      columns.append(numbers);
    } else if (kinds[at] == 't') {
      In<Offset> starts(rows + 1);
      In<std::uint8_t> text(static_cast<Offset>(block.size()));
      fields[at] = {nullptr, starts.mutable_data(), reinterpret_cast<char*>(text.mutable_data())};
      columns.append(py::make_tuple(starts, text));
    } else {
      columns.append(py::none());
    }
  }
  if (run(1, [&](auto&) { return split_plain_rows(block, separator, quoted, fields); }))
    return py::make_tuple(rows, columns);
  return py::none();
}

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

template <class T>
Offset keep(const In<T>& values, const In<bool>& mask) {
  const auto out = out_span<T>(values);
  const auto kept = span(mask, out.size);
  return run(1, [&](auto&) { return keep_rows(out, kept); });
}

}  // namespace

void bind_reading(py::module_& module) {
  module.def("split_plain_rows", split);
  module.def("mark_possible_repeats", mark);
  module.def("keep_rows", keep<Domain>, py::arg().noconvert(), py::arg());
  module.def("keep_rows", keep<Code>, py::arg().noconvert(), py::arg());
  module.def("keep_rows", keep<double>, py::arg().noconvert(), py::arg());
  py::class_<IdCoder>(module, "IdCoder", py::module_local())
      .def(py::init<>())
      .def("encode", encode)
      .def("names", [](const IdCoder& coder) {
        return py::make_tuple(In<Offset>(coder.starts().size(), coder.starts().data()),
                              py::bytes(coder.text()));
      });
}

}  // namespace xdcf::bindings
