// Products with tall matrices. Unlike BLAS, they give one result for any thread count.
#pragma once

#include "core/base/parallel.hpp"

namespace xdcf {

// The rows that these kernels, and those built on them, vectorise over are a multiple of this wide.
constexpr int kRowUnit = 8;

// out = a b. The width of b is a multiple of kRowUnit.
void product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out,
             const Workers& workers);

// out = a' b. Both widths are multiples of kRowUnit.
void cross_product(Matrix<const float> a, Matrix<const float> b, Matrix<double> out,
                   const Workers& workers);

// out = S b, for a sparse S of these weights, or of ones. The width of b is a multiple of kRowUnit.
void sum_rows(Sparse pattern, Span<const float> weights, Matrix<const float> b, Matrix<float> out,
              const Workers& workers);

}  // namespace xdcf
