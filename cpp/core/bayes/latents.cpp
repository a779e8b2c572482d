// The steps that see the ratings as intervals: styles, gaps and the latent values.
#include <algorithm>
#include <cmath>

#include "core/base/normal.hpp"
#include "core/bayes/bayes.hpp"
#include "core/bayes/lanes.hpp"

namespace xdcf::bayes {
namespace {

constexpr Offset kBatch = 256;      // ratings that go through the vector loops together
constexpr float kStyleStep = 0.9f;  // the Langevin step's variance, in units of the posterior's
constexpr float kLargestMove = 0.5f;

// The bounds of a scale's levels are linear in a user's stretches, exp(styles). These are the
// matrices. A cell is one bound of one domain, and a level's cell is that of its lower bound.
struct Scales {
  Scales(const Domains& domains, int styles)
      : bound_width(round_up(domains.gaps.cols + 1, 8)),
        style_width(round_up(styles + 1, 8)),
        ends(domains.gaps.rows * bound_width),
        by_gap(ends.size() * domains.gaps.cols),
        by_style(ends.size() * style_width),
        curvatures(by_style.size()) {
    for (Offset domain = 0; domain < domains.gaps.rows; ++domain) {
      const int levels = domains.level_counts[domain];
      const Offset cell = domain * bound_width;
      ends[cell] = -Interval::kFar, ends[cell + levels] = Interval::kFar;
      float above = 0;  // a wider gap raises the cuts above it, and the anchor then lowers them all
      for (int k = levels - 3; k >= 0; --k) {
        above += domains.anchors[domain][k + 1];
        const float gap = domains.gaps[domain][k];
        for (int bound = 0; bound < levels; ++bound) {
          const Offset at = (cell + bound) * style_width + domains.style_starts[domain] + k;
          by_style[at] = by_gap[cell * domains.gaps.cols + k * bound_width + bound] =
              bound == 0 ? 0 : gap * ((bound > k + 1) - above);
          // A gap is measured mostly by the ratings that fall in it, and a little by all others.
          curvatures[at] = 0.05f * gap * gap + (bound == k + 1 ? 0.9f : 0);
        }
      }
    }
  }

  int bound_width, style_width;   // a last, spare style holds a log likelihood
  std::vector<float> ends;        // by cell: the infinite bounds
  std::vector<float> by_gap;      // by domain, gap and bound
  std::vector<float> by_style;    // the same by cell and style
  std::vector<float> curvatures;  // by cell and style: what one rating tells
};

// The ratings of a few users, laid flat so that vectors fill even where users have one rating.
class Batch {
 public:
  Batch(const Observations& data, const Domains& domains, const Scales& scales,
        const RowState& users, const std::vector<Partner>& items, const Sweep& sweep)
      : data_(data),
        layout_(data.users),
        domains_(domains),
        scales_(scales),
        users_(users),
        items_(items),
        sweep_(sweep),
        first_style_(sweep.factors + 2),
        width_(scales.style_width),
        style_prior_((first_style_ + sweep.styles) * width_),
        own_prior_(width_, 1),
        is_style_(width_),
        is_spare_(width_),
        is_factor_(round_up(sweep.factors + 1, 8)),
        scratch_(users.traits.cols + width_) {
    for (int i = 0; i < first_style_ + sweep.styles; ++i)
      std::copy_n(users.prior_precision[i] + first_style_, sweep.styles, &style_prior_[i * width_]);
    for (int k = 0; k < sweep.styles; ++k)
      own_prior_[k] = style_prior_[(first_style_ + k) * width_ + k], is_style_[k] = 1;
    is_spare_.back() = 1;
    std::fill_n(is_factor_.begin() + 1, sweep.factors, 1.0f);
  }

  // Takes users from `begin` on, and returns where it stopped.
  Offset gather(Offset begin, Offset end) {
    begin_ = end_ = begin;
    first_ = layout_.first_rating(begin), first_slot_ = layout_.row_slots[begin];
    do ++end_;
    while (end_ < end && end_ - begin_ < kBatch && layout_.first_rating(end_) - first_ < kBatch);
    count_ = layout_.first_rating(end_) - first_;
    for (auto* values : {&mean_, &root_, &product_, &item_bias_, &low_, &high_, &log_mass_,
                         &old_log_mass_, &by_low_, &by_high_})
      pad(*values);
    for (auto* values : {&user_, &slot_, &cell_, &bound_, &place_}) pad(*values);

    styles_.assign(round_up((end_ - begin_) * width_), 0);
    for (Offset slot = first_slot_; slot < layout_.row_slots[end_]; ++slot) gather_slot(slot);
    for (Offset at = 0; at < count_; at += kLanes)
      store(&root_[at], load(&root_[at]) * vexp(vclamp(0.5f * load(&low_[at]), -20, 20)));
    for (int k = 0; k < sweep_.styles; ++k) {
      for (Offset user = begin_; user < end_; ++user)
        of(styles_, user)[k] = users_.traits[user][first_style_ + k];
    }
    return end_;
  }

  void add_gap_likelihood(Matrix<double> sums) {
    measure(styles_);
    add_gradients(slot_, layout_.row_slots[end_] - first_slot_, false);
    for (Offset slot = first_slot_; slot < layout_.row_slots[end_]; ++slot) {
      const Domain domain = layout_.slot_domains[slot];
      const float* gradient = &gradients_[(slot - first_slot_) * width_];
      const float* stretches = of(stretches_, layout_.slot_rows[slot]);
      const int first = domains_.style_starts[domain];
      for (int k = 0; k < domains_.level_counts[domain] - 2; ++k)
        sums[domain][k] += gradient[first + k] * stretches[first + k];
      double likelihood = 0;
      for (Offset at = layout_.slot_ratings[slot]; at < layout_.slot_ratings[slot + 1]; ++at)
        likelihood += log_mass_[at - first_];
      sums[domain][sums.cols - 1] += likelihood;
    }
  }

  // A Metropolis-adjusted Langevin step for each user, scaled by a diagonal guess at the curvature.
  void move_styles(const Tally& tally) {
    const Offset users = end_ - begin_, each = sweep_.styles + 1;
    // Each user has a normal number for each style, and a uniform one to accept by.
    const LaneRandom random(sweep_.random(Stream::kStyles));
    luck_.resize(round_up(users * each));
    normals_.resize(luck_.size() + width_);
    for (Offset at = 0; at < users * each; at += kLanes) {
      const Ints places = lane_numbers() + static_cast<int>(at);
      const Ints rows = __builtin_convertvector((to_floats(places) + 0.5f) / float(each), Ints);
      const Floats uniform =
          random.uniform(sweep_.same_streams ? Ints{} : rows + static_cast<Code>(begin_),
                         places - rows * static_cast<int>(each));
      store(&luck_[at], vlog(uniform));
      store(&normals_[at], normal_quantile(uniform));
    }
    for (auto* values : {&proposed_, &pulls_}) values->resize(styles_.size());
    log_ratios_.resize(users);
    sum_by(user_, users, curvatures_,
           [&](Offset at, int k) { return load8(&scales_.curvatures[cell_[at] * width_ + k]); });

    measure(styles_);
    add_gradients(user_, users, false);
    for (Offset user = begin_; user < end_; ++user) propose(user, tally);
    std::swap(log_mass_, old_log_mass_);
    measure(proposed_);
    add_gradients(user_, users, true);
    for (Offset user = begin_; user < end_; ++user) judge(user);
  }

  // Leaves each rating's noise in low_.
  void draw_latents(float* latents) {
    set_bounds(styles_);
    const LaneRandom random(sweep_.random(Stream::kLatents));
    for (Offset at = 0; at < count_; at += kLanes) {
      const Ints rows = load<Ints>(&user_[at]) + static_cast<Code>(begin_);
      const Floats uniform =
          random.uniform(sweep_.same_streams ? Ints{} : rows, load<Ints>(&place_[at]));
      store(&low_[at], interval(at).draw(uniform) / load(&root_[at]));
    }
    for (Offset at = 0; at < count_; ++at) latents[first_ + at] = mean_[at] + low_[at];
  }

  // After draw_latents.
  void add_moments(Matrix<float> sums) const {
    using Four = float __attribute__((vector_size(4 * kTerms)));
    Four rows[kTerms + 1] = {};
    for (Offset at = 0; at < count_; ++at) {
      const float bias = users_.traits[begin_ + user_[at]][0];
      const Four weighted = Four{1, bias, item_bias_[at], product_[at]} * (root_[at] * root_[at]);
      const float terms[] = {1, bias, item_bias_[at], product_[at], low_[at]};
      for (int row = 0; row <= kTerms; ++row) rows[row] += weighted * terms[row];
      const Domain domain = layout_.slot_domains[first_slot_ + slot_[at]];
      if (at + 1 < count_ && domain == layout_.slot_domains[first_slot_ + slot_[at + 1]]) continue;
      for (int row = 0; row <= kTerms; ++row) {
        float* out = sums[domain] + row * kTerms;
        store(out, load<Four>(out) + rows[row]);
        rows[row] = Four{};
      }
    }
  }

 private:
  template <class T>
  void pad(std::vector<T>& values) const {
    if (static_cast<Offset>(values.size()) < count_ + kLanes) values.resize(count_ + kBatch);
    std::fill_n(&values[count_], kLanes, T{});
  }
  float* of(std::vector<float>& values, Offset user) const {
    return values.data() + (user - begin_) * width_;
  }
  bool rated(Offset user) const { return layout_.row_slots[user] < layout_.row_slots[user + 1]; }

  // Leaves the user's log precision in low_, for `gather` to finish root_ with.
  void gather_slot(Offset slot) {
    const Code user = layout_.slot_rows[slot];
    const Domain domain = layout_.slot_domains[slot];
    const float *traits = users_.traits[user], *is_factor = is_factor_.data();
    const float base = domains_.locations[domain] + domains_.user_loadings[domain] * traits[0] +
                       users_.deviations[slot];
    const float scale = domains_.factor_scales[domain], log_precision = traits[sweep_.factors + 1];
    const int width = is_factor_.size(), cell = domain * scales_.bound_width;
    const int own_slot = slot - first_slot_, bound = own_slot * scales_.bound_width;
    const int own_user = user - begin_, own_first = layout_.first_rating(user) - first_;
    const Code* others = layout_.others.data() + first_;
    const std::uint8_t* levels = data_.levels.data() + first_;
    const Offset last = layout_.slot_ratings.back() - 1 - first_;
    const Offset end = layout_.slot_ratings[slot + 1] - first_;
    const Partner* items = items_.data();
    for (Offset at = layout_.slot_ratings[slot] - first_; at < end; ++at) {
      __builtin_prefetch(items + others[std::min(at + 40, last)]);
      prefetch_row(items[others[std::min(at + 16, last)]].traits, width);
      const Partner item = items[others[at]];
      Eight products{};
      for (int k = 0; k < width; k += 8)
        products += load8(traits + k) * load8(is_factor + k) * load8(item.traits + k);
      const float product = product_[at] = sum8(products);
      mean_[at] = base + item.effect + scale * product, item_bias_[at] = item.traits[0];
      root_[at] = item.root, low_[at] = log_precision;
      user_[at] = own_user, slot_[at] = own_slot, place_[at] = at - own_first;
      cell_[at] = cell + levels[at], bound_[at] = bound + levels[at];
    }
  }

  Interval interval(Offset at) const {
    const Floats mean = load(&mean_[at]), root = load(&root_[at]);
    return {(load(&low_[at]) - mean) * root, (load(&high_[at]) - mean) * root};
  }

  void set_bounds(const std::vector<float>& styles) {
    stretches_.resize(styles.size());
    for (std::size_t at = 0; at < styles.size(); at += kLanes)
      store(&stretches_[at], vexp(vclamp(load(&styles[at]), -20, 5)));
    const int width = scales_.bound_width;
    const Offset slots = layout_.row_slots[end_] - first_slot_;
    if (static_cast<Offset>(bounds_.size()) < slots * width) bounds_.resize(slots * width);
    for (Offset slot = 0; slot < slots; ++slot) {
      const Domain domain = layout_.slot_domains[first_slot_ + slot];
      const float* stretches =
          of(stretches_, layout_.slot_rows[first_slot_ + slot]) + domains_.style_starts[domain];
      const float* by_gap = &scales_.by_gap[domain * width * domains_.gaps.cols];
      for (int at = 0; at < width; at += 8) {
        Eight bounds = load8(&scales_.ends[domain * width + at]);
        for (int k = 0; k < domains_.level_counts[domain] - 2; ++k)
          bounds += stretches[k] * load8(by_gap + k * width + at);
        store(&bounds_[slot * width + at], bounds);
      }
    }
    for (Offset at = 0; at < count_; ++at)
      low_[at] = bounds_[bound_[at]], high_[at] = bounds_[bound_[at] + 1];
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

  // Sums term(rating, first style) over each owner's ratings. It has no branch to mispredict.
  template <class Term>
  void sum_by(const std::vector<int>& owners, Offset owner_count, std::vector<float>& sums,
              Term term) const {
    sums.assign(owner_count * width_, 0);
    float* out = sums.data();
    const int *owner = owners.data(), width = width_;
    for (int k = 0; k < width; k += 8) {
      Eight sum{};
      for (Offset at = 0, count = count_, last = -1; at < count; last = owner[at++]) {
        sum = sum * static_cast<float>(owner[at] == last) + term(at, k);
        store(out + owner[at] * width + k, sum);
      }
    }
  }

  // The gradient by each stretch; in the spare place, if asked, the change in log likelihood.
  void add_gradients(const std::vector<int>& owners, Offset owner_count, bool with_change) {
    for (Offset at = 0; with_change && at < count_; ++at) log_mass_[at] -= old_log_mass_[at];
    sum_by(owners, owner_count, gradients_,
           [slopes = scales_.by_style.data(), cell = cell_.data(), low = by_low_.data(),
            high = by_high_.data(), change = log_mass_.data(), spare = is_spare_.data(),
            width = width_](Offset at, int k) {
             const float* lower = slopes + cell[at] * width + k;
             return low[at] * load8(lower) + high[at] * load8(lower + width) +
                    change[at] * load8(spare + k);
           });
  }

  // Newton's step for eight of a user's styles, under the guessed curvature.
  Eight newton_step(Offset user, int k) {
    const Eight gradient = load8(of(gradients_, user) + k) * load8(of(stretches_, user) + k);
    return (gradient * load8(&is_style_[k]) + load8(of(pulls_, user) + k)) /
           load8(of(curvatures_, user) + k);
  }

  static Eight drift(Eight step) {
    const Eight move = 0.5f * kStyleStep * step, most = Eight{} + kLargestMove;
    return move > most ? most : move < -most ? -most : move;
  }

  void propose(Offset user, const Tally& tally) {
    float* distance = scratch_.data();
    for (int at = 0; at < users_.traits.cols; at += 8)
      store(distance + at, load8(users_.prior_means[user] + at) - load8(users_.traits[user] + at));
    times_matrix(distance, style_prior_.data(), width_, first_style_ + sweep_.styles, width_,
                 of(pulls_, user));
    const float* normals = &normals_[(user - begin_) * (sweep_.styles + 1)];
    Eight squares{};
    for (int k = 0; k < width_; k += 8) {
      const Eight curvature = load8(of(curvatures_, user) + k) + load8(&own_prior_[k]);
      store(of(curvatures_, user) + k, curvature);
      const Eight normal = load8(normals + k) * load8(&is_style_[k]), step = newton_step(user, k);
      Eight spread = kStyleStep / curvature;
      for (int at = 0; at < 8; ++at) spread[at] = __builtin_sqrtf(spread[at]);
      store(of(proposed_, user) + k, load8(of(styles_, user) + k) + drift(step) + normal * spread);
      store(&scratch_[k], step);
      squares += normal * normal;
    }
    log_ratios_[user - begin_] = 0.5f * sum8(squares);
    // The step has mean zero and points at the posterior's centre, so it cancels most of the noise
    // in the running mean (a control variate).
    for (int k = 0; tally.count > 0 && rated(user) && k < sweep_.styles; ++k)
      tally.traits[user][first_style_ + k] += sweep_.style_period * scratch_[k];
  }

  void judge(Offset user) {
    float *pulls = of(pulls_, user), *current = of(styles_, user), *moves = scratch_.data();
    const float* proposed = of(proposed_, user);
    for (int k = 0; k < width_; k += 8) store(moves + k, load8(proposed + k) - load8(current + k));
    Eight terms{};
    for (int k = 0; k < width_; k += 8) {
      Eight change{};
      for (int j = 0; j < sweep_.styles; ++j)
        change += moves[j] * load8(&style_prior_[(first_style_ + j) * width_ + k]);
      const Eight move = load8(moves + k), pull = load8(pulls + k);
      store(pulls + k, pull - change);
      const Eight back = move + drift(newton_step(user, k));
      terms += move * (pull - 0.5f * change) -
               (0.5f / kStyleStep) * back * back * load8(of(curvatures_, user) + k);
    }
    const float log_ratio =
        log_ratios_[user - begin_] + sum8(terms) + of(gradients_, user)[width_ - 1];
    const float luck = luck_[(user - begin_) * (sweep_.styles + 1) + sweep_.styles];
    const float* kept = rated(user) & (sweep_.warming | (luck < log_ratio)) ? proposed : current;
    for (int k = 0; k < sweep_.styles; ++k) users_.traits[user][first_style_ + k] = kept[k];
    for (int k = 0; k < width_; k += 8) store(current + k, load8(kept + k));
  }

  const Observations& data_;
  const Layout& layout_;
  const Domains& domains_;
  const Scales& scales_;
  const RowState& users_;
  const std::vector<Partner>& items_;
  const Sweep& sweep_;
  int first_style_, width_;  // width_ is that of a user's styles, with padding
  // The styles' columns of the prior precision, its diagonal there, and masks of ones.
  std::vector<float> style_prior_, own_prior_, is_style_, is_spare_, is_factor_, scratch_;
  Offset begin_ = 0, end_ = 0, first_ = 0, first_slot_ = 0, count_ = 0;
  // By rating. root_ is the square root of the noise's precision.
  std::vector<float> mean_, root_, product_, item_bias_, low_, high_;
  std::vector<float> log_mass_, old_log_mass_, by_low_, by_high_;
  // By rating: its user and slot in the batch, its cell, and its places in bounds_ and its user's
  // row.
  std::vector<int> user_, slot_, cell_, bound_, place_;
  // By user and style. A pull is the gradient of the log prior.
  std::vector<float> styles_, proposed_, stretches_, gradients_, curvatures_, pulls_;
  std::vector<float> bounds_, normals_, luck_, log_ratios_;
};

// Calls step(batch, sums) on every batch, and adds each chunk's sums to `out` in a fixed order.
template <class Sum, class Step>
void for_batches(const Observations& data, const Domains& domains, const RowState& users,
                 const RowState& items, const Sweep& sweep, Matrix<double> out,
                 const Workers& workers, Step step) {
  const auto found = partners(data.items, items, domains.item_loadings, sweep.factors, workers);
  const Scales scales(domains, sweep.styles);
  const std::vector<Offset>& chunks = data.users.chunks;
  std::vector<std::vector<Sum>> sums(chunks.size() - 1);
  workers.parallel_for(sums.size(), 1, [&](Offset chunk, Offset, int) {
    Batch batch(data, domains, scales, users, found, sweep);
    sums[chunk].resize(out.rows * out.cols);
    for (Offset user = chunks[chunk]; user < chunks[chunk + 1];) {
      user = batch.gather(user, chunks[chunk + 1]);
      step(batch, Matrix<Sum>{sums[chunk].data(), out.rows, out.cols});
    }
  });
  add_in_order(sums, out);
}

}  // namespace

void draw_latents(Observations& data, const Domains& domains, const RowState& users,
                  const RowState& items, const Sweep& sweep, bool keep_styles, const Tally& tally,
                  Matrix<double> moments, const Workers& workers) {
  const bool moves_styles =
      sweep.styles > 0 && !keep_styles && (sweep.warming || sweep.number % sweep.style_period == 0);
  for_batches<float>(data, domains, users, items, sweep, moments, workers,
                     [&](Batch& batch, Matrix<float> sums) {
                       if (moves_styles) batch.move_styles(tally);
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
