#include "core/bayes/terms.hpp"

#include <vector>

#include "core/base/eight.hpp"
#include "core/base/normal.hpp"

namespace xdcf::bayes {

void draw_terms(Sparse by_term, Span<const float> values, Span<const Code> groups,
                Matrix<const float> ridges, Matrix<float> coefficients, Matrix<float> residuals,
                std::uint64_t seed, Matrix<float> means, const Workers& workers) {
  const int width = coefficients.cols;
  Random random(seed);
  std::vector<float> sums, changes(round_up(width));
  for (Offset term = 0; term < by_term.rows(); ++term) {
    if (term % 1024 == 0) workers.poll();
    const Offset begin = by_term.starts[term], end = by_term.starts[term + 1];
    float squares = 0;
    sums.assign(width, 0);
    for (Offset at = begin; at < end; ++at) {
      prefetch_row(residuals[by_term.columns[std::min(at + 16, values.size - 1)]], width);
      add_scaled(sums.data(), values[at], residuals[by_term.columns[at]], width);
      squares += values[at] * values[at];
    }
    draw_normals(random, changes.data(), width);
    for (int k = 0; k < width; ++k) {
      const float precision = squares + ridges[groups[term]][k];
      means[term][k] = (sums[k] + squares * coefficients[term][k]) / precision;
      changes[k] = means[term][k] + changes[k] / std::sqrt(precision) - coefficients[term][k];
    }
    add_scaled(coefficients[term], 1, changes.data(), width);
    for (Offset at = begin; at < end; ++at)
      add_scaled(residuals[by_term.columns[at]], -values[at], changes.data(), width);
  }
}

}  // namespace xdcf::bayes
