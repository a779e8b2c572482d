#include "core/ranking/metrics.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace xdcf {

Errors rating_errors(Span<const double> predicted, Span<const double> observed,
                     const Workers& workers) {
  constexpr Offset kGrain = 1 << 16;
  struct Sums {
    double squared = 0, absolute = 0;
  };
  std::vector<Sums> chunks(chunk_count(predicted.size, kGrain));
  workers.parallel_for(predicted.size, kGrain, [&](Offset begin, Offset end, int) {
    Sums sums;
    for (Offset row = begin; row < end; ++row) {
      const double error = predicted[row] - observed[row];
      sums.squared += error * error;
      sums.absolute += std::abs(error);
    }
    chunks[begin / kGrain] = sums;
  });
  Sums total;
  for (const Sums& sums : chunks) {
    total.squared += sums.squared;
    total.absolute += sums.absolute;
  }
  return {std::sqrt(total.squared / predicted.size), total.absolute / predicted.size};
}

void list_metrics(Matrix<const Code> lists, Sparse liked, Offset k, Matrix<double> metrics,
                  const Workers& workers) {
  std::vector<double> discount(k);
  for (Offset place = 0; place < k; ++place) discount[place] = 1 / std::log2(place + 2.0);

  workers.parallel_for(lists.rows, 1024, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row) {
      const Span<const Code> likes = liked[row];
      double hits = 0, gain = 0, best_gain = 0, precisions = 0;
      for (Offset place = 0; place < std::min(k, likes.size); ++place) best_gain += discount[place];
      for (Offset place = 0; place < std::min(k, lists.cols); ++place) {
        if (!std::binary_search(likes.begin(), likes.end(), lists[row][place])) continue;
        hits += 1;
        gain += discount[place];
        precisions += hits / (place + 1);
      }
      double* out = metrics[row];
      out[kRecall] = hits > 0 ? hits / likes.size : 0;
      out[kPrecision] = hits / k;
      out[kNdcg] = hits > 0 ? gain / best_gain : 0;
      out[kAveragePrecision] = hits > 0 ? precisions / likes.size : 0;
      out[kHit] = hits > 0;
    }
  });
}

}  // namespace xdcf
