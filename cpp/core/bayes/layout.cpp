#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/eight.hpp"
#include "core/base/huge_pages.hpp"
#include "core/bayes/bayes.hpp"

namespace xdcf::bayes {
namespace {

constexpr Offset kRowWork = 8;  // a row costs about as much as this many ratings
constexpr Offset kSmallestChunk = 4096;
constexpr Offset kMostChunks = 512;
constexpr Offset kPollEvery = 1 << 20;

// Cuts each row's ratings, already in the order of their domains, into slots.
template <class DomainAt>
void make_slots(Layout& layout, Span<const Offset> starts, DomainAt domain_at) {
  const Offset rows = starts.size - 1;
  const Offset work = std::max(kSmallestChunk, (starts[rows] + kRowWork * rows) / kMostChunks);
  Offset next_chunk = 0;
  for (Offset row = 0; row < rows; ++row) {
    if (row % kRowUnit == 0 && starts[row] + kRowWork * row >= next_chunk) {
      layout.chunks.push_back(row);
      next_chunk = starts[row] + kRowWork * row + work;
    }
    layout.row_slots.push_back(layout.slots());
    for (Offset at = starts[row]; at < starts[row + 1]; ++at) {
      if (at > starts[row] && domain_at(at) == layout.slot_domains.back()) continue;
      layout.slot_ratings.push_back(at);
      layout.slot_domains.push_back(domain_at(at));
      layout.slot_rows.push_back(row);
    }
  }
  layout.chunks.push_back(rows);
  layout.row_slots.push_back(layout.slots());
  layout.slot_ratings.push_back(starts[rows]);
}

void sort_by_domain(Span<const Offset> starts, std::vector<std::uint32_t>& order,
                    Span<const Domain> domains, const Workers& workers) {
  const auto before = [&](std::uint32_t a, std::uint32_t b) { return domains[a] < domains[b]; };
  workers.parallel_for(starts.size - 1, 64, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row) {
      const auto first = order.begin() + starts[row], last = order.begin() + starts[row + 1];
      if (!std::is_sorted(first, last, before)) std::stable_sort(first, last, before);
    }
  });
}

}  // namespace

Observations::Observations(Sparse rated, Span<const Domain> domains,
                           Span<const std::uint8_t> given_levels, Offset item_count,
                           const Workers& workers) {
  const Offset count = domains.size;
  std::vector<std::uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  sort_by_domain(rated.starts, order, domains, workers);
  make_slots(users, rated.starts, [&](Offset at) { return domains[order[at]]; });

  std::vector<Offset> item_starts(item_count + 1);
  for (const Code item : rated.columns) ++item_starts[item + 1];
  std::partial_sum(item_starts.begin(), item_starts.end(), item_starts.begin());
  std::vector<Offset> next(item_starts);
  auto placed_domains = on_huge_pages<Domain>(count);
  levels.resize(count);
  items.places = on_huge_pages<std::uint32_t>(count);
  for (Offset at = 0; at < count; ++at) {
    if (at % kPollEvery == 0) workers.poll();
    levels[at] = given_levels[order[at]];
    placed_domains[at] = domains[order[at]];
    items.places[next[rated.columns[order[at]]]++] = at;
  }
  sort_by_domain(span_of(item_starts), items.places, span_of(placed_domains), workers);
  make_slots(items, span_of(item_starts), [&](Offset at) {
    if (at % kPollEvery == 0) workers.poll();
    return placed_domains[items.places[at]];
  });
  order = std::vector<std::uint32_t>();  // = {} would keep the memory
  placed_domains = std::vector<Domain>();

  // users.others first holds each rating's own slot, for the items to pick up.
  users.others = on_huge_pages<Code>(count);
  items.others.resize(count);
  for (Code slot = 0; slot < users.slots(); ++slot) {
    std::fill(users.others.begin() + users.slot_ratings[slot],
              users.others.begin() + users.slot_ratings[slot + 1], slot);
  }
  workers.parallel_for(items.slots(), 64, [&](Offset begin, Offset end, int) {
    for (Offset slot = begin; slot < end; ++slot) {
      for (Offset at = items.slot_ratings[slot]; at < items.slot_ratings[slot + 1]; ++at) {
        items.others[at] = std::exchange(users.others[items.places[at]], slot);
      }
    }
  });
  latents = on_huge_pages<float>(count);
}

std::vector<Partner> partners(const Layout& layout, const RowState& state,
                              Span<const float> loadings, int factors, const Workers& workers) {
  auto found = on_huge_pages<Partner>(layout.slots());
  workers.parallel_for(layout.slots(), 8192, [&](Offset begin, Offset end, int) {
    float root = 1;
    for (Offset slot = begin; slot < end; ++slot) {
      const float* traits = state.traits[layout.slot_rows[slot]];
      if (slot == begin || traits != found[slot - 1].traits)
        root = std::exp(0.5f * traits[factors + 1]);
      const float effect = loadings[layout.slot_domains[slot]] * traits[0] + state.deviations[slot];
      found[slot] = {traits, effect, root};
    }
  });
  return found;
}

void slot_moments(const Layout& layout, const RowState& state, Span<const float> covariates,
                  Matrix<double> out) {
  std::fill_n(out.data, out.rows * out.cols, 0.0);
  for (Offset slot = 0; slot < layout.slots(); ++slot) {
    const double terms[] = {1, state.traits[layout.slot_rows[slot]][0], covariates[slot],
                            state.deviations[slot] - state.deviation_means[slot]};
    double* sums = out[layout.slot_domains[slot]];
    for (const double left : terms) {
      for (const double right : terms) *sums++ += left * right;
    }
  }
}

void shift_slots(const Layout& layout, Span<const float> shifts, Span<const float> tilts,
                 Span<const float> slopes, Span<const float> covariates, const RowState& state) {
  for (Offset slot = 0; slot < layout.slots(); ++slot) {
    const Domain domain = layout.slot_domains[slot];
    state.deviations[slot] -=
        shifts[domain] + tilts[domain] * state.traits[layout.slot_rows[slot]][0];
    state.deviation_means[slot] = slopes[domain] * covariates[slot];
  }
}

void sum_profiles(const Layout& own, const Layout& other, Matrix<const float> values,
                  Matrix<float> by_row, Matrix<double> by_domain, const Workers& workers) {
  const int width = values.cols;
  const Offset size = by_domain.rows * width, last = own.slot_ratings.back() - 1;
  std::vector<std::vector<float>> sums(own.chunks.size() - 1);
  workers.parallel_for(sums.size(), 1, [&](Offset chunk, Offset, int) {
    std::vector<float> profile;
    sums[chunk].resize(size);
    for (Offset row = own.chunks[chunk]; row < own.chunks[chunk + 1]; ++row) {
      std::fill_n(by_row[row], width, 0.0f);
      for (Offset slot = own.row_slots[row]; slot < own.row_slots[row + 1]; ++slot) {
        profile.assign(width, 0);
        for (Offset at = own.slot_ratings[slot]; at < own.slot_ratings[slot + 1]; ++at) {
          prefetch_row(values[other.slot_rows[own.others[std::min(at + 6, last)]]], width);
          add_scaled(profile.data(), 1, values[other.slot_rows[own.others[at]]], width);
        }
        const float root = std::sqrt(own.slot_ratings[slot + 1] - own.slot_ratings[slot]);
        add_scaled(by_row[row], 1 / root, profile.data(), width);
        add_scaled(&sums[chunk][own.slot_domains[slot] * width], root, profile.data(), width);
      }
    }
  });
  add_in_order(sums, by_domain);
}

void draw_new_rows(Observations& data, bool of_users, const Domains& domains, const RowState& users,
                   const RowState& items, Sweep sweep, int sweeps, Tally tally,
                   const Workers& workers) {
  for (sweep.number = 0; sweep.number < sweeps; ++sweep.number) {
    sweep.warming = sweep.number < sweeps / 8;
    tally.count = std::max(sweep.number + 1 - sweeps / 4, 0);
    draw_latents(data, domains, users, items, sweep, !of_users, tally, {}, workers);
    draw_rows(data, of_users, domains, of_users ? users : items, of_users ? items : users, sweep,
              tally, workers);
  }
}

}  // namespace xdcf::bayes
