// Filling lists from their leading candidates, within caps, around pins, and with some diversity.
#pragma once

#include "core/ranking/links.hpp"

namespace xdcf::ranking {

// A list may hold at most `limit` items of one group.
struct Cap {
  Span<const Code> groups;  // by item; -1 is in no group
  Offset limit;
};

// Two items are as alike as the mean of their cosines in these two tables. Either may have no
// columns.
struct Likeness {
  Span<const Code> rows;  // by item, its row of both
  Matrix<const float> vectors;
  Weighted terms;
  Offset term_count;
};

struct ListRules {
  std::vector<Cap> caps;
  Span<const Code> pins, pin_places;
  const Likeness* likeness;  // null without diversity
  float diversity;           // from 0 to 1
  Offset length;             // places past this are for pins alone
};

// Some users' candidates, padded with the item -1. None beyond them has a higher priority than its
// row's bound, which is minus infinity if there are no more.
struct Candidates {
  Matrix<const Code> items;
  Matrix<const float> priorities;
  Span<const float> bounds;
};

// Fills the empty places of `listed` in order, until a candidate beyond the bound might be better.
// `picks` gets the candidate's column for each new entry, and `blockers` the cap that rules each
// candidate out. Both have -1 for none. No pick depends on how many places follow it.
void extend_lists(const ListRules& rules, Matrix<const Code> listed, const Candidates& candidates,
                  Matrix<Code> picks, Matrix<Code> blockers, const Workers& workers);

}  // namespace xdcf::ranking
