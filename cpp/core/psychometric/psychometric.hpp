// The multidimensional rating-scale model. For user u, item i, dimension l and level k:
//
//   log(P_k / P_{k-1}) = interest_ul - difficulty_il - threshold_k
//   E_l = the expected level, on the axis of 1 to 5 stars
//   score = centre + sum_l weight_ul (E_l - centre), or the largest or smallest E_l
#pragma once

#include "core/psychometric/block_grid.hpp"

namespace xdcf::psychometric {

constexpr int kPadding = 16;  // rows are padded to a multiple of this, with weights of zero
constexpr int kMaxWidth = 256;
constexpr int kMaxLevels = 32;

enum class Combine { kSum, kMax, kMin };

template <class T>
struct Parameters {
  Matrix<T> users;     // interests, then weights
  Matrix<T> items;     // difficulties
  Span<T> thresholds;  // one for each level; the first is 0
  int dimensions;
  Combine combine;
  float centre;
};

// Each parameter moves by rate * (gradient - penalty * its row's factor * (parameter - its rest)).
// All rest at zero but the weights.
struct Rates {
  float interest, difficulty, weight, threshold;
  float interest_penalty, difficulty_penalty, weight_penalty, threshold_penalty;
  float resting_weight;
  int threshold_stride;  // the thresholds move at every such rating, by that many steps
};

// One epoch of descent on the squared error, whose sum it returns.
double epoch(const Parameters<float>& model, const Rates& rates, Span<const float> user_factors,
             Span<const float> item_factors, BlockGrid& grid, std::uint64_t seed, int number,
             const Workers& workers);

// Descends on each of `rows` by itself while the other side stays fixed. `rows` are users, and
// the columns of `rated` the model's items, or the other way round. Rates fall by `decay` an epoch.
void fit_rows(const Parameters<const float>& model, bool rows_are_users, Matrix<float> rows,
              Span<const float> factors, Sparse rated, Span<const float> values, Rates rates,
              int epochs, float decay, std::uint64_t seed, const Workers& workers);

// An unknown user or item is at rest. `most_probable` takes each dimension's most probable
// level in place of its expectation.
void score(const Parameters<const float>& model, bool most_probable, Span<const float> resting_user,
           Span<const float> resting_item, Span<const Code> users, Span<const Code> items,
           Span<float> scores, const Workers& workers);

}  // namespace xdcf::psychometric
