// From a user's history to the pool of items and their link scores.
#include <algorithm>
#include <cmath>

#include "core/base/batches.hpp"
#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {
namespace {

// So that a very long history costs no more than this, only its latest items are sources.
constexpr Offset kMostSources = 1000;
// The first stage reads whole vectors of slots, and looks ahead.
constexpr Offset kSpareSlots = 64;
constexpr Offset kLinksAhead = 250;  // are called into the cache while others are added
// How fast own events fade: for each span of all events, and for each later visit.
constexpr float kLatelyRate = 20, kSeasonRate = 4, kVisitDecay = 0.8f;
constexpr float kDomainDecay = 0.7f;  // for each later event

using Four = float __attribute__((vector_size(4 * kMaxWeightings)));

int stride_of(const Layout& layout) {
  int stride = kMaxWeightings;
  while (stride < layout.link_scores) stride *= 2;
  return stride;
}

}  // namespace

Workspace::Workspace(const Scorer& scorer)
    : scorer_(scorer),
      signals_(scorer.signals_),
      layout_(scorer.layout_),
      stride_(stride_of(layout_)),
      period_(std::max({stride_, kLanes, 8})),
      slots_(signals_.members.size, -1),
      inverse_best_(period_),
      domain_use_(kDomainLimit),
      users_(signals_.embeddings.size()),
      probes_(signals_.embeddings.size()) {
  for (const Links& links : signals_.links) {
    for (const Weighting& weighting : links.weightings) {
      per_event_.push_back(weighting.per_event);
      per_second_.push_back(weighting.per_second);
      by_rating_.push_back(weighting.by_rating);
      current_only_.push_back(weighting.current_only);
      evidence_only_.push_back(weighting.evidence_only);
    }
  }
  for (std::vector<float>* row :
       {&per_event_, &per_second_, &by_rating_, &current_only_, &evidence_only_})
    row->resize(stride_);
  for (const SparseEmbeddings& each : signals_.sparse_embeddings)
    sparse_users_.emplace_back(each.width);
  if (signals_.markets.columns.rows > 0) listings_.assign(slots_.size(), -1);
  reserve_slots(0);
}

void Workspace::load_user(Offset row) {
  for (const Entry& entry : entries_) domain_use_[signals_.domains[entry.item]] = {};
  sum_sparse_embeddings(/*clears=*/true);
  shrink_pool(popular_count_);

  read_history(query_->histories[row], row_of(query_->baskets, row));
  weigh_sources();
  for (std::size_t table = 0; table < signals_.links.size(); ++table) add_links(table, row);
  linked_end_ = pool_size_;
  find_best_links();
  for (int at = 0; at < int(signals_.embeddings.size()); ++at) {
    if (signals_.embeddings[at].space == at && uses(signals_.embeddings[at])) embed_user(at);
  }
  sum_sparse_embeddings(/*clears=*/false);
}

void Workspace::shrink_pool(Code size) {
  for (Code slot = size; slot < pool_size_; ++slot) slots_[items_[slot]] = -1;
  std::fill_n(link_scores_.begin(), Offset{pool_size_} * stride_, 0.0f);
  std::fill_n(entry_of_.begin(), pool_size_, -1);
  pool_size_ = size;
}

void Workspace::reserve_slots(Offset more) {
  const std::size_t needed = pool_size_ + more + kSpareSlots;
  if (needed <= items_.size()) return;
  items_.resize(needed * 3 / 2);
  entry_of_.resize(items_.size(), -1);
  link_scores_.resize(items_.size() * stride_);
}

Code Workspace::slot_for(Code item) {
  if (slots_[item] >= 0) return slots_[item];
  reserve_slots(1);
  items_[pool_size_] = item;
  return slots_[item] = pool_size_++;
}

// Which of the items have a slot yet is too hard to predict for a branch.
template <int kCount>
inline void Workspace::assign_slots(const Code* given, Code* slots) {
  Code items[kCount], count = pool_size_;
  Code *const by_slot = items_.data(), *const by_item = slots_.data();
  std::copy_n(given, kCount, items);
  for (int at = 0; at < kCount; ++at) {
    const Code is_fresh = slots[at] >> 31;  // -1 or 0
    by_slot[count] = items[at];
    by_item[items[at]] = slots[at] += is_fresh & (count + 1);
    count -= is_fresh;
  }
  pool_size_ = count;
}

void Workspace::add_to_pool(Span<const Code> items) {
  reserve_slots(items.size);
  in_batches(items.size, [&](Offset first, auto size) {
    Code slots[size];
    for (int at = 0; at < size; ++at) slots[at] = slots_[items[first + at]];
    assign_slots<size>(&items[first], slots);
  });
}

void Workspace::read_history(History history, Span<const Code> basket) {
  entries_.clear();
  seen_.clear();
  const double now = query_->now;
  double last = now, previous = now;
  float events = 0, visits = 0, visit_weight = 1, recency = 1 - kDomainDecay, log_users = 0;
  float lately = 1, season = 1, away = 0, current = 0;
  const double inverse_span = 1 / double{signals_.span}, longest = 2 * signals_.span;
  // As in batches.hpp, all that an event needs is loaded before anything is stored.
  const auto add_event = [&](Code item, double time, bool is_current, float weight, float liking,
                             Eight added, float share) __attribute__((always_inline)) {
    if (Offset(items_.size()) <= pool_size_ + kSpareSlots) reserve_slots(1);
    DomainUse& domain = domain_use_[signals_.domains[item]];
    const DomainUse use = domain;
    const float own_users = signals_.log_users[item];
    Code slot = slots_[item], *const entry_of = entry_of_.data();
    const Code place = entry_of[slot + ((slot >> 31) & (pool_size_ + 1))];
    if (place >= 0) {
      Entry& entry = entries_[place];
      entry.first_visit = visits, entry.first_away = away;
      entry.weight = std::max(entry.weight, weight);
      entry.liking = entry.liking < 0 ? liking : entry.liking;
      store(entry.own, load8(entry.own) + added);
      domain.recent_share = use.recent_share + share;
      return;
    }
    const Code next = entries_.size();
    const float seconds = std::min(std::max(last - time, 0.0), longest);
    added[kTimeSinceSeen] = away;
    Entry& entry = entries_.emplace_back();
    entry.item = item, entry.events_ago = events, entry.seconds_ago = seconds;
    entry.weight = weight, entry.liking = liking, entry.is_current = is_current;
    entry.later_visits = entry.first_visit = visits, entry.first_away = away;
    store(entry.own, added);
    assign_slots<1>(&item, &slot);
    entry_of[slot] = next;
    domain.count = use.count + 1, domain.recent_share = use.recent_share + share;
    log_users += own_users, current += is_current;
  };

  // A cart's items all count as the latest event, so that their order changes nothing.
  for (const Code own : basket) {
    const Code item = signals_.markets.product_of(own);
    if (signals_.members[item]) add_event(item, now, true, 1, -1, Eight{}, 1.0f / basket.size);
  }
  basket_size_ = entries_.size();
  if (basket_size_ > 0) events = 1;

  bool is_current = query_->is_visit;
  double later = 0;
  for (Offset at = history.items.size - 1; at >= 0; --at) {
    const Code item = signals_.markets.product_of(history.items[at]);
    if (!signals_.members[item]) continue;
    const int flags = history.flags ? history.flags[at] : kInterest | kWanted;
    if ((flags & (kHasSeen | kWanted)) == kHasSeen) seen_.push_back(slot_for(item));
    if (!(flags & kInterest)) continue;
    double time = history.times ? history.times[at] : now;
    // A visit under way happens now, whether its events are dated or not.
    is_current &= events == 0 || later - time <= signals_.visit_gap;
    later = time;
    if (is_current) time = now;
    if (events == 0) last = time;
    // Whether the time is another is too hard to predict for a branch.
    const float opens_visit = (events == 0) | (time != previous);
    if (events > 0) visit_weight *= visit_weight > 1e-6f ? 1 - opens_visit * (1 - kVisitDecay) : 0;
    visits += opens_visit;
    previous = time;
    away = std::min(std::max(float((now - time) * inverse_span), 0.0f), 2.0f);
    if (signals_.uses_own_history && opens_visit > 0)
      lately = std::exp(-kLatelyRate * away), season = std::exp(-kSeasonRate * away);
    const float wanted = (flags & kWanted) != 0;
    const float weight = wanted || !history.kinds ? 1 : signals_.kind_weights[history.kinds[at]];
    const float stars = history.stars ? history.stars[at] : 0;
    const float liking = stars > 0 ? clamped((stars - 2) / 2, 0.0f, 1.5f) : -1;
    const float quantity = history.quantities ? history.quantities[at] : 1;
    const Eight added{wanted,
                      wanted,
                      wanted * lately,
                      wanted * season,
                      0,
                      (1 - wanted) * weight,
                      weight * visit_weight,
                      wanted * quantity};
    add_event(item, time, is_current, weight, liking, added, basket_size_ == 0 ? recency : 0);
    recency *= recency > 1e-6f ? kDomainDecay : 0;
    events += 1;
  }

  sources_.clear();
  float best_own = 0;
  for (const Entry& entry : entries_) {
    if (Offset(sources_.size()) < kMostSources) sources_.push_back(entry.item);
    best_own = std::max(best_own, own_score(entry));
  }
  inverse_best_own_ = 1 / (best_own + kScoreFloor);
  last_date_ = std::clamp<double>((last - now) / signals_.span, -1, 0);
  context_[kConstant] = 1;
  context_[kHistoryLength] = std::log1p(float(entries_.size()));
  context_[kVisits] = std::log1p(visits);
  context_[kTimeAway] = std::log(0.003f - last_date_);
  context_[kUsualPopularity] = log_users / std::max<float>(entries_.size(), 1);
  context_[kCurrentLength] = std::log1p(current);
}

void Workspace::weigh_sources() {
  const Offset count = sources_.size(), cells = count * stride_;
  source_weights_.resize(round_up(cells));
  float* const weights = source_weights_.data();
  const auto four = [](const std::vector<float>& row, int at) { return load<Four>(&row[at]); };
  for (int at = 0; at < stride_; at += 4) {
    const Four per_event = four(per_event_, at), per_second = four(per_second_, at);
    for (Offset source = 0; source < count; ++source) {
      const Entry& entry = entries_[source];
      store(weights + source * stride_ + at,
            -entry.events_ago * per_event - entry.seconds_ago * per_second);
    }
  }
  for (Offset at = 0; at < cells; at += kLanes)
    store(weights + at, vexp(vclamp(load(weights + at), -30, 0)));
  for (Offset source = 0; source < count; ++source) {
    const Entry& entry = entries_[source];
    const float liking = entry.liking < 0 ? 1 : entry.liking;
    const float is_past = !entry.is_current, lacks_evidence = entry.own[kOtherKinds] == 0;
    for (int at = 0; at < stride_; at += 4) {
      float* const own = weights + source * stride_ + at;
      const Four counts =
          (1 - is_past * four(current_only_, at)) * (1 - lacks_evidence * four(evidence_only_, at));
      store(own,
            counts * entry.weight * load<Four>(own) * (1 + four(by_rating_, at) * (liking - 1)));
    }
  }
}

// Fills `active_`. Where the sources' links are over the table's budget, each has its strongest, as
// many as its share of the weights allows.
void Workspace::find_sources(int table) {
  const Links& links = signals_.links[table];
  const Offset sources = uses(links) ? sources_.size() : 0;
  const float* weights = source_weights_.data() + layout_.first_link_score[table];
  const int last = links.weightings.size() - 1, second = std::min(last, 1),
            third = std::min(last, 2);
  active_.resize(sources);
  spare_scores_.resize(sources);
  Offset count = 0, all_links = 0;
  float total = 0;
  for (Code source = 0; source < sources; ++source, weights += stride_) {
    const float weight =
        std::max(std::max(weights[0], weights[second]), std::max(weights[third], weights[last]));
    const Code row = weight > kNegligibleWeight ? row_in(links, sources_[source]) : -1;
    if (row < 0) continue;
    const Code length = links.table.pattern[row].size;
    spare_scores_[count] = std::min(weight, 1.0f);
    total += spare_scores_[count], all_links += length;
    active_[count++] = {source, length, links.table.pattern.starts[row]};
  }
  active_.resize(count);
  const float batches = links.budget / (8 * total);  // whole ones are the quickest
  for (Offset at = 0; at < count && all_links > links.budget; ++at)
    active_[at].count =
        std::min<Offset>(active_[at].count, 8 * Offset(batches * spare_scores_[at] + 0.99f));
}

// Each source adds its links to the scores of the items that they lead to.
void Workspace::add_links(int place, Offset row) {
  const Links& part = signals_.links[place];
  const Weighted& table = part.table;
  const int window = window_of(place), first_score = layout_.first_link_score[place];
  Four used{};
  for (std::size_t at = 0; at < part.weightings.size(); ++at) used[first_score - window + at] = 1;
  const auto add = [&](Offset first_link, Offset count,
                       Four weights) __attribute__((always_inline)) {
    if (Offset(items_.size()) < pool_size_ + count + kSpareSlots) reserve_slots(count);
    const Code* const links = table.pattern.columns.data + first_link;
    const float* const strength = table.values.data + first_link;
    Code* const slots = slots_.data();
    float* const sums = link_scores_.data() + window;
    const Offset stride = stride_;
    in_batches(count, [&](Offset first, auto size) {
      Code slot[size];
      for (int at = 0; at < size; ++at) slot[at] = slots[links[first + at]];
      assign_slots<size>(&links[first], slot);
      Four sum[size];
      for (int at = 0; at < size; ++at)
        sum[at] = load<Four>(sums + slot[at] * stride) + strength[first + at] * weights;
      for (int at = 0; at < size; ++at) store(sums + slot[at] * stride, sum[at]);
    });
  };
  const Weighted& profiles = query_->profiles;
  if (part.from_profile && uses(part) && profiles.pattern.rows() > 0) {
    for (Offset at = profiles.pattern.starts[row]; at < profiles.pattern.starts[row + 1]; ++at) {
      const Code term = profiles.pattern.columns[at];
      add(table.pattern.starts[term], table.pattern[term].size, used * profiles.value(at));
    }
  }
  find_sources(place);
  const Offset count = active_.size();
  for (Offset at = 0, fetched = 0, ahead = 0; at < count; ahead -= active_[at++].count) {
    for (; fetched < count && ahead < kLinksAhead; ahead += active_[fetched++].count) {
      const Active& later = active_[fetched];
      for (Offset link = later.first; link < later.first + later.count + 8; link += 16) {
        __builtin_prefetch(table.pattern.columns.data + link);
        __builtin_prefetch(table.values.data + link);
      }
    }
    const Active& own = active_[at];
    add(own.first, own.count, used * load<Four>(&source_weights_[own.source * stride_ + window]));
  }
}

void Workspace::find_best_links() {
  const float* const scores = link_scores_.data();
  const Offset cells = Offset{pool_size_} * stride_, period = period_;
  for (int part = 0; part < period; part += kLanes) {
    Ints highest[4] = {};  // positive floats are in the order of their bits
    for (Offset at = part; at < cells; at += 4 * period) {
      for (int way = 0; way < 4; ++way) {
        const Ints values = load<Ints>(scores + at + way * period);
        highest[way] = values > highest[way] ? values : highest[way];
      }
    }
    store(&inverse_best_[part], vmax(vmax((Floats)highest[0], (Floats)highest[1]),
                                     vmax((Floats)highest[2], (Floats)highest[3])));
  }
  float* const best = inverse_best_.data();
  for (int at = stride_; at < period; ++at)
    best[at & (stride_ - 1)] = std::max(best[at & (stride_ - 1)], best[at]);
  for (int at = 0; at < period; ++at)
    best[at] = at < stride_ ? 1 / (best[at] + kScoreFloor) : best[at - stride_];
}

}  // namespace xdcf::ranking
