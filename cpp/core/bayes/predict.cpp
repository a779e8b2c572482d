#include "core/bayes/predict.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/base/eight.hpp"
#include "core/base/normal.hpp"

namespace xdcf::bayes {
namespace {

constexpr int kPairs = 64;
constexpr float kMostUndone = 0.4f;         // of the doubt, by a negative hidden taste
constexpr float kLeastProbability = 1e-6f;  // no level of a scale is ever ruled out

struct Row {
  const float* traits;
  float deviation, variance;
  bool carried;  // from other domains
};

Row find_row(const Summary& summary, Offset domain_count, Code code, Domain domain) {
  const Offset row = code < 0 ? summary.traits.rows - domain_count + domain : code;
  Row found{summary.traits[row], 0, summary.variances[row], false};
  if (summary.row_slots.size == 0) return found;
  // Checked here, since checking every row would make one user's list cost as much as all users'.
  const Offset first = summary.row_slots[row], last = summary.row_slots[row + 1];
  if (first < 0 || first > last || last > summary.slot_domains.size) {
    throw std::invalid_argument("a row's slots are out of range");
  }
  const Domain* slots = summary.slot_domains.data;
  const Offset slot = std::lower_bound(slots + first, slots + last, domain) - slots;
  if (slot == last || slots[slot] != domain) {
    found.variance += summary.absent_variances[domain];
    found.carried = first < last && summary.carry_centres.rows > 0;
    if (found.carried) found.variance += summary.carry_variances[domain];
  } else {
    found.deviation = summary.deviations[slot];
    found.variance = summary.slot_variances[slot];
  }
  return found;
}

// Shrinks a newcomer's factors, and returns their deviation in the domain.
float carry_over(const Summary& users, Domain domain, float* traits) {
  float deviation = users.carry_offsets[domain];
  for (int k = 0; k < users.carry_centres.cols; ++k) {
    const float distance = traits[k] - users.carry_centres[domain][k];
    deviation += users.carry_effects[domain][k] * distance;
    if (k > 0) traits[k] -= users.carry_shrinks[domain] * distance;
  }
  return deviation;
}

// Writes level_counts[domain] - 1 cuts. `stretches` is exp of the styles of the domain's scale.
void write_cuts(const Domains& domains, Domain domain, const float* stretches, float* cuts) {
  const int count = domains.level_counts[domain] - 1;
  float cut = 0, centre = 0;
  for (int k = 0; k < count; ++k) {
    cuts[k] = cut;
    centre += domains.anchors[domain][k] * cut;
    if (k + 1 < count) cut += domains.gaps[domain][k] * stretches[k];
  }
  for (int k = 0; k < count; ++k) cuts[k] -= centre;
}

}  // namespace

void gather_rows(const Summary& summary, int factors, Span<const Code> codes,
                 Span<const Domain> domains, Offset domain_count, Matrix<float> traits,
                 Span<float> deviations) {
  for (Offset at = 0; at < codes.size; ++at) {
    const Row row = find_row(summary, domain_count, codes[at], domains[at]);
    std::copy_n(row.traits, traits.cols, traits[at]);
    traits[at][factors + 1] = -std::log(std::exp(-row.traits[factors + 1]) + row.variance);
    deviations[at] = row.deviation;
  }
}

void predict(const Domains& domains, const Summary& users, const Summary& items, int factors,
             int styles, Span<const Code> user_codes, Span<const Code> item_codes,
             Span<const Domain> domain_codes, const Question& question, Matrix<float> out,
             const Workers& workers) {
  const int width = round_up(factors + 1, 8), cut_count = domains.gaps.cols - 1;
  const Matrix<const float> values = question.values;
  // An expectation needs only the cuts at which its value changes: one, for the probability of a
  // like.
  std::vector<int> needed;
  for (int k = 0; k < cut_count; ++k) {
    bool changes = values.rows == 0;
    for (Offset domain = 0; domain < values.rows; ++domain)
      changes |= values[domain][k + 1] != values[domain][k];
    if (changes) needed.push_back(k);
  }
  const int columns = needed.size();

  workers.parallel_for(user_codes.size, 4096, [&](Offset begin, Offset end, int) {
    float means[kPairs] = {}, variances[kPairs] = {}, log_precisions[kPairs] = {},
          above[kMaxLevels][kPairs] = {};
    float cuts[kMaxLevels], own[kMaxFactors + 1] = {}, base = 0;
    std::vector<float> stretches(round_up(styles));
    Row user{};

    for (Offset first = begin; first < end; first += kPairs) {
      const int count = std::min<Offset>(kPairs, end - first);
      for (int at = 0; at < count; ++at) {
        const Offset pair = first + at, ahead = std::min(pair + 8, end - 1);
        __builtin_prefetch(users.traits[std::max(user_codes[ahead], 0)] + width - 1);
        prefetch_row(items.traits[std::max(item_codes[ahead], 0)], width);
        const Domain domain = domain_codes[pair];
        if (pair == begin || user_codes[pair] != user_codes[pair - 1] ||
            domain != domain_codes[pair - 1]) {
          user = find_row(users, domains.locations.size, user_codes[pair], domain);
          std::copy_n(user.traits, factors + 1, own);
          if (user.carried) user.deviation = carry_over(users, domain, own);
          base =
              domains.locations[domain] + domains.user_loadings[domain] * own[0] + user.deviation;
          own[0] = 0;
          const int first_style = factors + 2 + domains.style_starts[domain];
          const int gaps = domains.level_counts[domain] - 2;
          std::copy_n(user.traits + first_style, gaps, stretches.data());
          for (int k = 0; k < gaps; k += kLanes)
            store(&stretches[k], vexp(vclamp(load(&stretches[k]), -20, 5)));
          std::fill_n(cuts, cut_count, Interval::kFar);
          write_cuts(domains, domain, stretches.data(), cuts);
        }
        const Row item = find_row(items, domains.locations.size, item_codes[pair], domain);
        means[at] = base + domains.item_loadings[domain] * item.traits[0] + item.deviation +
                    domains.factor_scales[domain] * dot8(own, item.traits, width);
        variances[at] = user.variance + item.variance;
        log_precisions[at] = user.traits[factors + 1] + item.traits[factors + 1];
        for (int k = 0; k < columns; ++k) above[k][at] = cuts[needed[k]];
      }

      for (int at = 0; at < count; at += kLanes) {
        Floats mean = load(means + at), doubt = load(variances + at),
               noise = vexp(vclamp(-load(log_precisions + at), -20, 20));
        if (!std::isnan(question.distance)) {
          const Floats hidden = vmax(question.hidden_taste * noise, -kMostUndone * doubt);
          mean += question.distance * vsqrt(doubt + hidden);
          doubt = -hidden;
        }
        const Floats root = 1 / vsqrt(noise + doubt);
        for (int k = 0; k < columns; ++k)
          store(above[k] + at, upper_tail((load(above[k] + at) - mean) * root));
      }

      for (int at = 0; at < count; ++at) {
        float* row = out[first + at];
        const Domain domain = domain_codes[first + at];
        if (values.rows > 0) {
          const float* value = values[domain];
          float sum = value[0];
          for (int k = 0; k < columns; ++k)
            sum += above[k][at] * (value[needed[k] + 1] - value[needed[k]]);
          row[0] = sum;
          continue;
        }
        const int levels = domains.level_counts[domain];
        for (int k = 0; k <= columns; ++k) {
          const float probability =
              (k > 0 ? above[k - 1][at] : 1) - (k + 1 < levels ? above[k][at] : 0);
          row[k] = k < levels ? std::max(probability, kLeastProbability) : 0;
        }
      }
    }
  });
}

}  // namespace xdcf::bayes
