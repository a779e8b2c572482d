// User neighbourhoods, found one user at a time and never as a users x users matrix.
#pragma once

#include "core/base/parallel.hpp"

namespace xdcf::classical {

// A sparse matrix whose columns are sorted within each row.
struct Valued : Sparse {
  Span<const float> values;
};

// For each (user, item) of `wanted`: the weighted mean of the item's values among the `k` other
// raters most correlated with the user, or NaN if none is correlated positively. A weight is
// Pearson's r over the n items that both rated, times n / (n + shrink). A value of 0 joins the
// mean with the weight `damping`.
void pearson_means(Valued by_user, Valued by_item, Sparse wanted, Offset k, float shrink,
                   float damping, Span<float> means, const Workers& workers);

// A matrix with its gaps filled: where a user has no value for an item, it holds
// fill[group[item]][cluster[user]]. A filled value weighs `smoothing`, and a real one the rest
// of 1.
struct Smoothed {
  Valued by_user;
  Span<const Code> cluster, group;
  Matrix<const float> fill;
  float smoothing;
};

// Each user's most similar other users (Xue et al., 2005), best first and padded with -1. The
// similarity is the cosine, over the user's own items, with the other's weighted row. Only the
// clusters nearest the user are searched, until they hold `share` of all users.
void smoothed_neighbours(Smoothed matrix, Valued by_item, float share, Matrix<Code> neighbours,
                         Matrix<float> similarities, const Workers& workers);

// The mean of each pair's item among the user's neighbours, by similarity and weight; NaN if the
// user has none.
void smoothed_means(Smoothed matrix, Matrix<const Code> neighbours,
                    Matrix<const float> similarities, Span<const Code> users,
                    Span<const Code> items, Span<float> means, const Workers& workers);

// The column of `centres` (items x clusters) with the highest cosine to each row, over its items.
void nearest_centres(Valued rows, Matrix<const float> centres, Span<Code> nearest,
                     const Workers& workers);

// For each row, the column c of `codebook` with the least sum of (value - codebook[group[j]][c])^2
// over the row's columns j.
void nearest_codes(Valued rows, Span<const Code> group, Matrix<const float> codebook,
                   Span<Code> nearest, const Workers& workers);

}  // namespace xdcf::classical
