// The order of one user's list: by the blend's outputs, with boosts and pins, a tier at a time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/ranking/workspace.hpp"

namespace xdcf::ranking {

void Workspace::order_list(Offset listable) {
  const Query& query = *query_;
  priorities_.assign(outputs.begin(), outputs.begin() + listable);
  for (Offset row = 0; row < listable && query.boosts.size > 0; ++row)
    priorities_[row] += std::log(boost_of(items_[candidates[row]]));
  for (const Code pin : query.pins) {
    const auto at = std::find(candidates.begin(), candidates.end(), slot_of_own(pin));
    if (at - candidates.begin() < listable) priorities_[at - candidates.begin()] = kPinned;
  }
  std::vector<Code>& items = candidate_items_;
  items.resize(listable);
  for (Offset row = 0; row < listable; ++row) items[row] = items_[candidates[row]];
  const auto precedes = [&](Code a, Code b) {
    return priorities_[a] > priorities_[b] ||
           (priorities_[a] == priorities_[b] && items[a] < items[b]);
  };
  // As select_best chose them: among equals, new items by their slots and seen ones by recency.
  const auto is_retrieved_first = [&](Code a, Code b) {
    const Code left = candidates[a], right = candidates[b];
    if (retrieval_scores[left] != retrieval_scores[right])
      return retrieval_scores[left] > retrieval_scores[right];
    return a < new_candidates ? left < right : entry_of_[left] < entry_of_[right];
  };

  std::vector<Code>& waiting = spare_slots_;
  waiting.resize(listable);
  std::iota(waiting.begin(), waiting.end(), 0);
  auto next_new = waiting.begin(), next_seen = waiting.begin() + new_candidates;
  const auto admit = [&](auto& next, Offset first, Offset end, Offset depth) {
    const auto stop = waiting.begin() + std::min(first + depth, end);
    if (stop < waiting.begin() + end)
      std::nth_element(next, stop, waiting.begin() + end, is_retrieved_first);
    listed.insert(listed.end(), next, stop);
    next = stop;
  };
  listed.clear();
  const Offset length = std::min(retrieval_->length, listable);
  for (Offset place = 0, end; place < length; place = end) {
    admit(next_new, 0, new_candidates, retrieval_->depth_at(place));
    admit(next_seen, new_candidates, listable, retrieval_->seen_depth_at(place));
    end = place < Retrieval::kLongestPage ? std::min(Retrieval::tier_end(place), length) : length;
    const auto first = listed.begin() + place, last = listed.begin() + end;
    const bool is_few = listed.end() - first <= 128;  // then choosing first would save nothing
    if (!is_few && end - place > 16) std::nth_element(first, last, listed.end(), precedes);
    if (!is_few && end - place <= 16) std::partial_sort(first, last, listed.end(), precedes);
    sort_by_score({&*first, (is_few ? listed.end() : last) - first}, priorities_.data(),
                  items.data());
  }
  listed.resize(length);

  // A later tier may find what an earlier one missed. It scores as the entry above it.
  for (Offset place = Retrieval::kFirstEntries; place < length && query.boosts.size == 0; ++place) {
    const Code row = listed[place], above = listed[place - 1];
    if (priorities_[above] < kPinned) outputs[row] = std::min(outputs[row], outputs[above]);
  }
}

}  // namespace xdcf::ranking
