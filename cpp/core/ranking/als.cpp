#include "core/ranking/als.hpp"

#include <algorithm>

#include "core/base/eight.hpp"

namespace xdcf::ranking {
namespace {

constexpr int kUserSteps = 2;

// Adds the sum over `rows` of (base + slope * y . at) y, for their rows y of `other`.
template <int kRank>
void add_weighted(Span<const Code> rows, Matrix<const float> other, const float* at, float base,
                  float slope, float* out) {
  const int rank = kRank ? kRank : other.cols;
  for (Offset first = 0; first < rows.size; first += 4) {  // four independent sums hide latency
    const float* y[4];
    for (int row = 0; row < 4; ++row) {
      y[row] = other[rows[std::min(first + row, rows.size - 1)]];
      prefetch_row(other[rows[std::min(first + row + 8, rows.size - 1)]], rank);
    }
    Eight products[4] = {};
    for (int k = 0; k < rank; k += 8) {
      for (int row = 0; row < 4; ++row) products[row] += load8(y[row] + k) * load8(at + k);
    }
    float weight[4];
    for (int row = 0; row < 4; ++row)
      weight[row] = first + row < rows.size ? base + slope * sum8(products[row]) : 0;
    for (int k = 0; k < rank; k += 8) {
      Eight sum = load8(out + k);
      for (int row = 0; row < 4; ++row) sum += weight[row] * load8(y[row] + k);
      store(out + k, sum);
    }
  }
}

auto add_weighted_for(int rank) {
  return rank == 128 ? add_weighted<128> : rank == 64 ? add_weighted<64> : add_weighted<0>;
}

// One row of preconditioned conjugate gradients.
struct Descent {
  int rank;
  const float* diagonal;
  float *solution, *residual, *direction;

  float size() const {
    Eight sum{};
    for (int k = 0; k < rank; k += 8)
      sum += load8(residual + k) * load8(residual + k) / load8(diagonal + k);
    return sum8(sum);
  }

  void turn(float inertia) const {
    for (int k = 0; k < rank; k += 8)
      store(direction + k,
            load8(residual + k) / load8(diagonal + k) + inertia * load8(direction + k));
  }

  void start() const {
    std::fill_n(direction, rank, 0.0f);
    turn(0);
  }

  // `image` is the equations' matrix times the direction.
  void step(const float* image) const {
    const float before = size(), curvature = dot8(direction, image, rank);
    if (!(curvature > 1e-20f && before > 1e-20f)) return;
    add_scaled(solution, before / curvature, direction, rank);
    add_scaled(residual, -before / curvature, image, rank);
    turn(size() / before);
  }
};

}  // namespace

void Als::solve(Span<const Code> seen, float* factors, float* diagonal) const {
  const int rank = items.cols;
  float residual[kMaxRank], direction[kMaxRank], image[kMaxRank];
  for (float* row : {factors, diagonal, +residual}) std::fill_n(row, rank, 0.0f);
  unsigned entered = 0;
  for (Offset at = 0; at < seen.size; ++at) {
    prefetch_row(items[seen[std::min(at + 6, seen.size - 1)]], rank);
    entered |= 1u << groups[seen[at]];
    for (int k = 0; k < rank; k += 8) {
      const Eight y = load8(items[seen[at]] + k);
      store(residual + k, load8(residual + k) + confidence * y);
      store(diagonal + k, load8(diagonal + k) + y * y);
    }
  }
  const float* gram = grams[entered];
  for (int k = 0; k < rank; ++k) diagonal[k] = (confidence - 1) * diagonal[k] + gram[k * rank + k];

  const Descent descent{rank, diagonal, factors, residual, direction};
  descent.start();
  for (int step = 0; step < kUserSteps && seen.size > 0; ++step) {
    times_matrix(direction, gram, rank, rank, rank, image);
    add_weighted_for(rank)(seen, items, direction, 0, confidence - 1, image);
    descent.step(image);
  }
}

void solve_users(const Als& als, Sparse by_user, Matrix<float> users, const Workers& workers) {
  workers.parallel_for(users.rows, 32, [&](Offset begin, Offset end, int) {
    float diagonal[kMaxRank];
    for (Offset user = begin; user < end; ++user) als.solve(by_user[user], users[user], diagonal);
  });
}

void sum_over_users(Sparse by_item, Matrix<const float> users, Matrix<const float> at, float base,
                    float slope, Matrix<float> out, const Workers& workers) {
  workers.parallel_for(out.rows, 16, [&](Offset begin, Offset end, int) {
    for (Offset item = begin; item < end; ++item) {
      std::fill_n(out[item], out.cols, 0.0f);
      add_weighted_for(out.cols)(by_item[item], users, at[item], base, slope, out[item]);
    }
  });
}

void step_items(const ItemDescent& all, Matrix<const float> sums, bool first,
                const Workers& workers) {
  const int rank = sums.cols;
  workers.parallel_for(sums.rows, 64, [&](Offset begin, Offset end, int) {
    float diagonal[kMaxRank], image[kMaxRank];
    for (Offset item = begin; item < end; ++item) {
      const int group = all.groups[item];
      for (int k = 0; k < rank; ++k)
        diagonal[k] = all.ridge + all.loads[item] * all.strengths[group][k];
      const Descent descent{rank, diagonal, all.factors[item], all.residuals[item],
                            all.directions[item]};
      times_matrix(first ? descent.solution : descent.direction, all.grams[group], rank, rank, rank,
                   image);
      add_scaled(image, 1, sums[item], rank);
      if (first) {
        for (int k = 0; k < rank; ++k) descent.residual[k] = -image[k];
        descent.start();
      } else {
        descent.step(image);
      }
    }
  });
}

}  // namespace xdcf::ranking
