// Fitting exposure, and ranking by it.
#include "core/ranking/exposure.hpp"

#include "bindings/arrays.hpp"

namespace xdcf::bindings {
namespace {

using namespace exposure;

Span<const Mix> mixes_of(const In<float>& table, Offset groups) {
  return {reinterpret_cast<const Mix*>(matrix(table, groups, sizeof(Mix) / sizeof(float)).data),
          groups};
}

LeastSquares least_squares(const In<float>& other, const In<float>& grams, float confidence,
                           float ridge, int steps) {
  const auto fixed = padded(matrix(other));
  require(fixed.cols <= kMaxRank, "there are too many factors");
  return {fixed, matrix(grams, -1, fixed.cols * fixed.cols), confidence, ridge, steps};
}

// Only the rows asked about are checked, so that one user's list costs no pass over all users.
std::vector<User> users_at(Span<const Code> codes, Matrix<const float> factors, Sparse seen,
                           Offset item_count) {
  static const float kNoFactors[kMaxRank] = {};
  std::vector<User> users(codes.size, {kNoFactors, {}});
  for (Offset at = 0; at < codes.size; ++at) {
    const Code code = codes[at];
    if (code < 0) continue;
    const Offset begin = seen.starts[code], end = seen.starts[code + 1];
    require(0 <= begin && begin <= end && end <= seen.columns.size, "a row is out of range");
    require_within(seen[code], 0, item_count);
    users[at] = {factors[code], seen[code]};
  }
  return users;
}

}  // namespace

void bind_exposure(py::module_& module) {
  module.def(
      "solve_exposure", [](In<Offset> starts, In<Code> columns, In<Offset> group_starts,
                           In<Code> groups, In<float> other, In<float> grams, float confidence,
                           float ridge, int steps, py::array own, int threads) {
        const LeastSquares problem = least_squares(other, grams, confidence, ridge, steps);
        const Sparse seen = sparse(starts, columns, problem.other.rows),
                     member = sparse(group_starts, groups, problem.grams.rows);
        require(member.rows() == seen.rows(), "each row needs its groups");
        const auto out = out_matrix<float>(own, seen.rows(), problem.other.cols);
        run(threads, [&](auto& workers) { solve_factors(problem, seen, member, out, workers); });
      });

  module.def("find_neighbours", [](In<Offset> item_starts, In<Code> users, In<Offset> user_starts,
                                   In<Code> items, In<float> user_weights, In<float> item_weights,
                                   Offset budget, Code count, int threads) {
    const auto of_users = span(user_weights), of_items = span(item_weights);
    const Sparse by_item = sparse(item_starts, users, of_users.size),
                 by_user = sparse(user_starts, items, of_items.size);
    require(by_item.rows() == of_items.size && by_user.rows() == of_users.size && budget > 0 &&
                count > 0,
            "the two patterns do not match");
    In<Code> neighbours({by_item.rows(), Offset{count}});
    In<float> weights({by_item.rows(), Offset{count}});
    const auto neighbours_out = out_matrix<Code>(neighbours);
    const auto weights_out = out_matrix<float>(weights);
    run(threads, [&](auto& workers) {
      find_neighbours(by_item, by_user, of_users, of_items, budget, neighbours_out, weights_out,
                      workers);
    });
    return py::make_tuple(neighbours, weights);
  });

  py::class_<Ranker>(module, "Ranker", py::module_local())
      .def(py::init([](In<float> factors, In<Domain> groups, Domain group_count,
                       In<float> popularity, In<Offset> starts, In<Code> neighbours,
                       In<float> weights) {
        const auto table = matrix(factors);
        const Sparse links = sparse(starts, neighbours, table.rows);
        require(links.rows() == table.rows && table.rows < (1 << 30) && table.cols <= kMaxRank &&
                    group_count > 0,
                "each item needs its neighbours");
        const auto group_of = codes(groups, group_count, table.rows);
        const auto popular = span(popularity, table.rows),
                   strengths = span(weights, links.columns.size);
        return run(1, [&](auto&) {
          return Ranker(table, group_of, group_count, popular, links, strengths);
        });
      }))
      .def("top", [](const Ranker& ranker, In<Code> asked, In<float> tastes, In<Offset> starts,
                     In<Code> seen, In<std::uint8_t> allowed, bool exclude_seen, In<float> mixes,
                     float power, In<float> factors, In<float> grams, float confidence, float ridge,
                     int steps, Code k, int threads) {
        const auto table = matrix(tastes, -1, ranker.rank());
        const std::vector<User> users =
            users_at(codes_or_unknown(asked, table.rows), table,
                     {span(starts, table.rows + 1), span(seen)}, ranker.item_count());
        const LeastSquares focusing = least_squares(factors, grams, confidence, ridge, steps);
        require(focusing.other.rows == ranker.item_count() &&
                    focusing.other.cols == ranker.rank() &&
                    (focusing.grams.rows == ranker.group_count() || ranker.group_count() == 1),
                "the factors are not the ranker's");
        const Query query{
            span_of(users), span(allowed, allowed.size() > 0 ? ranker.item_count() : 0),
            exclude_seen,   mixes_of(mixes, ranker.group_count()),
            power,          focusing};
        require(k >= 1 && k <= ranker.item_count(), "k is out of range");
        In<Code> items({query.users.size, Offset{k}});
        In<float> scores({query.users.size, Offset{k}});
        const auto items_out = out_matrix<Code>(items);
        const auto scores_out = out_matrix<float>(scores);
        run(threads, [&](auto& workers) { ranker.top(query, items_out, scores_out, workers); });
        return py::make_tuple(items, scores);
      });
}

}  // namespace xdcf::bindings
