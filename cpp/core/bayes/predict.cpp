#include "core/bayes/predict.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/base/eight.hpp"
#include "core/base/normal.hpp"

namespace xdcf::bayes {
namespace {

constexpr int kBatch = 64;
constexpr float kLeastChance = 1e-6f;  // no level of a scale is ever ruled out

struct Row {
  const float* traits;
  float deviation, variance;
};

Row find_row(const Summary& summary, Offset domain_count, Code code, Domain domain) {
  const Offset row = code < 0 ? summary.traits.rows - domain_count + domain : code;
  Row found{summary.traits[row], 0, summary.variances[row]};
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
  } else {
    found.deviation = summary.deviations[slot];
    found.variance = summary.slot_variances[slot];
  }
  return found;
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
  const int width = round_up(factors + 1, 8);
  const int columns = question.answer == Answer::kAbove ? 1 : domains.gaps.cols - 1;
  workers.parallel_for(user_codes.size, 4096, [&](Offset begin, Offset end, int) {
    float means[kBatch] = {}, variances[kBatch] = {}, log_precisions[kBatch] = {},
          above[kMaxLevels][kBatch] = {};
    float cuts[kMaxLevels], widths[kMaxLevels], own[kMaxFactors + 1] = {};
    std::vector<float> stretches(round_up(styles));
    Row user{};

    for (Offset first = begin; first < end; first += kBatch) {
      const int count = std::min<Offset>(kBatch, end - first);
      for (int at = 0; at < count; ++at) {
        const Offset pair = first + at, ahead = std::min(pair + 8, end - 1);
        __builtin_prefetch(users.traits[std::max(user_codes[ahead], 0)] + width - 1);
        __builtin_prefetch(items.traits[std::max(item_codes[ahead], 0)] + width - 1);
        const Domain domain = domain_codes[pair];
        if (pair == begin || user_codes[pair] != user_codes[pair - 1] ||
            domain != domain_codes[pair - 1]) {
          user = find_row(users, domains.locations.size, user_codes[pair], domain);
          std::copy_n(user.traits + 1, factors, own + 1);
          std::copy_n(user.traits + factors + 2, styles, stretches.data());
          for (int k = 0; k < styles; k += kLanes)
            store(&stretches[k], vexp(vclamp(load(&stretches[k]), -20, 5)));
          std::fill_n(cuts, kMaxLevels, Interval::kFar);
          domains.cuts(domain, stretches.data(), cuts, widths);
          if (question.answer == Answer::kAbove) cuts[0] = cuts[question.levels[domain]];
        }
        const Row item = find_row(items, domains.locations.size, item_codes[pair], domain);
        means[at] = domains.locations[domain] + domains.user_loadings[domain] * user.traits[0] +
                    user.deviation + domains.item_loadings[domain] * item.traits[0] +
                    item.deviation + domains.factor_scales[domain] * dot8(own, item.traits, width);
        variances[at] = user.variance + item.variance;
        log_precisions[at] = user.traits[factors + 1] + item.traits[factors + 1];
        for (int k = 0; k < columns; ++k) above[k][at] = cuts[k];
      }

      for (int at = 0; at < count; at += kLanes) {
        Floats mean = load(means + at),
               variance = vexp(vclamp(-load(log_precisions + at), -20, 20));
        if (question.answer == Answer::kQuantile) {
          mean += question.distance * vsqrt(load(variances + at));
        } else {
          variance += load(variances + at);
        }
        const Floats root = 1 / vsqrt(variance);
        for (int k = 0; k < columns; ++k)
          store(above[k] + at, upper_tail((load(above[k] + at) - mean) * root));
      }

      for (int at = 0; at < count; ++at) {
        float* row = out[first + at];
        const int levels = domains.level_counts[domain_codes[first + at]];
        if (question.answer == Answer::kAbove) {
          row[0] = above[0][at];
        } else if (question.answer == Answer::kDistribution) {
          for (int k = 0; k <= columns; ++k) {
            const float chance =
                (k > 0 ? above[k - 1][at] : 1) - (k + 1 < levels ? above[k][at] : 0);
            row[k] = k < levels ? std::max(chance, kLeastChance) : 0;
          }
        } else {
          float level = 0;
          for (int k = 0; k + 1 < levels; ++k) level += above[k][at];
          row[0] = 1 + 4 * level / (levels - 1);
        }
      }
    }
  });
}

}  // namespace xdcf::bayes
