#include "core/offsets.hpp"

#include <vector>

namespace xdcf {

void update_offsets(Sparse rated, Span<const float> values, float user_shrink, float item_shrink,
                    Span<float> user_offsets, Span<float> item_offsets, const Workers& workers) {
  struct Total {
    double residual = 0, count = 0;
  };
  std::vector<Total> totals(item_offsets.size);
  for (Offset user = 0; user < rated.rows(); ++user) {
    if (user % 4096 == 0) workers.poll();
    for (Offset at = rated.starts[user]; at < rated.starts[user + 1]; ++at) {
      Total& total = totals[rated.columns[at]];
      total.residual += values[at] - user_offsets[user];
      total.count += 1;
    }
  }
  for (Offset item = 0; item < item_offsets.size; ++item) {
    const Total& total = totals[item];
    item_offsets[item] = total.count > 0 ? total.residual / (total.count + item_shrink) : 0;
  }

  workers.parallel_for(rated.rows(), 1024, [&](Offset begin, Offset end, int) {
    for (Offset user = begin; user < end; ++user) {
      double residual = 0;
      for (Offset at = rated.starts[user]; at < rated.starts[user + 1]; ++at) {
        residual += values[at] - item_offsets[rated.columns[at]];
      }
      const Offset count = rated[user].size;
      user_offsets[user] = count > 0 ? residual / (count + user_shrink) : 0;
    }
  });
}

}  // namespace xdcf
