// Finding the pairs that are rated twice, and closing the gaps that their rows leave.
#pragma once

#include "core/base/parallel.hpp"

namespace xdcf {

// Marks every row whose (user, item) stands in another row too, and about one in fifty others.
void mark_possible_repeats(Span<const Code> user, Span<const Code> item, Span<bool> marks,
                           const Workers& workers);

// Moves the values that are kept to the front, in order, and returns their number.
template <class T>
Offset keep_rows(Span<T> values, Span<const bool> keep);

}  // namespace xdcf
