#include "core/ranking/als.hpp"

#include <algorithm>

#include "core/base/eight.hpp"

namespace xdcf::ranking {
namespace {

constexpr int kUserSteps = 2;

// Adds the sum over `rows` of (base + slope * y . at) y, for their rows y of `other`.
void add_weighted(Span<const Code> rows, Matrix<const float> other, const float* at, float base,
                  float slope, float* out) {
  with_rank(other.cols, [=](auto zeros, auto rank) {
    using Part = decltype(zeros);
    constexpr int kStep = kWidth<Part>;
    const int parts = rank / kStep;
    Part sums[kMaxRank / kStep];
    for (int k = 0; k < parts; ++k) sums[k] = load<Part>(out + k * kStep);
    for (Offset first = 0; first < rows.size; first += 4) {  // four independent sums hide latency
      const float* y[4];
      for (int row = 0; row < 4; ++row) {
        y[row] = other[rows[std::min(first + row, rows.size - 1)]];
        prefetch_row(other[rows[std::min(first + row + 8, rows.size - 1)]], rank);
      }
      Part products[4] = {};
      for (int k = 0; k < rank; k += kStep) {
        for (int row = 0; row < 4; ++row)
          products[row] += load<Part>(y[row] + k) * load<Part>(at + k);
      }
      float weight[4];
      for (int row = 0; row < 4; ++row)
        weight[row] = (first + row < rows.size) * (base + slope * sum_of(products[row]));
      for (int k = 0; k < parts; ++k) {
        for (int row = 0; row < 4; ++row) sums[k] += weight[row] * load<Part>(y[row] + k * kStep);
      }
    }
    for (int k = 0; k < parts; ++k) store(out + k * kStep, sums[k]);
  });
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
  alignas(64) float residual[kMaxRank], direction[kMaxRank], image[kMaxRank];
  std::fill_n(factors, rank, 0.0f);
  unsigned entered = 0;
  for (const Code item : seen) entered |= 1u << groups[item];
  with_rank(rank, [&](auto zeros, auto width) {
    using Part = decltype(zeros);
    constexpr int kStep = kWidth<Part>;
    const int parts = width / kStep;
    Part sums[kMaxRank / kStep], squares[kMaxRank / kStep];
    for (int k = 0; k < parts; ++k) sums[k] = squares[k] = zeros;
    for (Offset at = 0; at < seen.size; ++at) {
      prefetch_row(items[seen[std::min(at + 6, seen.size - 1)]], width);
      for (int k = 0; k < parts; ++k) {
        const Part y = load<Part>(items[seen[at]] + k * kStep);
        sums[k] += y, squares[k] += y * y;
      }
    }
    for (int k = 0; k < parts; ++k) {
      store(residual + k * kStep, confidence * sums[k]);
      store(diagonal + k * kStep, squares[k]);
    }
  });
  const float* gram = grams[entered];
  for (int k = 0; k < rank; ++k) diagonal[k] = (confidence - 1) * diagonal[k] + gram[k * rank + k];

  const Descent descent{rank, diagonal, factors, residual, direction};
  descent.start();
  for (int step = 0; step < kUserSteps && seen.size > 0; ++step) {
    times_matrix(direction, gram, rank, rank, rank, image);
    add_weighted(seen, items, direction, 0, confidence - 1, image);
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
      add_weighted(by_item[item], users, at[item], base, slope, out[item]);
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
