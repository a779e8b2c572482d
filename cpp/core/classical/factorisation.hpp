// Matrix factorisation with offsets: value = user offset + item offset + user row . item row.
#pragma once

#include "core/psychometric/block_grid.hpp"

namespace xdcf::classical {

// The users' half of the model, or the items'.
struct Factors {
  Matrix<float> rows;
  Span<float> offsets;
  Span<const float> row_penalties, offset_penalties;  // L2, paid at each of the row's ratings
};

// One pass of stochastic gradient descent. Returns the sum of squared errors met on the way.
double factorisation_epoch(Factors users, Factors items, float rate, BlockGrid& grid,
                           std::uint64_t seed, int number, const Workers& workers);

// The dot product of each pair of rows; 0 where either code is unknown.
void row_products(Matrix<const float> user_rows, Matrix<const float> item_rows,
                  Span<const Code> users, Span<const Code> items, Span<float> products,
                  const Workers& workers);

}  // namespace xdcf::classical
