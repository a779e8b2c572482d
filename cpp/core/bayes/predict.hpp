// Predictions from BayesCF's posterior summaries.
#pragma once

#include "core/bayes/bayes.hpp"

namespace xdcf::bayes {

// The users' or the items' posterior means, and the variance that each row's uncertainty adds to z.
// The last rows, one for each domain, stand for the unknown.
struct Summary {
  Matrix<const float> traits;
  Span<const float> variances;
  // The rest is empty unless slots deviate.
  Span<const Offset> row_slots;
  Span<const Domain> slot_domains;
  Span<const float> deviations, slot_variances;
  Span<const float> absent_variances;  // by domain: what a row without a slot there adds
  // `ColdStartCorrection` of posterior.py, or empty: for a row with slots only in other domains.
  Matrix<const float> carry_centres, carry_effects;
  Span<const float> carry_offsets, carry_shrinks, carry_variances;
};

// For each pair of a code and a domain: the row's traits, with its uncertainty added to its noise,
// and its deviation there. These are the fixed partners in `draw_new_rows`.
void gather_rows(const Summary& summary, int factors, Span<const Code> codes,
                 Span<const Domain> domains, Offset domain_count, Matrix<float> traits,
                 Span<float> deviations);

// What to work out for each pair.
struct Question {
  // By domain and level, a value whose expectation is wanted. If empty, each level's probability
  // is.
  Matrix<const float> values;
  // If not NaN, the mean of z is taken as known, this many posterior deviations above its estimate.
  float distance;
  float hidden_taste;  // the share of the noise that then counts as doubt about that mean
};

// `out` has one column if there are values, and otherwise one for each level of the longest scale.
void predict(const Domains& domains, const Summary& users, const Summary& items, int factors,
             int styles, Span<const Code> user_codes, Span<const Code> item_codes,
             Span<const Domain> domain_codes, const Question& question, Matrix<float> out,
             const Workers& workers);

}  // namespace xdcf::bayes
