// The Gaussian step: each row's bias and factors, given the latent values and its partners.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/eight.hpp"
#include "core/base/normal.hpp"
#include "core/bayes/bayes.hpp"

namespace xdcf::bayes {
namespace {

constexpr int kRun = 64;          // ratings whose rows wait in the nearest cache for the Gram tiles
constexpr Offset kCached = 2048;  // ratings whose partners stay in the cache between two passes
constexpr float kLargestLogPrecision = 6;
enum Stream { kUserStream = 3, kItemStream = 4 };

// Solves kLanes systems at once, one in each lane, by Cholesky factorisation.
class LaneSolver {
 public:
  explicit LaneSolver(int size)
      : size_(size), lower_(size * (size + 1) / 2), mean_(size), noise_(size) {}

  void set(int lane, const float* matrix, int stride, const float* right, const float* normals) {
    Floats* entry = lower_.data();
    for (int i = 0; i < size_; ++i) {
      for (int j = 0; j <= i; ++j) (*entry++)[lane] = matrix[i * stride + j];
      mean_[i][lane] = right[i];
      noise_[i][lane] = normals[i];
    }
  }

  void clear() {
    std::fill(lower_.begin(), lower_.end(), Floats{});
    for (int i = 0; i < size_; ++i) row(i)[i] = splat(1), mean_[i] = noise_[i] = Floats{};
  }

  // Afterwards mean() is A^-1 right, and noise() a draw from N(0, A^-1).
  void solve() {
    for (int j = 0; j < size_; ++j) {
      Floats* top = row(j);
      Floats pivot = top[j], right = mean_[j];
      for (int k = 0; k < j; ++k) pivot -= top[k] * top[k], right -= top[k] * mean_[k];
      // The diagonal keeps reciprocals. The floor only catches rounding in a near-singular system.
      const Floats inverse = top[j] = 1 / vsqrt(vmax(pivot, 1e-6f * top[j]));
      mean_[j] = right * inverse;
      int i = j + 1;
      for (; i + 4 <= size_; i += 4) eliminate<4>(i, j, inverse);
      for (; i < size_; ++i) eliminate<1>(i, j, inverse);
    }
    for (int i = size_ - 1; i >= 0; --i) {
      const Floats* entries = row(i);
      const Floats mean = mean_[i] *= entries[i], noise = noise_[i] *= entries[i];
      for (int k = 0; k < i; ++k) mean_[k] -= entries[k] * mean, noise_[k] -= entries[k] * noise;
    }
  }

  float mean(int lane, int i) const { return mean_[i][lane]; }
  float noise(int lane, int i) const { return noise_[i][lane]; }

 private:
  Floats* row(int i) { return lower_.data() + i * (i + 1) / 2; }

  template <int kRows>
  void eliminate(int first, int j, Floats inverse) {
    const Floats* top = row(j);
    Floats *rows[kRows], sums[kRows];
    for (int r = 0; r < kRows; ++r) sums[r] = (rows[r] = row(first + r))[j];
    for (int k = 0; k < j; ++k) {
      for (int r = 0; r < kRows; ++r) sums[r] -= rows[r][k] * top[k];
    }
    for (int r = 0; r < kRows; ++r) rows[r][j] = sums[r] * inverse;
  }

  int size_;
  std::vector<Floats> lower_, mean_, noise_;
};

// Everything is worked out as a step from the row's present value.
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
        deviates_(own.deviation_precisions.size > 0),
        size_(sweep.factors + 1),
        width_(round_up(size_, 8)),
        solver_(size_),
        gram_(width_ * width_),
        run_(kRun * width_),
        pull_(own.traits.cols),
        distance_(own.traits.cols),
        factor_mask_(width_),
        factors_(width_),
        shift_(width_),
        mean_step_(width_),
        step_(width_),
        swing_(width_) {
    std::fill_n(factor_mask_.begin() + 1, sweep.factors, 1.0f);
  }

  void draw(Offset begin, Offset end) {
    for (Offset first = begin; first < end; first += kLanes) {
      const Offset last = std::min(first + kLanes, end);
      first_slot_ = layout_.row_slots[first];
      slots_.resize(layout_.row_slots[last] - first_slot_);
      if (deviates_) slot_rows_.resize(slots_.size() * width_);
      bool full = last - first == kLanes;
      for (Offset row = first; row < last; ++row) full &= rated(row);
      if (!full) solver_.clear();
      for (Offset row = first; row < last; ++row) {
        if (rated(row)) prepare(row, row - first);
      }
      solver_.solve();
      for (Offset row = first; row < last; ++row) rated(row) ? finish(row, row - first) : rest(row);
    }
  }

 private:
  // Sums over a slot's ratings, each weighted by its partner's precision.
  struct Slot {
    float weight, residual, normal;
  };

  bool rated(Offset row) const { return layout_.row_slots[row] < layout_.row_slots[row + 1]; }
  float* slot_row(Offset slot) { return &slot_rows_[(slot - first_slot_) * width_]; }

  void prepare(Offset row, int lane) {
    const bool unkeyed = of_users_ && sweep_.same_streams;
    Random random(sweep_.seed, sweep_.number, of_users_ ? kUserStream : kItemStream,
                  unkeyed ? 0 : row);
    const Offset first = layout_.row_slots[row], slots = layout_.row_slots[row + 1] - first;
    const int draws = size_ + 1 + (deviates_ ? slots : 0);
    normals_.resize(round_up(draws));
    draw_normals(random, normals_.data(), draws);
    for (Offset slot = 0; deviates_ && slot < slots; ++slot) {
      slots_[first + slot - first_slot_].normal = normals_[size_ + 1 + slot];
    }

    const int traits = own_.traits.cols;
    const bool by_domain = own_.prior_precision.rows > traits;
    prior_ = {own_.prior_precision[by_domain ? layout_.slot_domains[first] * traits : 0], traits,
              traits};
    for (int at = 0; at < traits; at += 8) {
      store(&distance_[at], load8(own_.prior_means[row] + at) - load8(own_.traits[row] + at));
    }
    times_matrix(distance_.data(), prior_.data, traits, traits, round_up(size_ + 1, 8),
                 pull_.data());
    move_precision(row, measure(row), normals_[size_], random.uniform());
    build_system(row, precisions_[lane] = std::exp(own_.traits[row][size_]));
    solver_.set(lane, gram_.data(), width_, pull_.data(), normals_.data());
  }

  // Fills residuals_ (which leave the slot's deviation in) and the slots' sums, and returns the
  // weighted sum of squared noise.
  float measure(Offset row) {
    const float* traits = own_.traits[row];
    for (int at = 0; at < width_; at += 8)
      store(&factors_[at], load8(traits + at) * load8(&factor_mask_[at]));
    const Offset first = layout_.first_rating(row), last = layout_.slot_ratings.back() - 1;
    residuals_.resize(layout_.first_rating(row + 1) - first);
    float squares = 0;
    for (Offset slot = layout_.row_slots[row]; slot < layout_.row_slots[row + 1]; ++slot) {
      const Domain domain = layout_.slot_domains[slot];
      const float base =
          domains_.locations[domain] + loadings_[domain] * traits[0] + own_.deviation_means[slot];
      const float scale = domains_.factor_scales[domain],
                  deviation = own_.deviations[slot] - own_.deviation_means[slot];
      float weights = 0, residuals = 0;
      float* sums = deviates_ ? slot_row(slot) : nullptr;
      if (sums) std::fill_n(sums, width_, 0.0f);
      for (Offset at = layout_.slot_ratings[slot]; at < layout_.slot_ratings[slot + 1]; ++at) {
        __builtin_prefetch(&partners_[layout_.others[std::min(at + 32, last)]]);
        const float* ahead = partners_[layout_.others[std::min(at + 14, last)]].traits;
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + width_ / 2);
        __builtin_prefetch(ahead + width_ - 1);
        if (!of_users_) __builtin_prefetch(&data_.latents[layout_.places[std::min(at + 32, last)]]);
        const Partner& partner = partners_[layout_.others[at]];
        const float latent = data_.latents[of_users_ ? at : layout_.places[at]];
        const float residual =
            latent - base - partner.effect - scale * dot8(factors_.data(), partner.traits, width_);
        residuals_[at - first] = residual;
        squares += partner.precision * (residual - deviation) * (residual - deviation);
        if (!sums) continue;
        weights += partner.precision;
        residuals += partner.precision * residual;
        add_scaled(sums, partner.precision * scale, partner.traits, width_);
      }
      if (!sums) continue;
      for (int at = 0; at < width_; at += 8)
        store(sums + at, load8(sums + at) * load8(&factor_mask_[at]));
      sums[0] = weights * loadings_[domain];
      slots_[slot - first_slot_].weight = weights;
      slots_[slot - first_slot_].residual = residuals;
    }
    return squares;
  }

  // A Metropolis step on the log precision, proposed from Newton's approximation.
  void move_precision(Offset row, float squares, float normal, float luck) {
    float& log_precision = own_.traits[row][size_];
    const float half_count = 0.5f * residuals_.size(), prior = prior_[size_][size_];
    const float curvature = half_count + prior, before = 0.5f * squares * std::exp(log_precision);
    const auto drift = [&](float slope) { return std::clamp(slope / curvature, -1.0f, 1.0f); };
    const float move = drift(half_count - before + pull_[size_]) + normal / std::sqrt(curvature);
    const float gain = before * std::expm1(move);
    const float back = move + drift(half_count - before - gain + pull_[size_] - prior * move);
    const float log_ratio = (half_count + pull_[size_] - 0.5f * prior * move) * move - gain +
                            0.5f * (normal * normal - back * back * curvature);
    if (!(std::abs(log_precision + move) < kLargestLogPrecision)) return;
    if (!(sweep_.warming || log_ratio > 0 || std::log(luck) < log_ratio)) return;
    log_precision += move;
    add_scaled(pull_.data(), -move, prior_[size_], width_);
  }

  // Leaves the step's precision in gram_, and that times the step's mean in pull_. A deviation is
  // integrated out by taking part of the slot's mean from each of its rows, as in a random-effects
  // regression.
  void build_system(Offset row, float precision) {
    for (int i = 0; i < width_; ++i) {
      for (int at = 0; at <= i; at += 8) store(&gram_[i * width_ + at], load8(prior_[i] + at));
    }
    const Offset first = layout_.first_rating(row), end = layout_.first_rating(row + 1);
    int waiting = 0;
    for (Offset slot = layout_.row_slots[row]; slot < layout_.row_slots[row + 1]; ++slot) {
      const Domain domain = layout_.slot_domains[slot];
      float residual_shift = 0, share = 0;
      if (deviates_) {
        const Slot& sums = slots_[slot - first_slot_];
        const float prior = own_.deviation_precisions[domain];
        share = (1 - std::sqrt(prior / (prior + precision * sums.weight))) / sums.weight;
        residual_shift = share * sums.residual;
      }
      for (int at = 0; at < width_; at += 8) {
        Eight shift = deviates_ ? -share * load8(slot_row(slot) + at) : Eight{};
        if (at == 0) shift += Eight{loadings_[domain]};
        store(&shift_[at], shift);
        store(&factors_[at], domains_.factor_scales[domain] * load8(&factor_mask_[at]));
      }
      for (Offset at = layout_.slot_ratings[slot]; at < layout_.slot_ratings[slot + 1]; ++at) {
        // The rows of a long history have left the cache since `measure` read them.
        if (at + 32 < end && end - first > kCached) {
          __builtin_prefetch(&partners_[layout_.others[at + 32]]);
          prefetch_row(partners_[layout_.others[at + 14]].traits, width_ + 1);
        }
        const Partner& partner = partners_[layout_.others[at]];
        const float root = std::sqrt(precision * partner.precision);
        float* x = &run_[waiting * width_];
        for (int k = 0; k < width_; k += 8) {
          store(x + k,
                root * (load8(partner.traits + k) * load8(&factors_[k]) + load8(&shift_[k])));
        }
        targets_[waiting] = root * (residuals_[at - first] - residual_shift);
        if (++waiting == kRun) add_run(std::exchange(waiting, 0));
      }
    }
    add_run(waiting);
  }

  void add_run(int count) {
    for (int i = 0; i < width_; i += 8) {
      for (int j = 0; j <= i; j += 8) {
        add_tile(&run_[i], width_, &run_[j], width_, count, &gram_[i * width_ + j], width_);
      }
    }
    times_matrix(targets_, run_.data(), width_, count, width_, step_.data());
    add_scaled(pull_.data(), 1, step_.data(), width_);
  }

  void finish(Offset row, int lane) {
    float* traits = own_.traits[row];
    const float fresh = std::sqrt(1 - sweep_.relaxation * sweep_.relaxation);
    for (int i = 0; i < size_; ++i) {
      mean_step_[i] = solver_.mean(lane, i);
      step_[i] = (1 - sweep_.relaxation) * mean_step_[i] + fresh * solver_.noise(lane, i);
    }
    float shared_swing = 0, spread = 0;
    if (tally_.count > 0) {
      add_scaled(tally_.traits[row], 1, traits, own_.traits.cols);
      add_scaled(tally_.traits[row], 1, mean_step_.data(), width_);
    }
    add_scaled(traits, 1, step_.data(), width_);
    if (tally_.count > 0) {
      Eight squares{};
      for (int at = 0; at < width_; at += 8) {
        const Eight swing =
            load8(traits + at) - load8(tally_.traits[row] + at) * (1.0f / tally_.count);
        store(&swing_[at], swing);
        squares += swing * swing * load8(&tally_.other_variances[at]);
      }
      shared_swing = dot8(swing_.data(), tally_.other_means.data, width_);
      spread = sum8(squares);
      tally_.row_spreads[row] += spread + (swing_[0] + shared_swing) * (swing_[0] + shared_swing);
    }

    for (Offset slot = layout_.row_slots[row]; deviates_ && slot < layout_.row_slots[row + 1];
         ++slot) {
      const Slot& sums = slots_[slot - first_slot_];
      const Domain domain = layout_.slot_domains[slot];
      const float variance =
          1 / (own_.deviation_precisions[domain] + precisions_[lane] * sums.weight);
      const auto mean_given = [&](const std::vector<float>& step) {
        return own_.deviation_means[slot] +
               variance * precisions_[lane] *
                   (sums.residual - dot8(slot_row(slot), step.data(), width_));
      };
      own_.deviations[slot] = mean_given(step_) + std::sqrt(variance) * sums.normal;
      if (tally_.count == 0) continue;
      tally_.deviations[slot] += mean_given(mean_step_);
      const float swing = loadings_[domain] * swing_[0] +
                          domains_.factor_scales[domain] * shared_swing + own_.deviations[slot] -
                          tally_.deviations[slot] / tally_.count;
      tally_.slot_spreads[slot] += spread + swing * swing;
    }
  }

  void rest(Offset row) {
    std::fill_n(own_.traits[row], own_.traits.cols, 0.0f);
    if (tally_.count > 0)
      add_scaled(tally_.traits[row], 1, own_.prior_means[row], own_.traits.cols);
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
  bool deviates_;
  int size_, width_;           // the bias and the factors; and with padding
  Matrix<const float> prior_;  // the precision of the row in hand
  LaneSolver solver_;
  std::vector<float> gram_, run_, pull_, distance_, factor_mask_, factors_, shift_, mean_step_,
      step_, swing_;
  std::vector<float> residuals_, normals_, slot_rows_;
  std::vector<Slot> slots_;
  Offset first_slot_ = 0;
  float targets_[kRun], precisions_[kLanes];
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
    RowSampler(data, of_users, domains, own, found, sweep, tally)
        .draw(chunks[chunk], chunks[chunk + 1]);
  });
}

}  // namespace xdcf::bayes
