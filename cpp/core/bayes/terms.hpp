// A sparse Bayesian regression, for a catalogue's terms.
#pragma once

#include "core/base/dense.hpp"

namespace xdcf::bayes {

// Draws each term's coefficients in turn, given the others', and keeps `residuals` up to date. The
// residuals' columns have independent standard normal noise, and `ridges` has the prior precisions
// by group of terms and column. `means` gets the mean of each draw.
void draw_terms(Sparse by_term, Span<const float> values, Span<const Code> groups,
                Matrix<const float> ridges, Matrix<float> coefficients, Matrix<float> residuals,
                std::uint64_t seed, Matrix<float> means, const Workers& workers);

}  // namespace xdcf::bayes
