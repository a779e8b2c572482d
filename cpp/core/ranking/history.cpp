// From a user's history to the pool of items, their link scores, and the user's vectors.
#include <algorithm>
#include <cmath>

#include "core/base/batches.hpp"
#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {
namespace {

// So that a very long history costs no more than this: only its latest items are sources, and they
// share a budget of links in each table.
constexpr Offset kMostSources = 1000, kLinkBudget = 6000;
// How fast own events fade: for each span of all events, and for each later visit.
constexpr float kLatelyRate = 20, kSeasonRate = 4, kVisitDecay = 0.8f;
constexpr float kDomainDecay = 0.7f;  // for each later event

using Four = float __attribute__((vector_size(4 * kMaxWeightings)));

float inverse_length(const std::vector<float>& vector) {
  return 1 / std::sqrt(dot8(vector.data(), vector.data(), vector.size()) + 1e-12f);
}

// The last table's vector of four must stay within its row.
int stride_of(const Layout& layout) {
  const int last = layout.first_link_score.empty() ? 0 : layout.first_link_score.back();
  return (last + kMaxWeightings + 7) / 8 * 8;
}

}  // namespace

Workspace::Workspace(const Scorer& scorer)
    : scorer_(scorer),
      signals_(scorer.signals_),
      layout_(scorer.layout_),
      stride_(stride_of(layout_)),
      slots_(signals_.members.size, -1),
      inverse_best_(stride_),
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
}

void Workspace::load_user(Offset row) {
  for (const Entry& entry : entries_) domain_use_[signals_.domains[entry.item]] = {};
  sum_sparse_embeddings(/*clears=*/true);
  shrink_pool(popular_count_);

  read_history(query_->histories[row], row_of(query_->baskets, row));
  weigh_sources();
  for (std::size_t table = 0; table < signals_.links.size(); ++table) add_links(table, row);
  for (int at = 0; at < int(signals_.embeddings.size()); ++at) {
    if (signals_.embeddings[at].space == at) embed_user(at);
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
  const std::size_t needed = pool_size_ + more + 1;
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
  const auto entry_for = [&](Code item, double time, bool is_current) -> Entry& {
    const Code slot = slot_for(item);
    if (entry_of_[slot] < 0) {
      entry_of_[slot] = entries_.size();
      const float seconds = std::clamp<double>(last - time, 0, 2 * signals_.span);
      entries_.push_back({item, events, seconds, 0, -1, is_current, visits, 0, 0, {}});
      entries_.back().own[kTimeSinceSeen] = away;
      domain_use_[signals_.domains[item]].count += 1;
      log_users += signals_.log_users[item];
      current += is_current;
    }
    return entries_[entry_of_[slot]];
  };

  // A cart's items all count as the latest event, so that their order changes nothing.
  for (const Code own : basket) {
    const Code item = signals_.markets.product_of(own);
    if (!signals_.members[item]) continue;
    entry_for(item, now, true).weight = 1;
    domain_use_[signals_.domains[item]].recent_share += 1.0f / basket.size;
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
    if (events == 0 || time != previous) {
      visit_weight *= events == 0 ? 1 : visit_weight > 1e-6f ? kVisitDecay : 0;
      visits += 1;
      previous = time;
      away = std::clamp<double>((now - time) / signals_.span, 0, 2);
      if (signals_.uses_own_history)
        lately = std::exp(-kLatelyRate * away), season = std::exp(-kSeasonRate * away);
    }
    const float wanted = (flags & kWanted) != 0;
    const float weight = wanted || !history.kinds ? 1 : signals_.kind_weights[history.kinds[at]];
    Entry& entry = entry_for(item, time, is_current);
    entry.first_visit = visits, entry.first_away = away;
    entry.weight = std::max(entry.weight, weight);
    if (entry.liking < 0 && history.stars && history.stars[at] > 0)
      entry.liking = std::clamp((history.stars[at] - 2) / 2, 0.0f, 1.5f);
    const float quantity = history.quantities ? history.quantities[at] : 1;
    const Eight added{wanted,
                      wanted,
                      wanted * lately,
                      wanted * season,
                      0,
                      (1 - wanted) * weight,
                      weight * visit_weight,
                      wanted * quantity};
    store(entry.own, load8(entry.own) + added);
    if (basket_size_ == 0) domain_use_[signals_.domains[item]].recent_share += recency;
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
  for (Offset source = 0; source < count; ++source) {
    const Entry& entry = entries_[source];
    for (int at = 0; at < stride_; at += 8) {
      store(weights + source * stride_ + at, -entry.events_ago * load8(&per_event_[at]) -
                                                 entry.seconds_ago * load8(&per_second_[at]));
    }
  }
  for (Offset at = 0; at < cells; at += kLanes)
    store(weights + at, vexp(vclamp(load(weights + at), -30, 0)));
  for (Offset source = 0; source < count; ++source) {
    const Entry& entry = entries_[source];
    const float liking = entry.liking < 0 ? 1 : entry.liking;
    const float is_past = !entry.is_current, lacks_evidence = entry.own[kOtherKinds] == 0;
    for (int at = 0; at < stride_; at += 8) {
      float* const own = weights + source * stride_ + at;
      const Eight counts = (1 - is_past * load8(&current_only_[at])) *
                           (1 - lacks_evidence * load8(&evidence_only_[at]));
      store(own, counts * entry.weight * load8(own) * (1 + load8(&by_rating_[at]) * (liking - 1)));
    }
  }
}

// The sources that have some weight under one of this table's weightings.
void Workspace::find_sources(int table, std::vector<Code>& active) const {
  const Links& links = signals_.links[table];
  active.clear();
  for (std::size_t at = 0; at < sources_.size(); ++at) {
    if (row_in(links, sources_[at]) < 0) continue;
    const float* weights = &source_weights_[at * stride_ + layout_.first_link_score[table]];
    if (*std::max_element(weights, weights + links.weightings.size()) > kNegligibleWeight)
      active.push_back(at);
  }
}

// Each source adds its links to the scores of the items that they lead to.
void Workspace::add_links(int place, Offset row) {
  const Links& part = signals_.links[place];
  const Weighted& table = part.table;
  const int first_score = layout_.first_link_score[place];
  const int weightings = part.weightings.size();
  Four used{}, highest{};
  for (int at = 0; at < weightings; ++at) used[at] = 1;
  const auto add = [&](Code source, Four weights, Offset most) {
    Span<const Code> links = table.pattern[source];
    links.size = std::min(links.size, most);
    reserve_slots(links.size);
    const float* strength = table.values.data + table.pattern.starts[source];
    Code* const slots = slots_.data();
    float* const sums = link_scores_.data() + first_score;
    const Offset stride = stride_;
    Four top = highest;
    in_batches(links.size, [&](Offset first, auto size) {
      Code slot[size], any = 0;
      for (int at = 0; at < size; ++at) any |= slot[at] = slots[links[first + at]];
      if (any < 0) assign_slots<size>(&links[first], slot);
      Four sum[size];
      for (int at = 0; at < size; ++at)
        sum[at] = load<Four>(sums + slot[at] * stride) + strength[first + at] * weights;
      for (int at = 0; at < size; ++at) store(sums + slot[at] * stride, sum[at]);
      for (int at = 0; at < size; ++at) top = sum[at] > top ? sum[at] : top;
    });
    highest = top;
  };
  const Weighted& profiles = query_->profiles;
  if (part.from_profile && profiles.pattern.rows() > 0) {
    for (Offset at = profiles.pattern.starts[row]; at < profiles.pattern.starts[row + 1]; ++at)
      add(profiles.pattern.columns[at], used * profiles.value(at), kLinkBudget);
  }
  std::vector<Code>& active = spare_slots_;
  find_sources(place, active);
  for (std::size_t at = 0; at < active.size(); ++at) {
    const Offset ahead =
        table.pattern.starts[row_in(part, sources_[active[std::min(at + 2, active.size() - 1)]])];
    __builtin_prefetch(table.pattern.columns.data + ahead);
    __builtin_prefetch(table.values.data + ahead);
    const Four weights = load<Four>(&source_weights_[active[at] * stride_ + first_score]);
    add(row_in(part, sources_[active[at]]), used * weights, kLinkBudget / active.size());
  }
  for (int at = 0; at < weightings; ++at)
    inverse_best_[first_score + at] = 1 / (highest[at] + kScoreFloor);
}

void Workspace::embed_user(int space) {
  const Embeddings& embeddings = signals_.embeddings[space];
  const Matrix<const float> vectors = embeddings.items;
  const float* const inverse_lengths = scorer_.indexes_[space].inverse_lengths.data();
  const auto sum_directions = [&](std::vector<float>& sum, float weight, float decay) {
    sum.assign(vectors.cols, 0);
    const float least = kNegligibleWeight * weight;
    for (Offset at = 0; at < Offset(sources_.size()) && weight > least; ++at) {
      const float scale = weight * entries_[at].weight * inverse_lengths[sources_[at]];
      add_scaled(sum.data(), scale, vectors[sources_[at]], vectors.cols);
      if (at + 1 >= basket_size_) weight *= decay;
    }
  };

  UserVectors& user = users_[space];
  user.diagonal.resize(vectors.cols, 1);
  if (embeddings.solver.items.cols > 0) {
    user.whole.resize(vectors.cols);
    embeddings.solver.solve(span_of(sources_), user.whole.data(), user.diagonal.data());
  } else {
    sum_directions(user.whole, 1 / std::max<float>(sources_.size(), 1), 1);
  }
  user.inverse_length = inverse_length(user.whole);
  for (int speed = 0; speed < 2; ++speed) {
    sum_directions(user.recent[speed], signals_.has_order, recency_decay(speed));
    user.inverse_recent_lengths[speed] = inverse_length(user.recent[speed]);
  }
  // The best score is not known without a pass over all items, so the user's own items stand in.
  float highest = 0;
  for (std::size_t at = 0; at < sources_.size(); at += sources_.size() / 32 + 1)
    highest = std::max(highest, dot8(user.whole.data(), vectors[sources_[at]], vectors.cols));
  user.inverse_best = 1 / (kEmbeddingUnit * highest + 4 * kScoreFloor);
}

// The mean of the sources' sparse vectors, or zeros again where it was.
void Workspace::sum_sparse_embeddings(bool clears) {
  for (std::size_t place = 0; place < sparse_users_.size(); ++place) {
    const Weighted vectors = signals_.sparse_embeddings[place].items;
    float* const sums = sparse_users_[place].data();
    const float share = 1 / std::max<float>(sources_.size(), 1);
    for (const Code item : sources_) {
      const Offset begin = vectors.pattern.starts[item], end = vectors.pattern.starts[item + 1];
      if (clears) {
        for (Offset at = begin; at < end; ++at) sums[vectors.pattern.columns[at]] = 0;
      } else {
        for (Offset at = begin; at < end; ++at)
          sums[vectors.pattern.columns[at]] += share * vectors.value(at);
      }
    }
  }
}

}  // namespace xdcf::ranking
