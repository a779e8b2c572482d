// The steps that see the ratings as intervals: styles, gaps and the latent values.
#include <algorithm>
#include <cmath>

#include "core/base/eight.hpp"
#include "core/base/normal.hpp"
#include "core/bayes/bayes.hpp"

namespace xdcf::bayes {
namespace {

constexpr Offset kBatch = 512;      // ratings that go through the vector loops together
constexpr float kStyleStep = 0.9f;  // the Langevin step's variance, in units of the posterior's
constexpr float kLargestMove = 0.5f;
enum Stream { kStyleStream = 1, kLatentStream = 2 };

// The ratings of a few users, laid flat so that vectors fill even where users have one rating.
class Batch {
 public:
  Batch(const Observations& data, const Domains& domains, const RowState& users,
        const std::vector<Partner>& items, const Sweep& sweep)
      : data_(data),
        layout_(data.users),
        domains_(domains),
        users_(users),
        items_(items),
        sweep_(sweep),
        first_style_(sweep.factors + 2) {}

  // Takes users from `begin` on, and returns where it stopped.
  Offset gather(Offset begin, Offset end) {
    begin_ = end_ = begin;
    first_ = layout_.first_rating(begin);
    do ++end_;
    while (end_ < end && end_ - begin_ < kBatch && layout_.first_rating(end_) - first_ < kBatch);
    count_ = layout_.first_rating(end_) - first_;
    for (auto* values :
         {&mean_, &root_, &product_, &low_, &high_, &log_mass_, &by_low_, &by_high_}) {
      values->resize(round_up(count_));
      std::fill(values->begin() + count_, values->end(), 0.0f);
    }
    const int width = round_up(sweep_.factors + 1, 8);
    float factors[kMaxFactors + 1] = {};
    styles_.assign(round_up((end_ - begin_) * sweep_.styles), 0);
    for (Offset user = begin_; user < end_; ++user) {
      const float* traits = users_.traits[user];
      std::copy_n(traits + 1, sweep_.factors, factors + 1);
      std::copy_n(traits + first_style_, sweep_.styles, of(styles_, user));
      const float precision = std::exp(traits[sweep_.factors + 1]);
      for_slots(user, [&](Offset slot, Domain domain, Offset from, Offset to) {
        const float base = domains_.locations[domain] + domains_.user_loadings[domain] * traits[0] +
                           users_.deviations[slot];
        const float scale = domains_.factor_scales[domain];
        for (Offset at = from; at < to; ++at) {
          __builtin_prefetch(item_at(std::min(at + 6, count_ - 1)).traits + width / 2);
          const Partner& item = item_at(at);
          product_[at] = dot8(factors, item.traits, width);
          mean_[at] = base + item.effect + scale * product_[at];
          root_[at] = precision * item.precision;
        }
      });
    }
    for (Offset at = 0; at < count_; at += kLanes) store(&root_[at], vsqrt(load(&root_[at])));
    return end_;
  }

  void add_gap_likelihood(Matrix<double> sums) {
    measure(styles_);
    for (Offset user = begin_; user < end_; ++user) {
      for_slots(user, [&](Offset slot, Domain domain, Offset from, Offset to) {
        float gradient[kMaxLevels] = {};
        sums[domain][sums.cols - 1] += add_gradient(slot, domain, from, to, gradient);
        for (int k = 0; k < domains_.level_counts[domain] - 2; ++k) sums[domain][k] += gradient[k];
      });
    }
  }

  // A Metropolis-adjusted Langevin step for each user, scaled by a diagonal guess at the curvature.
  void move_styles() {
    const int styles = sweep_.styles;
    const Offset size = styles_.size(), user_count = end_ - begin_;
    noise_.assign(size, 0.5f);
    curvature_.assign(size, 0);
    pull_.resize(size);
    proposed_ = styles_;
    log_ratios_.resize(user_count);
    luck_.resize(user_count);
    for (Offset user = begin_; user < end_; ++user) {
      Random random = stream(kStyleStream, user);
      for (int k = 0; k < styles; ++k) of(noise_, user)[k] = random.uniform();
      luck_[user - begin_] = random.uniform();
    }
    for (Offset at = 0; at < size; at += kLanes)
      store(&noise_[at], normal_quantile(load(&noise_[at])));

    measure(styles_);
    for (Offset user = begin_; user < end_; ++user) propose(user);
    measure(proposed_);
    for (Offset user = begin_; user < end_; ++user) judge(user);
  }

  void draw_latents(float* latents) {
    set_bounds(styles_);
    std::vector<float>& uniform = log_mass_;
    for (Offset user = begin_; user < end_; ++user) {
      Random random = stream(kLatentStream, user);
      for (Offset at = layout_.first_rating(user); at < layout_.first_rating(user + 1); ++at) {
        uniform[at - first_] = random.uniform();
      }
    }
    for (Offset at = 0; at < count_; at += kLanes) {
      store(&low_[at], interval(at).draw(load(&uniform[at])) / load(&root_[at]));
    }
    for (Offset at = 0; at < count_; ++at) latents[first_ + at] = mean_[at] + low_[at];
  }

  // After draw_latents, which leaves each rating's noise in low_.
  void add_moments(Matrix<float> sums) const {
    using Four = float __attribute__((vector_size(4 * kTerms)));
    for (Offset user = begin_; user < end_; ++user) {
      const float bias = users_.traits[user][0];
      for_slots(user, [&](Offset, Domain domain, Offset from, Offset to) {
        Four plain{}, by_item{}, by_product{}, by_noise{};
        for (Offset at = from; at < to; ++at) {
          const float item_bias = item_at(at).traits[0];
          const Four weighted = Four{1, bias, item_bias, product_[at]} * (root_[at] * root_[at]);
          plain += weighted;
          by_item += weighted * item_bias;
          by_product += weighted * product_[at];
          by_noise += weighted * low_[at];
        }
        float* out = sums[domain];
        for (const Four row : {plain, plain * bias, by_item, by_product, by_noise}) {
          store(out, load<Four>(out) + row);
          out += kTerms;
        }
      });
    }
  }

 private:
  template <class Visit>
  void for_slots(Offset user, Visit&& visit) const {
    for (Offset slot = layout_.row_slots[user]; slot < layout_.row_slots[user + 1]; ++slot) {
      visit(slot, layout_.slot_domains[slot], layout_.slot_ratings[slot] - first_,
            layout_.slot_ratings[slot + 1] - first_);
    }
  }

  float* of(std::vector<float>& values, Offset user) const {
    return values.data() + (user - begin_) * sweep_.styles;
  }
  const Partner& item_at(Offset at) const { return items_[layout_.others[first_ + at]]; }
  int level_at(Offset at) const { return data_.levels[first_ + at]; }
  float* widths_of(Offset slot) {
    return widths_.data() + (slot - layout_.row_slots[begin_]) * domains_.gaps.cols;
  }
  Random stream(Stream kind, Offset user) const {
    return Random(sweep_.seed, sweep_.number, kind, sweep_.same_streams ? 0 : user);
  }

  Interval interval(Offset at) const {
    const Floats mean = load(&mean_[at]), root = load(&root_[at]);
    return {(load(&low_[at]) - mean) * root, (load(&high_[at]) - mean) * root};
  }

  void set_bounds(const std::vector<float>& styles) {
    stretches_.resize(styles.size());
    for (std::size_t at = 0; at < styles.size(); at += kLanes) {
      store(&stretches_[at], vexp(vclamp(load(&styles[at]), -20, 5)));
    }
    widths_.resize((layout_.row_slots[end_] - layout_.row_slots[begin_]) * domains_.gaps.cols);
    float bounds[kMaxLevels + 1] = {-Interval::kFar};
    for (Offset user = begin_; user < end_; ++user) {
      for_slots(user, [&](Offset slot, Domain domain, Offset from, Offset to) {
        domains_.cuts(domain, of(stretches_, user), bounds + 1, widths_of(slot));
        bounds[domains_.level_counts[domain]] = Interval::kFar;
        for (Offset at = from; at < to; ++at) {
          low_[at] = bounds[level_at(at)];
          high_[at] = bounds[level_at(at) + 1];
        }
      });
    }
  }

  // Each rating's log likelihood under these styles, and its slopes by the two cuts around it.
  void measure(const std::vector<float>& styles) {
    set_bounds(styles);
    for (Offset at = 0; at < count_; at += kLanes) {
      const Interval between = interval(at);
      Floats by_low, by_high;
      between.slopes(by_low, by_high);
      store(&log_mass_[at], between.log_mass());
      store(&by_low_[at], by_low * load(&root_[at]));
      store(&by_high_[at], by_high * load(&root_[at]));
    }
  }

  // Adds a slot's gradient by its log gaps, and returns its log likelihood.
  double add_gradient(Offset slot, Domain domain, Offset from, Offset to, float* gradient) {
    const int levels = domains_.level_counts[domain];
    float by_bound[kMaxLevels + 1], total = 0;
    std::fill_n(by_bound, 8, 0.0f);
    if (levels >= 8) std::fill_n(by_bound, kMaxLevels + 1, 0.0f);
    double likelihood = 0;
    for (Offset at = from; at < to; ++at) {
      likelihood += log_mass_[at];
      by_bound[level_at(at)] += by_low_[at];
      by_bound[level_at(at) + 1] += by_high_[at];
      total += by_low_[at] + by_high_[at];
    }
    // A wider gap raises the cuts above it, and the anchor then lowers them all.
    const float *widths = widths_of(slot), *anchors = domains_.anchors[domain];
    float above = 0;
    for (int k = levels - 3; k >= 0; --k) {
      above += by_bound[k + 2] - anchors[k + 1] * total;
      gradient[k] += widths[k] * above;
    }
    return likelihood;
  }

  double user_gradient(Offset user, const float* pull) {
    gradient_.assign(pull, pull + sweep_.styles);
    double likelihood = 0;
    for_slots(user, [&](Offset slot, Domain domain, Offset from, Offset to) {
      likelihood +=
          add_gradient(slot, domain, from, to, gradient_.data() + domains_.style_starts[domain]);
    });
    return likelihood;
  }

  float drift(int k, const float* curvature) const {
    return std::clamp(0.5f * kStyleStep * gradient_[k] / curvature[k], -kLargestMove, kLargestMove);
  }

  void propose(Offset user) {
    const int styles = sweep_.styles, width = users_.traits.cols;
    float *pull = of(pull_, user), *curvature = of(curvature_, user);
    distance_.resize(width);
    for (int at = 0; at < width; at += 8) {
      store(&distance_[at], load8(users_.prior_means[user] + at) - load8(users_.traits[user] + at));
    }
    // A gap is measured mostly by the ratings that fall in it, and a little by all the others.
    for_slots(user, [&](Offset, Domain domain, Offset from, Offset to) {
      const int gaps = domains_.level_counts[domain] - 2;
      float* own = curvature + domains_.style_starts[domain];
      for (int k = 0; k < gaps; ++k) {
        const float gap = domains_.gaps[domain][k];
        own[k] += 0.05f * (to - from) * gap * gap;
      }
      for (Offset at = from; at < to; ++at) {
        if (level_at(at) >= 1 && level_at(at) <= gaps) own[level_at(at) - 1] += 0.9f;
      }
    });
    for (int k = 0; k < styles; ++k) {
      const float* precision = users_.prior_precision[first_style_ + k];
      pull[k] = dot8(precision, distance_.data(), width);
      curvature[k] += precision[first_style_ + k];
    }
    double log_ratio = -user_gradient(user, pull);
    for (int k = 0; k < styles; ++k) {
      const float noise = of(noise_, user)[k];
      of(proposed_, user)[k] += drift(k, curvature) + noise * std::sqrt(kStyleStep / curvature[k]);
      log_ratio += 0.5f * noise * noise;
    }
    log_ratios_[user - begin_] = log_ratio;
  }

  void judge(Offset user) {
    const int styles = sweep_.styles;
    if (layout_.row_slots[user] == layout_.row_slots[user + 1]) return;
    float *pull = of(pull_, user), *current = of(styles_, user), *move = of(noise_, user);
    const float *proposed = of(proposed_, user), *curvature = of(curvature_, user);
    double log_ratio = log_ratios_[user - begin_];
    for (int k = 0; k < styles; ++k) move[k] = proposed[k] - current[k];
    for (int k = 0; k < styles; ++k) {
      const float* precision = users_.prior_precision[first_style_ + k] + first_style_;
      float change = 0;
      for (int j = 0; j < styles; ++j) change += precision[j] * move[j];
      log_ratio += move[k] * (pull[k] - 0.5f * change);
      pull[k] -= change;
    }
    log_ratio += user_gradient(user, pull);
    for (int k = 0; k < styles; ++k) {
      const float back = move[k] + drift(k, curvature);
      log_ratio -= 0.5f * back * back * curvature[k] / kStyleStep;
    }
    if (!(sweep_.warming || log_ratio > 0 || std::log(luck_[user - begin_]) < log_ratio)) return;
    std::copy_n(proposed, styles, current);
    std::copy_n(proposed, styles, users_.traits[user] + first_style_);
  }

  const Observations& data_;
  const Layout& layout_;
  const Domains& domains_;
  const RowState& users_;
  const std::vector<Partner>& items_;
  const Sweep& sweep_;
  int first_style_;
  Offset begin_ = 0, end_ = 0, first_ = 0, count_ = 0;
  // By rating. root_ is the square root of the noise's precision.
  std::vector<float> mean_, root_, product_, low_, high_, log_mass_, by_low_, by_high_;
  // By user and style. pull_ is the gradient of the log prior.
  std::vector<float> styles_, proposed_, stretches_, noise_, curvature_, pull_;
  std::vector<float> widths_, gradient_, distance_, luck_;
  std::vector<double> log_ratios_;
};

// Calls step(batch, sums) on every batch, and adds each chunk's sums to `out` in a fixed order.
template <class Sum, class Step>
void for_batches(const Observations& data, const Domains& domains, const RowState& users,
                 const RowState& items, const Sweep& sweep, Matrix<double> out,
                 const Workers& workers, Step step) {
  const auto found = partners(data.items, items, domains.item_loadings, sweep.factors, workers);
  const std::vector<Offset>& chunks = data.users.chunks;
  const Offset size = out.rows * out.cols;
  std::vector<std::vector<Sum>> sums(chunks.size() - 1);
  workers.parallel_for(sums.size(), 1, [&](Offset chunk, Offset, int) {
    Batch batch(data, domains, users, found, sweep);
    sums[chunk].resize(size);
    for (Offset user = chunks[chunk]; user < chunks[chunk + 1];) {
      user = batch.gather(user, chunks[chunk + 1]);
      step(batch, Matrix<Sum>{sums[chunk].data(), out.rows, out.cols});
    }
  });
  add_in_order(sums, out);
}

}  // namespace

void draw_latents(Observations& data, const Domains& domains, const RowState& users,
                  const RowState& items, const Sweep& sweep, bool keep_styles,
                  Matrix<double> moments, const Workers& workers) {
  for_batches<float>(data, domains, users, items, sweep, moments, workers,
                     [&](Batch& batch, Matrix<float> sums) {
                       if (sweep.styles > 0 && !keep_styles) batch.move_styles();
                       batch.draw_latents(data.latents.data());
                       if (sums.rows > 0) batch.add_moments(sums);
                     });
}

void gap_likelihood(const Observations& data, const Domains& domains, const RowState& users,
                    const RowState& items, const Sweep& sweep, Matrix<double> out,
                    const Workers& workers) {
  for_batches<double>(data, domains, users, items, sweep, out, workers,
                      [](Batch& batch, Matrix<double> sums) { batch.add_gap_likelihood(sums); });
}

}  // namespace xdcf::bayes
