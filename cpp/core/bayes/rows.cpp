// The Gaussian step: each row's bias and factors, given the latent values and its partners.
#include <algorithm>
#include <cmath>

#include "core/base/normal.hpp"
#include "core/bayes/bayes.hpp"
#include "core/bayes/lanes.hpp"

namespace xdcf::bayes {
namespace {

constexpr int kRun = 64;  // ratings whose rows wait in the nearest cache for the Gram tiles
constexpr float kLargestLogPrecision = 6;

// Each row is a regression of y = z less all other terms on x = [loading, scaled partner's
// factors]. One pass over its ratings gives the Gram matrix of [x, y], and the rest is done in
// lanes. kWidth is the padded length of [x, y] where the compiler should know it, and otherwise 0.
template <int kWidth>
class RowSampler {
 public:
  RowSampler(const Observations& data, bool of_users, const Domains& domains, const RowState& own,
             const std::vector<Partner>& partners, const Sweep& sweep, const Tally& tally)
      : data_(data),
        layout_(of_users ? data.users : data.items),
        of_users_(of_users),
        domains_(domains),
        loadings_(of_users ? domains.user_loadings : domains.item_loadings),
        own_(own),
        partners_(partners),
        sweep_(sweep),
        tally_(tally),
        random_(sweep.random(of_users ? Stream::kUsers : Stream::kItems)),
        deviates_(own.deviation_precisions.size > 0),
        size_(sweep.factors + 1),
        traits_width_(own.traits.cols),
        solver_(size_),
        prior_((size_ + 1) * traits_width_),
        gram_(width() * width()),
        traits_(traits_width_),
        prior_means_(traits_width_),
        means_(traits_width_),
        noise_(width()),
        grams_(kLanes * width() * width()),
        drawn_rows_(kLanes * traits_width_),
        mean_rows_(kLanes * traits_width_),
        run_(2 * kRun * width()),
        roots_(2 * kRun),
        is_factor_(width()),
        is_target_(width()) {
    std::fill_n(is_factor_.begin() + 1, sweep.factors, 1.0f);
    is_target_[size_] = 1;
  }

  void draw(Offset begin, Offset end) {
    for (first_ = begin; first_ < end; first_ += kLanes) {
      count_ = std::min<Offset>(kLanes, end - first_);
      first_slot_ = layout_.row_slots[first_];
      streams_ = sweep_.same_streams ? Ints{} : lane_numbers() + static_cast<Code>(first_);
      to_lanes(own_.traits[first_], traits_width_, count_, traits_width_, traits_.data());
      to_lanes(own_.prior_means[first_], traits_width_, count_, traits_width_, prior_means_.data());
      precisions_ = vexp(vclamp(traits_[size_], -20, 20));
      if (first_ == begin || own_.prior_precision.rows > traits_width_) load_priors();
      measure();
      draw_bias_and_factors();
      move_precisions(squared_errors() + (deviates_ ? draw_deviations() : Floats{}));
      finish();
    }
  }

 private:
  // A slot's ratings: their total weight, and the part of it that integrating the deviation takes.
  struct Slot {
    float weight, taken;
  };

  int width() const { return kWidth ? kWidth : round_up(size_ + 1, 8); }
  Floats& prior(int i, int j) { return prior_[i * traits_width_ + j]; }
  Floats& gram(int i, int j) { return gram_[i * width() + j]; }
  Offset slots_begin(int lane) const { return layout_.row_slots[first_ + lane]; }
  float* slot_sums(Offset slot) { return &slot_sums_[(slot - first_slot_) * width()]; }
  Floats uniform(int counter) const { return random_.uniform(streams_, counter + Ints{}); }

  void load_priors() {
    Ints chosen{};
    const int prior_count = own_.prior_precision.rows / traits_width_;
    for (int lane = 0; prior_count > 1 && lane < count_; ++lane)
      chosen[lane] = own_.prior_of_row[first_ + lane];
    for (int each = 0; each < prior_count; ++each) {
      if (!lanes_where(chosen == each)) continue;
      const float* values = own_.prior_precision[each * traits_width_];
      for (std::size_t at = 0; at < prior_.size(); ++at)
        prior_[at] = chosen == each ? splat(values[at]) : prior_[at];
    }
  }

  void measure() {
    const int width = this->width(), area = width * width;
    if (deviates_) {
      slots_.resize(slots_begin(count_) - first_slot_);
      slot_sums_.assign(slots_.size() * width, 0);
    }
    std::fill_n(grams_.begin(), count_ * area, 0.0f);
    for (int lane = 0; lane < count_; ++lane) {
      float* gram = &grams_[lane * area];
      for (Offset slot = slots_begin(lane); slot < slots_begin(lane + 1); ++slot) {
        const Offset begin = layout_.slot_ratings[slot], end = layout_.slot_ratings[slot + 1];
        const Offset step = deviates_ ? end - begin : kRun;
        for (Offset at = begin; at < end; at += step) {
          const Offset count = std::min(step, end - at);
          deviates_ ? gather<true>(slot, at, count) : gather<false>(slot, at, count);
          if (deviates_) integrate_deviation(slot, count, precisions_[lane]);
          if ((waiting_ += count) >= kRun) add_run(gram);
        }
      }
      add_run(gram);
      ratings_[lane] =
          layout_.first_rating(first_ + lane + 1) - layout_.first_rating(first_ + lane);
    }
    for (int i = 0; i <= size_; ++i)
      to_lanes(&grams_[i * width], area, count_, round_up(i + 1, 8), &gram(i, 0));
  }

  // Appends each rating's [x, y] to run_, times the root of its partner's precision.
  template <bool kDeviates>
  void gather(Offset slot, Offset begin, Offset count) {
    const int width = this->width();
    if (static_cast<Offset>(roots_.size()) < waiting_ + count) {
      roots_.resize(waiting_ + count);
      run_.resize(roots_.size() * width);
    }
    const Domain domain = layout_.slot_domains[slot];
    const float base = domains_.locations[domain] + own_.deviation_means[slot];
    const float scale = domains_.factor_scales[domain];
    const Eight loading{loadings_[domain]};
    const Code* others = layout_.others.data();
    const Partner* partners = partners_.data();
    const std::uint32_t* places = of_users_ ? nullptr : layout_.places.data();
    const float *latents = data_.latents.data(), *is_factor = is_factor_.data(),
                *is_target = is_target_.data();
    const Offset last = layout_.slot_ratings.back() - 1;
    float *x = &run_[waiting_ * width], *roots = &roots_[waiting_];
    for (Offset at = begin; at < begin + count; ++at, x += width) {
      const Offset far = std::min(at + 48, last);
      __builtin_prefetch(partners + others[far]);
      if (places) __builtin_prefetch(latents + places[far]);
      prefetch_row(partners[others[std::min(at + 20, last)]].traits, width);
      const Partner partner = partners[others[at]];
      const float y = partner.root * (latents[places ? places[at] : at] - base - partner.effect);
      for (int k = 0; k < width; k += 8) {
        Eight part = load8(partner.traits + k) * load8(is_factor + k) * (scale * partner.root);
        if (k == 0) part += loading * partner.root;
        if (k + 8 == width) part += y * load8(is_target + k);
        store(x + k, part);
      }
      if (kDeviates) *roots++ = partner.root;
    }
  }

  // Takes part of the slot's mean from each of its ratings, as in a random-effects regression.
  void integrate_deviation(Offset slot, Offset count, float precision) {
    const int width = this->width();
    float *x = &run_[waiting_ * width], *sums = slot_sums(slot), weight = 0;
    const float* roots = &roots_[waiting_];
    for (Offset at = 0; at < count; ++at) weight += roots[at] * roots[at];
    times_matrix(roots, x, width, count, width, sums);
    const float prior = own_.deviation_precisions[layout_.slot_domains[slot]];
    const float kept = prior / (prior + precision * weight), share = (1 - std::sqrt(kept)) / weight;
    for (Offset at = 0; at < count; ++at)
      add_scaled(x + at * width, -share * roots[at], sums, width);
    slots_[slot - first_slot_] = {weight, (1 - kept) / weight};
  }

  void add_run(float* gram) {
    const int width = this->width();
    for (Offset done = 0; done < waiting_; done += 2 * kRun) {
      const float* x = &run_[done * width];
      const Offset count = std::min<Offset>(2 * kRun, waiting_ - done);
      for (int i = 0; i < width; i += 8) {
        for (int j = 0; j <= i; j += 8)
          add_tile(x + i, width, x + j, width, count, gram + i * width + j, width);
      }
    }
    waiting_ = 0;
  }

  // Leaves the draw in traits_ and its conditional mean in means_.
  void draw_bias_and_factors() {
    const int used = size_ + 1 + (of_users_ ? sweep_.styles : 0);
    means_ = traits_;
    for (int i = 0; i < size_; ++i) {
      Floats right = precisions_ * gram(size_, i), *system = solver_.row(i);
      for (int j = 0; j < size_; ++j) right += prior(i, j) * prior_means_[j];
      for (int j = size_; j < used; ++j) right += prior(i, j) * (prior_means_[j] - traits_[j]);
      for (int j = 0; j <= i; ++j) system[j] = prior(i, j) + precisions_ * gram(i, j);
      means_[i] = right;
    }
    for (int i = 0; i < size_; ++i) noise_[i] = normal_quantile(uniform(i));
    solver_.solve(means_.data(), noise_.data());
    const float fresh = std::sqrt(1 - sweep_.relaxation * sweep_.relaxation);
    for (int i = 0; i < size_; ++i)
      traits_[i] = means_[i] + sweep_.relaxation * (traits_[i] - means_[i]) + fresh * noise_[i];
    if (tally_.count > 0) measure_spreads();
  }

  // How far each draw lies from the row's running mean, as it shows in z.
  void measure_spreads() {
    Floats* sums = noise_.data();
    to_lanes(tally_.traits[first_], traits_width_, count_, width(), sums);
    factor_swings_ = spreads_ = Floats{};
    for (int i = 0; i < size_; ++i) {
      const Floats swing = traits_[i] - (sums[i] + means_[i]) * (1.0f / tally_.count);
      if (i == 0) bias_swings_ = swing;
      factor_swings_ += swing * tally_.other_means[i];
      spreads_ += swing * swing * tally_.other_variances[i];
    }
  }

  // The weighted sum of (y - x . traits)^2, from the Gram matrix.
  Floats squared_errors() {
    Floats squares = gram(size_, size_);
    for (int i = 0; i < size_; ++i) {
      Floats cross = -gram(size_, i);
      for (int j = 0; j < i; ++j) cross += gram(i, j) * traits_[j];
      squares += traits_[i] * (2 * cross + gram(i, i) * traits_[i]);
    }
    return squares;
  }

  // Returns what the deviations add to the squared errors.
  Floats draw_deviations() {
    const int width = this->width();
    // With -1 for y, a slot's sums times these rows are its residual, negated.
    const Floats log_precisions = traits_[size_];
    traits_[size_] = means_[size_] = splat(-1);
    from_lanes(traits_.data(), width, drawn_rows_.data());
    if (tally_.count > 0) from_lanes(means_.data(), width, mean_rows_.data());
    traits_[size_] = means_[size_] = log_precisions;

    normals_.resize(round_up(slots_.size()));
    for (std::size_t at = 0; at < slots_.size(); at += kLanes) {
      Ints rows{}, counters{};
      for (std::size_t lane = 0; lane < std::min<std::size_t>(kLanes, slots_.size() - at); ++lane) {
        rows[lane] = sweep_.same_streams ? 0 : layout_.slot_rows[first_slot_ + at + lane];
        counters[lane] = size_ + 2 + layout_.slot_domains[first_slot_ + at + lane];
      }
      store(&normals_[at], normal_quantile(random_.uniform(rows, counters)));
    }

    float squares[kLanes] = {};
    for (Offset slot = first_slot_; slot < slots_begin(count_); ++slot) {
      const int lane = layout_.slot_rows[slot] - first_;
      const Slot& sums = slots_[slot - first_slot_];
      const Domain domain = layout_.slot_domains[slot];
      const float residual = -dot8(slot_sums(slot), &drawn_rows_[lane * width], width);
      const float precision = own_.deviation_precisions[domain] + precisions_[lane] * sums.weight;
      const float gain = precisions_[lane] / precision;
      const float drawn = gain * residual + normals_[slot - first_slot_] / std::sqrt(precision);
      own_.deviations[slot] = own_.deviation_means[slot] + drawn;
      squares[lane] +=
          sums.taken * residual * residual + drawn * (drawn * sums.weight - 2 * residual);
      if (tally_.count == 0) continue;
      tally_.deviations[slot] += own_.deviation_means[slot] -
                                 gain * dot8(slot_sums(slot), &mean_rows_[lane * width], width);
      const float swing = loadings_[domain] * bias_swings_[lane] +
                          domains_.factor_scales[domain] * factor_swings_[lane] +
                          own_.deviations[slot] - tally_.deviations[slot] / tally_.count;
      tally_.slot_spreads[slot] += spreads_[lane] + swing * swing;
    }
    return load(squares);
  }

  // A Metropolis step on each log precision, proposed from Newton's approximation.
  void move_precisions(Floats squares) {
    Floats pull{};
    for (int j = 0; j < traits_width_; ++j)
      pull += prior(size_, j) * (prior_means_[j] - traits_[j]);
    const Floats half_count = 0.5f * ratings_, firmness = prior(size_, size_);
    const Floats curvature = half_count + firmness;
    const Floats before = 0.5f * vmax(squares, Floats{}) * precisions_;
    const auto drift = [&](Floats slope) { return vclamp(slope / curvature, -1, 1); };
    const Floats normal = normal_quantile(uniform(size_)),
                 ahead = drift(half_count - before + pull);
    const Floats move = vclamp(ahead + normal / vsqrt(curvature), -20, 20);
    // exp(move) - 1, which a row of many ratings needs to more digits than vexp has.
    const Floats series = move * (1 + move * (0.5f + move * (1.0f / 6 + move * (1.0f / 24))));
    const Floats gain = before * (vabs(move) < 0.1f ? series : vexp(move) - 1);
    const Floats back = move + drift(half_count - before - gain + pull - firmness * move);
    const Floats log_ratio = (half_count + pull - 0.5f * firmness * move) * move - gain +
                             0.5f * (normal * normal - back * back * curvature);
    const Floats luck = sweep_.warming ? splat(-1e30f) : vlog(uniform(size_ + 1));
    means_[size_] = traits_[size_] + ahead;
    traits_[size_] +=
        (luck < log_ratio) & (vabs(traits_[size_] + move) < kLargestLogPrecision) ? move : Floats{};
  }

  void finish() {
    const Ints rated = ratings_ > 0;
    for (Floats& trait : traits_) trait = rated ? trait : Floats{};
    from_lanes(traits_.data(), traits_width_, drawn_rows_.data());
    std::copy_n(drawn_rows_.data(), count_ * traits_width_, own_.traits[first_]);
    if (tally_.count == 0) return;
    for (int i = 0; i < traits_width_; ++i) means_[i] = rated ? means_[i] : prior_means_[i];
    from_lanes(means_.data(), traits_width_, mean_rows_.data());
    add_scaled(tally_.traits[first_], 1, mean_rows_.data(), count_ * traits_width_);
    const Floats swings = bias_swings_ + factor_swings_;
    const Floats spreads = rated ? spreads_ + swings * swings : Floats{};
    for (int lane = 0; lane < count_; ++lane) tally_.row_spreads[first_ + lane] += spreads[lane];
  }

  const Observations& data_;
  const Layout& layout_;
  bool of_users_;
  const Domains& domains_;
  Span<const float> loadings_;
  const RowState& own_;
  const std::vector<Partner>& partners_;
  const Sweep& sweep_;
  const Tally& tally_;
  LaneRandom random_;
  bool deviates_;
  int size_, traits_width_;  // size_ counts the bias and the factors

  // The rows in hand, one in each lane.
  Offset first_ = 0, first_slot_ = 0;
  int count_ = 0;
  LaneSolver solver_;
  std::vector<Floats> prior_, gram_, traits_, prior_means_, means_, noise_;
  Floats ratings_{}, precisions_{}, bias_swings_{}, factor_swings_{}, spreads_{};
  Ints streams_{};
  // The same rows one after another, and their slots.
  std::vector<float> grams_, drawn_rows_, mean_rows_, slot_sums_, normals_;
  std::vector<Slot> slots_;
  // The ratings that wait to enter a Gram matrix.
  std::vector<float> run_, roots_, is_factor_, is_target_;
  Offset waiting_ = 0;
};

}  // namespace

void draw_rows(const Observations& data, bool of_users, const Domains& domains, const RowState& own,
               const RowState& other, const Sweep& sweep, const Tally& tally,
               const Workers& workers) {
  const auto found =
      partners(of_users ? data.items : data.users, other,
               of_users ? domains.item_loadings : domains.user_loadings, sweep.factors, workers);
  const std::vector<Offset>& chunks = (of_users ? data.users : data.items).chunks;
  workers.parallel_for(chunks.size() - 1, 1, [&](Offset chunk, Offset, int) {
    const auto draw = [&](auto width) {
      RowSampler<decltype(width)::value>(data, of_users, domains, own, found, sweep, tally)
          .draw(chunks[chunk], chunks[chunk + 1]);
    };
    switch (round_up(sweep.factors + 2, 8)) {
      case 8:
        return draw(std::integral_constant<int, 8>());
      case 16:
        return draw(std::integral_constant<int, 16>());
      case 32:
        return draw(std::integral_constant<int, 32>());
      default:
        return draw(std::integral_constant<int, 0>());
    }
  });
}

}  // namespace xdcf::bayes
