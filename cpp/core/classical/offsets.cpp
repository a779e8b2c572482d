#include "core/classical/offsets.hpp"

#include <algorithm>
#include <vector>

namespace xdcf {
namespace {

struct Residuals {
  double sum = 0;
  float squares = 0;
  std::uint32_t count = 0;

  void add(float residual) {
    sum += residual;
    squares += residual * residual;
    ++count;
  }
};

// By the method of moments: two residuals of one row share the variance of its offset.
double estimate_shrink(const std::vector<Residuals>& rows) {
  constexpr double kUsual = 4;       // also what a handful of rows falls back on
  constexpr double kUsualPairs = 2;  // the weight of that fallback
  double products = 0, pairs = 0, scatter = 0, freedom = 0;
  for (const Residuals& row : rows) {
    if (row.count < 2) continue;
    const double count = row.count, weight = 1 / ((count + kUsual) * (count + kUsual));
    products += weight * (row.sum * row.sum - row.squares);
    pairs += weight * count * (count - 1);
    scatter += row.squares - row.sum * row.sum / count;
    freedom += count - 1;
  }
  if (!(scatter > 0)) return kUsual;
  const double noise = scatter / freedom;
  const double spread = (products + kUsualPairs * noise / kUsual) / (pairs + kUsualPairs);
  return std::max(noise / std::max(spread, noise / 1000), 0.1);
}

double solve(const std::vector<Residuals>& rows, double shrink, Span<float> offsets) {
  if (shrink < 0) shrink = estimate_shrink(rows);
  for (Offset row = 0; row < offsets.size; ++row) {
    offsets[row] = rows[row].count > 0 ? rows[row].sum / (rows[row].count + shrink) : 0;
  }
  return shrink;
}

}  // namespace

Shrinks fit_offsets(Sparse rated, Span<const float> values, Shrinks shrinks, int rounds,
                    Span<float> user_offsets, Span<float> item_offsets, const Workers& workers) {
  Shrinks used = shrinks;
  std::vector<Residuals> users(user_offsets.size), items;
  for (int round = 0; round < rounds; ++round) {
    items.assign(item_offsets.size, {});
    for (Offset user = 0; user < rated.rows(); ++user) {
      if (user % 4096 == 0) workers.poll();
      const float offset = user_offsets[user];
      for (Offset at = rated.starts[user]; at < rated.starts[user + 1]; ++at) {
        items[rated.columns[at]].add(values[at] - offset);
      }
    }
    used.item = solve(items, shrinks.item, item_offsets);

    workers.parallel_for(rated.rows(), 256, [&](Offset begin, Offset end, int) {
      for (Offset user = begin; user < end; ++user) {
        Residuals residuals;
        for (Offset at = rated.starts[user]; at < rated.starts[user + 1]; ++at) {
          residuals.add(values[at] - item_offsets[rated.columns[at]]);
        }
        users[user] = residuals;
      }
    });
    used.user = solve(users, shrinks.user, user_offsets);
  }
  return used;
}

}  // namespace xdcf
