// Fitting the ranker's signals: factors and links.
#include "bindings/sparse.hpp"

namespace xdcf::bindings {
namespace {

using namespace ranking;

Pruning pruning_of(const py::object& owner) {
  Pruning pruning{span_field<float>(owner, "column_weights"),
                  span_field<Code>(owner, "most"),
                  {},
                  owner.attr("square").cast<bool>(),
                  owner.attr("budget").cast<Offset>()};
  require_within(pruning.most, 0, INT32_MAX);
  require(pruning.budget > 0, "the budget must be positive");
  if (!owner.attr("domains").is_none()) {
    pruning.domains = span_field<Domain>(owner, "domains", pruning.most.size);
    require(pruning.most.size == pruning.column_weights.size, "domains need a square table");
  }
  return pruning;
}

py::tuple joined(const std::vector<LinkRows>& chunks, Offset rows) {
  Offset total = 0;
  for (const LinkRows& chunk : chunks) total += chunk.columns.size();
  In<Offset> starts(rows + 1);
  In<Code> columns(total);
  In<float> values(total);
  Offset* start = starts.mutable_data();
  *start = 0;
  for (const LinkRows& chunk : chunks) {
    std::copy(chunk.columns.begin(), chunk.columns.end(), columns.mutable_data() + *start);
    std::copy(chunk.values.begin(), chunk.values.end(), values.mutable_data() + *start);
    for (const Offset count : chunk.counts) start[1] = start[0] + count, ++start;
  }
  return py::make_tuple(starts, columns, values);
}

}  // namespace

void bind_signals(py::module_& module) {
  module.def("solve_users", [](py::object owner, py::object by_user, int threads) {
    const Als als = als_of(owner);
    const Sparse seen = weighted_field(by_user, -1, als.items.rows).pattern;
    In<float> users({seen.rows(), als.items.cols});
    const auto out = out_matrix<float>(users);
    run(threads, [&](auto& workers) { solve_users(als, seen, out, workers); });
    return users;
  });

  module.def("sum_over_users", [](py::object by_item, In<float> users, In<float> at, float base,
                                  float slope, int threads) {
    const auto factors = padded(matrix(users)), point = matrix(at, -1, factors.cols);
    const Sparse seen = weighted_field(by_item, point.rows, factors.rows).pattern;
    In<float> sums({point.rows, point.cols});
    const auto out = out_matrix<float>(sums);
    run(threads,
        [&](auto& workers) { sum_over_users(seen, factors, point, base, slope, out, workers); });
    return sums;
  });

  module.def("step_items", [](py::object owner, In<float> sums, bool first, int threads) {
    const auto given = padded(matrix(sums));
    require(given.cols <= kMaxRank, "there are too many factors");
    const auto grams = matrix_field<float>(owner, "grams", -1, given.cols * given.cols);
    const auto state = [&](const char* name) {
      return out_matrix<float>(owner.attr(name), given.rows, given.cols);
    };
    const ItemDescent descent{span_field<std::uint8_t>(owner, "groups", given.rows),
                              grams,
                              owner.attr("ridge").cast<float>(),
                              span_field<float>(owner, "loads", given.rows),
                              matrix_field<float>(owner, "strengths", grams.rows, given.cols),
                              state("factors"),
                              state("residuals"),
                              state("directions")};
    require_within(descent.groups, 0, grams.rows);
    run(threads, [&](auto& workers) { step_items(descent, given, first, workers); });
  });

  module.def("transpose",
             [](In<Offset> starts, In<Code> columns, Code width, In<float> values, int threads) {
               require(width >= 0 && starts.size() <= INT32_MAX, "the matrix has the wrong shape");
               const Sparse matrix = sparse(starts, columns, width);
               const auto given = span(values, values.size() ? matrix.columns.size : 0);
               In<Offset> new_starts(Offset{width} + 1);
               In<Code> rows(matrix.columns.size);
               In<float> moved(given.size);
               const auto starts_out = out_span<Offset>(new_starts);
               const auto rows_out = out_span<Code>(rows);
               const auto moved_out = out_span<float>(moved);
               run(threads, [&](auto& workers) {
                 transpose(matrix, given, starts_out, rows_out, moved_out, workers);
               });
               return py::make_tuple(new_starts, rows, moved);
             });

  module.def("top_products", [](py::object left, py::object right, py::object owner, int threads) {
    const Pruning pruning = pruning_of(owner);
    const Weighted second = weighted_field(right, -1, pruning.column_weights.size);
    const Weighted first = weighted_field(left, pruning.most.size, second.pattern.rows());
    return joined(
        run(threads, [&](auto& workers) { return top_products(first, second, pruning, workers); }),
        pruning.most.size);
  });

  module.def("all_products", [](py::object left, py::object right, int threads) {
    const Code width = right.attr("column_count").cast<Code>();
    const Sparse second = weighted_field(right, -1, width).pattern;
    const Weighted first = weighted_field(left, -1, second.rows());
    In<float> sums({first.pattern.rows(), Offset{width}});
    const auto out = out_matrix<float>(sums);
    run(threads, [&](auto& workers) { all_products(first, second, out, workers); });
    return sums;
  });

  module.def("regress_rows", [](py::object table, py::object by_item, In<float> ridges,
                                Offset budget, int threads) {
    const Code user_count = by_item.attr("column_count").cast<Code>();
    const Weighted users = weighted_field(by_item, -1, user_count);
    const Weighted products = weighted_field(table, -1, users.pattern.rows());
    for (const Weighted& each : {users, products})
      require(each.values.size == each.pattern.columns.size, "a regression needs weights");
    require(budget > 0 && user_count >= 0, "the budget or the number of users is out of range");
    const auto penalties = span(ridges, users.pattern.rows());
    In<float> weights(products.values.size);
    const auto out = out_span<float>(weights);
    run(threads, [&](auto& workers) {
      regress_rows(products, users, user_count, penalties, budget, out, workers);
    });
    return weights;
  });

  module.def("top_transitions", [](In<Offset> starts, In<Code> items, In<double> times,
                                   In<bool> sources, In<bool> targets, int steps, float decay,
                                   float backward, float seconds, py::object owner, int threads) {
    const Pruning pruning = pruning_of(owner);
    const Offset count = pruning.most.size;
    const Sparse by_user = sparse(starts, items, count);
    const auto when = span(times, by_user.columns.size);
    const auto from = span(sources, when.size), to = span(targets, when.size);
    require(count == pruning.column_weights.size && when.size <= UINT32_MAX && steps > 0,
            "the table of transitions has the wrong size");
    const Window window{steps, decay, backward, seconds};
    return joined(run(threads,
                      [&](auto& workers) {
                        return top_transitions(by_user, when, from, to, window, pruning, workers);
                      }),
                  count);
  });
}

}  // namespace xdcf::bindings
