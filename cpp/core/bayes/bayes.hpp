// BayesCF's likelihood. For user u and item i in domain d:
//
//   z = location_d + user's effect + item's effect + factor_scale_d p_u . q_i + noise
//   effect = loading_d bias + deviation(row, d)
//   noise ~ N(0, 1 / exp(user's log precision + item's log precision))
//   the rating is level k where cut_{k-1} < z <= cut_k
//   cut_{k+1} - cut_k = gap_dk exp(style_uk), and the cuts' mean under anchor_d is zero
//
// A row's traits are [bias, factors, log precision, styles (users only)], padded to kRowUnit. A
// slot is one row in one domain. Slots deviate only where several domains share the rows.
#pragma once

#include <vector>

#include "core/base/dense.hpp"
#include "core/base/random.hpp"

namespace xdcf::bayes {

constexpr int kMaxFactors = 255;
constexpr int kMaxLevels = 32;

// What depends on the domain, one row or entry each.
struct Domains {
  Span<const std::int32_t> level_counts;
  Span<const std::int32_t> style_starts;  // where the styles of the domain's scale begin
  Matrix<const float> gaps, anchors;      // as wide as the longest scale
  Span<const float> locations, factor_scales, user_loadings, item_loadings;
};

// The ratings grouped by user or by item.
struct Layout {
  std::vector<Offset> row_slots;     // where each row's slots start
  std::vector<Offset> slot_ratings;  // where each slot's ratings start
  std::vector<Domain> slot_domains;
  std::vector<Code> slot_rows;
  std::vector<Code> others;           // each rating's partner's slot
  std::vector<std::uint32_t> places;  // items only: each rating's place in the users' order
  std::vector<Offset> chunks;         // ranges of rows with about equal work

  Offset rows() const { return row_slots.size() - 1; }
  Offset slots() const { return slot_domains.size(); }
  Offset first_rating(Offset row) const { return slot_ratings[row_slots[row]]; }
};

// The ratings, and their latent values.
struct Observations {
  Observations(Sparse rated, Span<const Domain> domains, Span<const std::uint8_t> given_levels,
               Offset item_count, const Workers& workers);

  Layout users, items;
  std::vector<std::uint8_t> levels;  // in the users' order
  std::vector<float> latents;        // likewise
};

// The users' or the items' place in the chain, and their prior.
struct RowState {
  Matrix<float> traits;
  Span<float> deviations;               // by slot
  Span<float> deviation_means;          // by slot
  Matrix<const float> prior_means;      // by row
  Matrix<const float> prior_precision;  // of the traits; items may have several, one below another
  Span<const std::uint8_t> prior_of_row;   // which of them, where there are several
  Span<const float> deviation_precisions;  // by domain; empty if slots do not deviate
};

// Running sums of conditional means, and of squared distances from their running mean.
struct Tally {
  Matrix<float> traits;
  Span<float> deviations, row_spreads, slot_spreads;
  Span<const float> other_means, other_variances;  // of the partners' factors
  int count = 0;                                   // sweeps so far, this one included
};

enum class Stream { kStyles, kLatents, kUsers, kItems };

struct Sweep {
  int factors;
  int styles;
  std::uint64_t seed;
  int number;
  bool warming;       // accept every Metropolis step, to reach the posterior quickly
  float relaxation;   // Adler's: 0 is plain Gibbs, and toward -1 a draw opposes the last one
  int style_period;   // sweeps from one move of the styles to the next
  bool same_streams;  // every row draws the same numbers, so none depends on its place

  Random random(Stream stream) const { return Random(seed, number, stream); }
};

// The terms of z that a domain's location, loadings and factor scale multiply.
constexpr int kTerms = 4;

// Moves each user's styles by a Langevin step with z integrated out, if it is their turn, and
// then draws z. By domain, `moments` gets the weighted sums of [1, user's bias, item's bias, p.q]
// times each of those and then times the noise, unless it is empty.
void draw_latents(Observations& data, const Domains& domains, const RowState& users,
                  const RowState& items, const Sweep& sweep, bool keep_styles, const Tally& tally,
                  Matrix<double> moments, const Workers& workers);

// By domain, the gradient of the ratings' log likelihood by each log gap; in the last column, the
// log likelihood itself.
void gap_likelihood(const Observations& data, const Domains& domains, const RowState& users,
                    const RowState& items, const Sweep& sweep, Matrix<double> out,
                    const Workers& workers);

// Draws each row's bias and factors with its deviations integrated out, then those, and then its
// log precision. A row with no ratings is set to zero, and tallied at its prior mean.
void draw_rows(const Observations& data, bool of_users, const Domains& domains, const RowState& own,
               const RowState& other, const Sweep& sweep, const Tally& tally,
               const Workers& workers);

// Draws the users or the items `sweeps` times with their partners fixed, and tallies all but the
// first quarter.
void draw_new_rows(Observations& data, bool of_users, const Domains& domains, const RowState& users,
                   const RowState& items, Sweep sweep, int sweeps, Tally tally,
                   const Workers& workers);

// By domain, the sum over slots of x x', for x = [1, bias, covariate, deviation less its mean].
void slot_moments(const Layout& layout, const RowState& state, Span<const float> covariates,
                  Matrix<double> out);

// Takes shift + tilt * bias from each deviation, and sets its mean to slope * covariate. The three
// coefficients are by domain.
void shift_slots(const Layout& layout, Span<const float> shifts, Span<const float> tilts,
                 Span<const float> slopes, Span<const float> covariates, const RowState& state);

// A slot's profile is the sum of its partners' rows of `values` over the root of their number. Adds
// up the profiles of each row, and those of each domain weighted by their numbers of ratings.
void sum_profiles(const Layout& own, const Layout& other, Matrix<const float> values,
                  Matrix<float> by_row, Matrix<double> by_domain, const Workers& workers);

// What a rating needs of its partner's slot, gathered so that it costs one cache line.
struct Partner {
  const float* traits;
  float effect, root;  // the root of its precision
};

std::vector<Partner> partners(const Layout& layout, const RowState& state,
                              Span<const float> loadings, int factors, const Workers& workers);

}  // namespace xdcf::bayes
