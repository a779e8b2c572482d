// Finding the pairs of a user and an item that have several rows.
#pragma once

#include "core/base/parallel.hpp"

namespace xdcf {

// Marks every row whose (user, item) appears in another row too, and about one in fifty others.
void mark_possible_repeats(Span<const Code> user, Span<const Code> item, Span<bool> marks,
                           const Workers& workers);

}  // namespace xdcf
