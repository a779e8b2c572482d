#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/simd.hpp"
#include "core/ranking/exposure.hpp"
#include "core/ranking/topk.hpp"

namespace xdcf::exposure {
namespace {

constexpr int kTile = 2 * kLanes;
constexpr int kTeam = 6;  // users who share each load of a tile: 12 accumulators
constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

float exposure_of(float blend, float power) {
  constexpr float kSoftFloor = 1e-3f;  // blends bend toward zero below about this
  const float size = std::sqrt(blend * blend + kSoftFloor * kSoftFloor) + std::abs(blend);
  return std::pow((blend > 0 ? size : kSoftFloor * kSoftFloor / size) / 2, power);
}

// One user's votes. All are zero between users, so that a short history costs no pass over them.
struct Votes {
  std::vector<float> sums;            // by place; or kRuledOut
  std::vector<std::uint8_t> touched;  // by tile

  void touch(Code place) { touched[unsigned(place) / kTile] = 1; }

  void clear() {
    for (std::size_t tile = 0; tile < touched.size(); ++tile) {
      if (touched[tile]) std::fill_n(&sums[tile * kTile], kTile, 0.0f);
    }
    std::fill(touched.begin(), touched.end(), 0);
  }
};

}  // namespace

Ranker::Ranker(Matrix<const float> factors, Span<const Domain> groups, Offset group_count,
               Span<const float> popularity, Sparse neighbours, Span<const float> neighbour_weights)
    : rank_(factors.cols),
      group_tiles_(group_count + 1),
      place_of_(factors.rows),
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
    group_of_tile_.resize(group_tiles_[group + 1], group);
  }
  const Offset places = group_tiles_.back() * kTile;
  item_at_.assign(places, -1);
  tiles_.resize(places * rank_);
  most_.resize(places / kTile);
  popularity_.resize(places);
  for (Offset group = 0; group < group_count; ++group) {
    for (std::size_t at = 0; at < members[group].size(); ++at) {
      const auto [negative_length, item] = members[group][at];
      const Offset place = group_tiles_[group] * kTile + at;
      item_at_[place] = item;
      place_of_[item] = place;
      Most& most = most_[place / kTile];  // a little over, so that rounding cannot break a bound
      most = {std::max(most.length, -negative_length * 1.0001f),
              std::max(most.popularity, popularity[item] * 1.0001f)};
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
    for (int seat = 0; seat < size; ++seat)
      prepare(team_[seat], query_.users[first + seat], items.cols);
    for (Offset group = 0; group < ranker_.group_count(); ++group) search(group, size);
    for (int seat = 0; seat < size; ++seat) {
      const Offset row = first + seat;
      team_[seat].leaders.write(items[row], scores[row]);
      team_[seat].votes.clear();
      for (Offset at = 0; at < items.cols; ++at)
        scores[row][at] = items[row][at] < 0 ? 0 : exposure_of(scores[row][at], query_.power);
    }
  }

  Votes& first_votes() { return team_[0].votes; }

 private:
  struct Member {
    User user;
    Votes votes;
    std::vector<std::vector<Code>> seen;  // by group
    float length;                         // of the factors, in the group being searched
    Blend blend;                          // likewise
    Leaders leaders;
  };

  void prepare(Member& member, User user, Offset k) {
    const Span<const Code> seen = user.seen;
    member.user = user;
    member.seen.resize(ranker_.group_count());
    for (auto& items : member.seen) items.clear();
    for (const Code item : seen) member.seen[group_at(ranker_.place_of_[item])].push_back(item);
    member.votes.sums.resize(ranker_.item_at_.size());
    member.votes.touched.resize(ranker_.most_.size());
    vote(member);
    touch(member.votes, seen);
    if (query_.exclude_seen) {
      for (const Code item : seen) member.votes.sums[ranker_.place_of_[item]] = kRuledOut;
    }
    member.leaders.reset(k);
  }

  void touch(Votes& votes, Span<const Code> seen) const {
    Offset links = 0;
    for (const Code item : seen) links += links_of(item).size;
    if (links > Offset(votes.touched.size())) {
      return std::fill(votes.touched.begin(), votes.touched.end(), 1);
    }
    for (const Code item : seen) {
      votes.touch(ranker_.place_of_[item]);
      for (const Ranker::Link& link : links_of(item)) votes.touch(link.place);
    }
  }

  Span<const Ranker::Link> links_of(Code item) const {
    const Offset* starts = &ranker_.link_starts_[item];
    return {ranker_.links_.data() + starts[0], starts[1] - starts[0]};
  }

  Domain group_at(Code place) const { return ranker_.group_of_tile_[unsigned(place) / kTile]; }

  // It makes no difference to a user who has seen nothing elsewhere.
  float focus(const Member& member, Offset group) const {
    const Offset count = member.seen[group].size();
    return count > 0 && count < member.user.seen.size ? query_.mixes[group].focus : 0;
  }

  // The votes are in units of one over the square root of all that the user has seen.
  void vote(Member& member) {
    const Offset groups = ranker_.group_count();
    if (groups == 1) return add_votes(member, 0, [](Code) { return 1.0f; });
    shares_.resize(groups);
    for (Offset group = 0; group < groups; ++group) shares_[group] = 1 - focus(member, group);
    for (Offset group = 0; group < groups; ++group) {
      if (member.seen[group].empty()) continue;
      const float usual = shares_[group], total = member.user.seen.size;
      shares_[group] += (1 - usual) * std::sqrt(total / member.seen[group].size());
      add_votes(member, group, [&](Code place) { return shares_[group_at(place)]; });
      shares_[group] = usual;
    }
  }

  template <typename Share>
  void add_votes(Member& member, Offset group, Share share_at) const {
    float* sums = member.votes.sums.data();
    for (const Code item : member.seen[group]) {
      const Span<const Ranker::Link> links = links_of(item);
      const Ranker::Link *link = links.begin(), *end = links.end();
#pragma GCC unroll 4
      for (; link < end; ++link) sums[link->place] += link->weight * share_at(link->place);
    }
  }

  void enter(Offset group, int seat) {
    Member& member = team_[seat];
    const Mix& mix = query_.mixes[group];
    const Span<const Code> seen = span_of(member.seen[group]);
    const float present = seen.size > 0 ? seen.size / (seen.size + mix.halfway) : 0;
    const Blend& others = seen.size > 0 ? mix.thin : mix.absent;
    const auto weight = [&](float Blend::* signal) {
      return present * mix.present.*signal + (1 - present) * others.*signal;
    };
    const float vote_scale = 1 / std::sqrt(std::max<Offset>(member.user.seen.size, 1));
    member.blend = {weight(&Blend::factors), weight(&Blend::neighbours) * vote_scale,
                    weight(&Blend::popularity)};

    float factors[kMaxRank] = {};
    const float share = focus(member, group);
    if (share > 0) query_.focusing.solve(seen, query_.focusing.grams[group], factors);
    for (int at = 0; at < rank_; ++at) {
      factors[at] = share * factors[at] + (1 - share) * member.user.factors[at];
      factors_[at * kTeam + seat] = factors[at];
    }
    member.length = std::sqrt(dot(factors, factors, rank_));
  }

  // All of a score but the factors' part. Ruled-out places give minus infinity or NaN.
  Floats rest(const Member& member, Offset place) const {
    return member.blend.neighbours * load(&member.votes.sums[place]) +
           member.blend.popularity * load(&ranker_.popularity_[place]);
  }

  bool could_lead(const Member& member, Offset place) const {
    const Offset tile = place / kTile;
    const Ranker::Most most = ranker_.most_[tile];
    const float needed =
        member.leaders.floor() - member.blend.factors * member.length * most.length;
    if (!member.votes.touched[tile]) return member.blend.popularity * most.popularity >= needed;
    return lanes_where((rest(member, place) >= needed) |
                       (rest(member, place + kLanes) >= needed)) != 0;
  }

  void search(Offset group, int size) {
    const Offset end = ranker_.group_tiles_[group + 1];
    Offset tile = ranker_.group_tiles_[group];
    while (tile < end && !any_allowed(tile * kTile)) ++tile;
    for (int seat = 0; seat < size && tile < end; ++seat) enter(group, seat);
    for (; tile < end; ++tile) {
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
  std::vector<float> shares_;   // by group: how much a vote counts there
  Member team_[kTeam];
};

void Ranker::top(const Query& query, Matrix<Code> items, Matrix<float> scores,
                 const Workers& workers) const {
  std::vector<Search> searches(workers.threads(), Search(*this, query));
  // Kept from call to call: fresh memory for them would cost more than one user's whole search.
  thread_local Votes spare;
  std::swap(spare, searches[0].first_votes());
  workers.parallel_for(query.users.size, kTeam, [&](Offset begin, Offset end, int worker) {
    searches[worker].run(begin, end - begin, items, scores);
  });
  std::swap(spare, searches[0].first_votes());
}

}  // namespace xdcf::exposure
