// Top-k, filling lists by their rules, and which events count.
#include "bindings/sparse.hpp"
#include "core/ranking/interest.hpp"
#include "core/ranking/selection.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::bindings {
namespace {

// A Likeness, checked once, and the Python objects whose arrays it reads.
struct HeldLikeness : ranking::Likeness {
  HeldLikeness(py::array by_item, py::array dense, py::object sparse)
      : Likeness{}, held{by_item, dense, sparse} {
    vectors = matrix(exactly<float>(dense));
    require(vectors.cols % kRowUnit == 0, "a matrix's width is not a multiple of 8");
    rows = codes(exactly<Code>(by_item), vectors.rows);
    if (sparse.is_none()) return;
    term_count = sparse.attr("column_count").cast<Code>();
    terms = weighted_field(sparse, vectors.rows, term_count);
  }

  std::vector<py::object> held;
};

py::tuple extend_lists(py::object query, Code item_count, In<Code> so_far, Code length,
                       In<Code> items, In<float> priorities, In<float> bounds, int threads) {
  const auto listed = matrix(so_far), leading = matrix(items, listed.rows);
  require(0 <= length && length <= listed.cols, "the length is out of range");
  ranking::ListRules rules{{},
                           span_field<Code>(query, "pins"),
                           span_field<Code>(query, "pin_places"),
                           query.attr("likeness").cast<const HeldLikeness*>(),
                           query.attr("diversity").cast<float>(),
                           length};
  for (const py::handle each : query.attr("caps")) {
    const auto cap = py::reinterpret_borrow<py::object>(each);
    rules.caps.push_back(
        {span_field<Code>(cap, "groups", item_count), cap.attr("limit").cast<Offset>()});
  }
  require(!rules.likeness || rules.likeness->rows.size == item_count, "arrays differ in length");
  require(rules.pins.size == rules.pin_places.size, "arrays differ in length");
  require_within(rules.pins, 0, item_count);
  require_within(rules.pin_places, 0, listed.cols);
  for (const Matrix<const Code> each : {listed, leading})
    require_within(Span<const Code>{each.data, each.rows * each.cols}, -1, item_count);
  const ranking::Candidates candidates{leading, matrix(priorities, leading.rows, leading.cols),
                                       span(bounds, leading.rows)};
  In<Code> picks({listed.rows, listed.cols}), blockers({leading.rows, leading.cols});
  const auto picks_out = out_matrix<Code>(picks), blockers_out = out_matrix<Code>(blockers);
  run(threads, [&](auto& workers) {
    ranking::extend_lists(rules, listed, candidates, picks_out, blockers_out, workers);
  });
  return py::make_tuple(picks, blockers);
}

}  // namespace

void bind_ranking(py::module_& module) {
  py::class_<HeldLikeness>(module, "Likeness", py::module_local())
      .def(py::init<py::array, py::array, py::object>());
  module.def("extend_lists", extend_lists);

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

  module.def("cancel_events", [](py::object events, double undated, py::array flags,
                                 py::array quantities, int threads) {
    const Sparse by_user = sparse(exactly<Offset>(events.attr("starts")),
                                  exactly<Code>(events.attr("item")), INT32_MAX);
    const Offset count = by_user.columns.size;
    const auto when = events.attr("time").is_none() ? Span<const double>{}
                                                    : span_field<double>(events, "time", count);
    const auto bits = out_span<std::uint8_t>(flags, count);
    const auto amounts = out_span<float>(quantities, count);
    run(threads, [&](auto& workers) {
      ranking::cancel_events(by_user, when, undated, bits, amounts, workers);
    });
  });

  module.def("count_later", [](In<Offset> starts, In<Code> items, In<std::uint8_t> flags,
                               Code item_count, int threads) {
    require(item_count >= 0, "the number of items is negative");
    const Sparse by_user = sparse(starts, items, item_count);
    const auto bits = span(flags, flags.size() ? by_user.columns.size : 0);
    In<std::uint8_t> later(by_user.columns.size);
    const auto out = out_span<std::uint8_t>(later);
    run(threads,
        [&](auto& workers) { ranking::count_later(by_user, bits, item_count, out, workers); });
    return later;
  });
}

}  // namespace xdcf::bindings
