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
};

// For each pair of a code and a domain: the row's traits, with its uncertainty added to its noise,
// and its deviation there. These are the fixed partners in `draw_new_rows`.
void gather_rows(const Summary& summary, int factors, Span<const Code> codes,
                 Span<const Domain> domains, Offset domain_count, Matrix<float> traits,
                 Span<float> deviations);

enum class Answer {
  kExpectation,   // the expected stars
  kDistribution,  // the chance of each level
  kAbove,         // the chance of a level above the domain's entry in `levels`
  kQuantile,      // the expected stars, were the mean of z `distance` posterior deviations higher
};

struct Question {
  Answer answer;
  Span<const std::uint8_t> levels;
  float distance;
};

// `out` has a column for each level of the longest scale for kDistribution, and otherwise one.
void predict(const Domains& domains, const Summary& users, const Summary& items, int factors,
             int styles, Span<const Code> user_codes, Span<const Code> item_codes,
             Span<const Domain> domain_codes, const Question& question, Matrix<float> out,
             const Workers& workers);

}  // namespace xdcf::bayes
