#include <algorithm>
#include <cmath>
#include <limits>

#include "core/exposure.hpp"
#include "core/simd.hpp"
#include "core/topk.hpp"

namespace xdcf::exposure {
namespace {

constexpr int kTile = 2 * kLanes;
constexpr int kTeam = 6;  // users who share each load of a tile: 12 accumulators
constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

}  // namespace

Ranker::Ranker(Matrix<const float> factors, Span<const Domain> groups, Offset group_count,
               Span<const float> popularity, Sparse neighbours, Span<const float> neighbour_weights)
    : rank_(factors.cols),
      group_tiles_(group_count + 1),
      place_of_(factors.rows),
      group_of_(groups.begin(), groups.end()),
      link_starts_(neighbours.starts.begin(), neighbours.starts.end()),
      links_(neighbours.columns.size) {
  std::vector<std::vector<std::pair<float, Code>>> members(group_count);
  for (Code item = 0; item < factors.rows; ++item) {
    const float length = std::sqrt(dot(factors[item], factors[item], rank_));
    members[groups[item]].push_back({length >= 0 ? -length : 0, item});
  }
  for (Offset group = 0; group < group_count; ++group) {
    std::sort(members[group].begin(), members[group].end());
    group_tiles_[group + 1] = group_tiles_[group] + chunk_count(members[group].size(), kTile);
  }
  const Offset places = group_tiles_.back() * kTile;
  item_at_.assign(places, -1);
  tiles_.resize(places * rank_);
  lengths_.resize(places);
  popularity_.resize(places);
  for (Offset group = 0; group < group_count; ++group) {
    for (std::size_t at = 0; at < members[group].size(); ++at) {
      const auto [negative_length, item] = members[group][at];
      const Offset place = group_tiles_[group] * kTile + at;
      item_at_[place] = item;
      place_of_[item] = place;
      lengths_[place] = -negative_length * 1.0001f;  // rounding must not break the bound
      popularity_[place] = popularity[item];
      float* column = tiles_.data() + place / kTile * kTile * rank_ + place % kTile;
      for (int k = 0; k < rank_; ++k) column[k * kTile] = factors[item][k];
    }
  }
  for (Offset at = 0; at < neighbours.columns.size; ++at) {
    links_[at] = {place_of_[neighbours.columns[at]], neighbour_weights[at]};
  }
}

// One thread's search, a team of users at a time.
class Search {
 public:
  Search(const Ranker& ranker, const Query& query)
      : ranker_(ranker), query_(query), rank_(ranker.rank_) {}

  void run(Offset first, int size, Matrix<Code> items, Matrix<float> scores) {
    factors_.assign(kTeam * rank_, 0);
    for (int member = 0; member < size; ++member)
      prepare(team_[member], first + member, member, items.cols);
    for (Offset group = 0; group < ranker_.group_count(); ++group) search(group, size);
    for (int member = 0; member < size; ++member) {
      team_[member].leaders.write(items[first + member], scores[first + member]);
    }
  }

 private:
  struct Member {
    std::vector<float> bonus;  // by place: the neighbours' votes, or kRuledOut
    std::vector<Code> counts;  // by group
    float length, vote_scale;
    Blend blend;
    Leaders leaders;
  };

  void prepare(Member& member, Offset user, int seat, Offset k) {
    const Span<const Code> seen = query_.seen[user];
    member.bonus.assign(ranker_.item_at_.size(), 0);
    member.counts.assign(ranker_.group_count(), 0);
    float* bonus = member.bonus.data();
    for (const Code item : seen) {
      ++member.counts[ranker_.group_of_[item]];
      const Ranker::Link *link = ranker_.links_.data() + ranker_.link_starts_[item],
                         *end = ranker_.links_.data() + ranker_.link_starts_[item + 1];
#pragma GCC unroll 4
      for (; link < end; ++link) bonus[link->place] += link->weight;
    }
    if (query_.exclude_seen) {
      for (const Code item : seen) bonus[ranker_.place_of_[item]] = kRuledOut;
    }
    for (int factor = 0; factor < rank_; ++factor)
      factors_[factor * kTeam + seat] = query_.users[user][factor];
    member.length = std::sqrt(dot(query_.users[user], query_.users[user], rank_));
    member.vote_scale = 1 / std::sqrt(std::max<Offset>(seen.size, 1));
    member.leaders.reset(k);
  }

  // All of a score but the factors' part. Ruled-out places give minus infinity or NaN.
  Floats rest(const Member& member, Offset place) const {
    return member.blend.neighbours * load(&member.bonus[place]) +
           member.blend.popularity * load(&ranker_.popularity_[place]);
  }

  bool could_lead(const Member& member, Offset place) const {
    const float reach = member.blend.factors * member.length * ranker_.lengths_[place];
    const float needed = member.leaders.floor() - reach;
    return lanes_where((rest(member, place) >= needed) |
                       (rest(member, place + kLanes) >= needed)) != 0;
  }

  void search(Offset group, int size) {
    for (int seat = 0; seat < size; ++seat) {
      Member& member = team_[seat];
      const Mix& mix = query_.mixes[group];
      const Code count = member.counts[group];
      const float present = count > 0 ? count / (count + mix.halfway) : 0;
      const float absent = count > 0 ? 1 - present : mix.entering;
      const auto weight = [&](float Blend::* signal) {
        return present * mix.present.*signal + absent * mix.absent.*signal;
      };
      member.blend = {weight(&Blend::factors), weight(&Blend::neighbours) * member.vote_scale,
                      weight(&Blend::popularity)};
    }
    for (Offset tile = ranker_.group_tiles_[group]; tile < ranker_.group_tiles_[group + 1];
         ++tile) {
      const Offset place = tile * kTile;
      int seat = 0;
      while (seat < size && !could_lead(team_[seat], place)) ++seat;
      if (seat == size || !any_allowed(place)) continue;
      size == 1 ? score<1>(place, size) : score<kTeam>(place, size);
    }
  }

  bool allowed(Code item) const {
    return item >= 0 && (query_.allowed.size == 0 || query_.allowed[item]);
  }

  bool any_allowed(Offset place) const {
    const Code* items = &ranker_.item_at_[place];
    return std::any_of(items, items + kTile, [&](Code item) { return allowed(item); });
  }

  template <int kSeats>
  void score(Offset place, int size) {
    Floats sums[kSeats][2] = {};
    const float *tile = ranker_.tiles_.data() + place * rank_, *factors = factors_.data();
    for (int factor = 0; factor < rank_; ++factor, tile += kTile, factors += kTeam) {
      const Floats left = load(tile), right = load(tile + kLanes);
#pragma GCC unroll 6
      for (int seat = 0; seat < kSeats; ++seat) {
        sums[seat][0] += factors[seat] * left;
        sums[seat][1] += factors[seat] * right;
      }
    }
    float products[kSeats][kTile];
#pragma GCC unroll 6
    for (int seat = 0; seat < kSeats; ++seat) {
      store(products[seat], sums[seat][0]);
      store(products[seat] + kLanes, sums[seat][1]);
    }
    for (int seat = 0; seat < size; ++seat) offer(team_[seat], place, products[seat]);
  }

  // Not inlined, so that a user's scores round alike alone and in a team.
  __attribute__((noinline)) void offer(Member& member, Offset place, const float* products) {
    for (int half = 0; half < kTile; half += kLanes) {
      const Floats scores =
          member.blend.factors * load(products + half) + rest(member, place + half);
      for (unsigned hits = lanes_where(scores >= member.leaders.floor()); hits != 0;
           hits &= hits - 1) {
        const int lane = __builtin_ctz(hits);
        const Code item = ranker_.item_at_[place + half + lane];
        if (allowed(item)) member.leaders.offer(scores[lane], item);
      }
    }
  }

  const Ranker& ranker_;
  const Query& query_;
  int rank_;
  std::vector<float> factors_;  // factor, seat
  Member team_[kTeam];
};

void Ranker::top(const Query& query, Matrix<Code> items, Matrix<float> scores,
                 const Workers& workers) const {
  std::vector<Search> searches(workers.threads(), Search(*this, query));
  workers.parallel_for(query.users.rows, kTeam, [&](Offset begin, Offset end, int worker) {
    searches[worker].run(begin, end - begin, items, scores);
  });
}

}  // namespace xdcf::exposure
