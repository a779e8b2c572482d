// Sorting and offsets.
#include "bindings/arrays.hpp"
#include "core/classical/offsets.hpp"
#include "core/data/sorting.hpp"

namespace xdcf::bindings {

void bind_data(py::module_& module) {
  module.def("count_codes", [](In<Code> values, Code size) {
    require(size >= 0, "the size is negative");
    const auto all = span(values);
    In<Offset> counts(size);
    const auto out = out_span<Offset>(counts);
    require(run(1, [&](auto&) { return count_codes(all, out); }), "a code is out of range");
    return counts;
  });

  module.def("renumber", [](In<Code> values, In<Code> new_codes) {
    const auto all = span(values), table = span(new_codes);
    In<Code> renumbered(all.size);
    const auto out = out_span<Code>(renumbered);
    require(run(1, [&](auto&) { return renumber(all, table, out); }), "a code is out of range");
    return renumbered;
  });

  module.def("sort_pairs", [](In<Code> major, In<Code> minor, Code major_count, int threads) {
    require(major_count >= 0 && major.size() <= UINT32_MAX, "too many rows");
    const auto majors = codes(major, major_count);
    const auto minors = codes(minor, INT32_MAX, majors.size);
    In<Offset> starts(Offset{major_count} + 1);
    In<std::uint32_t> order(majors.size);
    const auto starts_out = out_span<Offset>(starts);
    const auto order_out = out_span<std::uint32_t>(order);
    run(threads,
        [&](auto& workers) { sort_pairs(majors, minors, starts_out, order_out, workers); });
    return py::make_tuple(starts, order);
  });

  module.def("find_texts", [](In<Offset> starts, In<std::uint8_t> bytes, In<Offset> wanted_starts,
                              In<std::uint8_t> wanted_bytes) {
    const Texts sorted{span(starts), span(bytes)}, wanted{span(wanted_starts), span(wanted_bytes)};
    require(sorted.starts.size > 0 && wanted.starts.size > 0, "texts need their starts");
    In<Code> places(wanted.starts.size - 1);
    find_texts(sorted, wanted, out_span<Code>(places));
    return places;
  });

  module.def("fit_offsets", [](In<Offset> starts, In<Code> items, In<float> values,
                               double user_shrink, double item_shrink, int rounds,
                               py::array user_offsets, py::array item_offsets, int threads) {
    const auto item_out = out_span<float>(item_offsets);
    const Sparse rated = sparse(starts, items, item_out.size);
    const auto user_out = out_span<float>(user_offsets, rated.rows());
    const auto targets = span(values, rated.columns.size);
    const Shrinks used = run(threads, [&](auto& workers) {
      return fit_offsets(rated, targets, {user_shrink, item_shrink}, rounds, user_out, item_out,
                         workers);
    });
    return py::make_tuple(used.user, used.item);
  });
}

}  // namespace xdcf::bindings
