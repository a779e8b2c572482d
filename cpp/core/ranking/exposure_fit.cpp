#include <algorithm>
#include <utility>

#include "core/base/eight.hpp"
#include "core/ranking/exposure.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::exposure {
namespace {

// Adds the sum over `columns` of (base + slope * y.v) y, for their rows y of `other`.
template <int kRank>
void add_seen(Span<const Code> columns, Matrix<const float> other, const float* v, float base,
              float slope, float* out) {
  const int rank = kRank ? kRank : other.cols;
  Eight sums[(kRank ? kRank : kMaxRank) / 8];
  for (int at = 0; at < rank; at += 8) sums[at / 8] = load8(out + at);
  for (Offset entry = 0; entry < columns.size; ++entry) {
    prefetch_row(other[columns[std::min(entry + 4, columns.size - 1)]], rank);
    const float* y = other[columns[entry]];
    const float weight = base + slope * dot8(y, v, rank);
#pragma GCC unroll 8
    for (int at = 0; at < rank; at += 8) sums[at / 8] += weight * load8(y + at);
  }
  for (int at = 0; at < rank; at += 8) store(out + at, sums[at / 8]);
}

}  // namespace

void LeastSquares::solve(Span<const Code> seen, const float* gram, float* own) const {
  const int rank = other.cols;
  const auto add = rank == 64 ? add_seen<64> : rank == 32 ? add_seen<32> : add_seen<0>;
  // out = A v - right * b, for the normal equations A x = b.
  const auto apply = [&](const float* v, float right, float* out) {
    times_matrix(v, gram, rank, rank, rank, out);
    add_scaled(out, ridge, v, rank);
    add(seen, other, v, -right * confidence, confidence - 1, out);
  };
  float residual[kMaxRank], direction[kMaxRank], image[kMaxRank];
  apply(own, 1, residual);
  std::copy_n(residual, rank, direction);
  float size = dot8(residual, residual, rank);
  for (int step = 0; step < steps && size > 1e-12f; ++step) {
    apply(direction, 0, image);
    const float length = size / dot8(direction, image, rank);
    add_scaled(own, -length, direction, rank);
    add_scaled(residual, -length, image, rank);
    const float previous = std::exchange(size, dot8(residual, residual, rank));
    for (int at = 0; at < rank; ++at)
      direction[at] = residual[at] + size / previous * direction[at];
  }
  // A row that nothing supports decays without end, into slow subnormal numbers.
  if (dot8(own, own, rank) < 1e-16f) std::fill_n(own, rank, 0.0f);
}

void solve_factors(const LeastSquares& problem, Sparse seen, Sparse groups, Matrix<float> own,
                   const Workers& workers) {
  const Matrix<const float> grams = problem.grams;
  workers.parallel_for(own.rows, 32, [&](Offset begin, Offset end, int) {
    std::vector<float> summed;
    for (Offset row = begin; row < end; ++row) {
      if (seen[row].size == 0 || groups[row].size == 0) {
        std::fill_n(own[row], own.cols, 0.0f);
        continue;
      }
      const float* gram = grams[groups[row][0]];
      if (groups[row].size > 1) {
        summed.assign(grams.cols, 0);
        for (const Code group : groups[row]) add_scaled(summed.data(), 1, grams[group], grams.cols);
        gram = summed.data();
      }
      problem.solve(seen[row], gram, own[row]);
    }
  });
}

void find_neighbours(Sparse by_item, Sparse by_user, Span<const float> user_weights,
                     Span<const float> item_weights, Offset budget, Matrix<Code> neighbours,
                     Matrix<float> weights, const Workers& workers) {
  std::vector<std::vector<float>> scratch(workers.threads());
  workers.parallel_for(by_item.rows(), 16, [&](Offset begin, Offset end, int worker) {
    std::vector<float>& sums = scratch[worker];
    sums.resize(by_item.rows());
    Leaders leaders;
    for (Code item = begin; item < end; ++item) {
      const Span<const Code> users = by_item[item];
      Offset work = 0;
      for (const Code user : users) work += by_user[user].size <= budget ? by_user[user].size : 0;
      const Offset stride = work / budget + 1;
      const auto walk = [&](auto&& visit) {
        for (Offset at = item % stride; at < users.size; at += stride) {
          if (by_user[users[at]].size > budget) continue;
          const float weight = user_weights[users[at]] * stride;
          for (const Code other : by_user[users[at]]) visit(other, weight);
        }
      };
      const auto collect = [&](Code other, float) {
        if (sums[other] > 0)
          leaders.offer(std::exchange(sums[other], 0.0f) * item_weights[other], other);
      };
      walk([&](Code other, float weight) { sums[other] += weight; });
      sums[item] = 0;
      leaders.reset(neighbours.cols);
      if (work / stride < by_item.rows()) {
        walk(collect);
      } else {
        for (Code other = 0; other < by_item.rows(); ++other) collect(other, 0);
      }
      leaders.write(neighbours[item], weights[item]);
    }
  });
}

}  // namespace xdcf::exposure
