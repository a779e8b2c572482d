// Weighted alternating least squares (Hu, Koren and Volinsky, 2008) by conjugate gradients. A seen
// pair is 1 with weight `confidence`, and every other pair 0 with weight 1.
#pragma once

#include "core/base/dense.hpp"

namespace xdcf::ranking {

constexpr int kMaxRank = 256;
constexpr int kMaxGroups = 4;

// The items' factors, and what it takes to find a user's from them. Domains fall into a few
// groups, and a user's absence from a whole group is missing data, not dislike.
struct Als {
  Matrix<const float> items;
  Span<const std::uint8_t> groups;  // by item
  Matrix<const float> grams;        // for each set of groups, as bits: their Gram matrix + ridge
  float confidence = 1;

  // Writes the factors of one user, and the diagonal of that user's equations.
  void solve(Span<const Code> seen, float* factors, float* diagonal) const;
};

void solve_users(const Als& als, Sparse by_user, Matrix<float> users, const Workers& workers);

// Row i of `out` is the sum of (base + slope * u . at[i]) u over the users u who have seen item i.
// It adds up over shards of users.
void sum_over_users(Sparse by_item, Matrix<const float> users, Matrix<const float> at, float base,
                    float slope, Matrix<float> out, const Workers& workers);

// Conjugate gradients for all items at once, a step for each pass over the users.
struct ItemDescent {
  Span<const std::uint8_t> groups;
  Matrix<const float> grams;  // by group: the Gram matrix of its users + ridge
  // The diagonal of an item's equations is about ridge + its load * its group's strengths.
  float ridge;
  Span<const float> loads;
  Matrix<const float> strengths;
  Matrix<float> factors, residuals, directions;
};

// `sums` is taken at the factors for the first step, and at the directions after that.
void step_items(const ItemDescent& descent, Matrix<const float> sums, bool first,
                const Workers& workers);

}  // namespace xdcf::ranking
