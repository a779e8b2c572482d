#include "core/classical/factorisation.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base/simd.hpp"

namespace xdcf::classical {

double factorisation_epoch(Factors users, Factors items, float rate, BlockGrid& grid,
                           std::uint64_t seed, int number, const Workers& workers) {
  constexpr Offset kAhead = 8;
  std::vector<double> losses(grid.side());
  grid.epoch(seed, number, workers, [=, &losses](Span<const Rating> ratings, int slot) {
    const Offset width = users.rows.cols;
    double loss = 0;
    for (Offset at = 0; at < ratings.size; ++at) {
      const Rating& coming = ratings[std::min(at + kAhead, ratings.size - 1)];
      __builtin_prefetch(users.rows[coming.user]);
      __builtin_prefetch(items.rows[coming.item]);

      const auto [user, item, value] = ratings[at];
      float *p = users.rows[user], *q = items.rows[item];
      float &user_offset = users.offsets[user], &item_offset = items.offsets[item];
      const float error = value - user_offset - item_offset - dot(p, q, width);
      const float step = rate * error;
      loss += error * error;
      user_offset += step - rate * users.offset_penalties[user] * user_offset;
      item_offset += step - rate * items.offset_penalties[item] * item_offset;

      const float keep_p = 1 - rate * users.row_penalties[user];
      const float keep_q = 1 - rate * items.row_penalties[item];
      Offset factor = 0;
      for (; factor + kLanes <= width; factor += kLanes) {
        const Floats old_p = load(p + factor), old_q = load(q + factor);
        store(p + factor, keep_p * old_p + step * old_q);
        store(q + factor, keep_q * old_q + step * old_p);
      }
      for (; factor < width; ++factor) {
        const float old_p = p[factor];
        p[factor] = keep_p * old_p + step * q[factor];
        q[factor] = keep_q * q[factor] + step * old_p;
      }
    }
    losses[slot] += loss;
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void row_products(Matrix<const float> user_rows, Matrix<const float> item_rows,
                  Span<const Code> users, Span<const Code> items, Span<float> products,
                  const Workers& workers) {
  workers.parallel_for(users.size, 1 << 14, [&](Offset begin, Offset end, int) {
    for (Offset pair = begin; pair < end; ++pair) {
      const Code user = users[pair], item = items[pair];
      products[pair] =
          user < 0 || item < 0 ? 0 : dot(user_rows[user], item_rows[item], user_rows.cols);
    }
  });
}

}  // namespace xdcf::classical
