// Shrunk user and item offsets: the plain baseline, and the start of richer models.
#pragma once

#include "core/base/parallel.hpp"

namespace xdcf {

struct Shrinks {
  double user, item;
};

// Alternating least squares on value = user offset + item offset, from the offsets given. Each
// round sets every item's offset to the sum of its residuals over (its count + shrink), and then
// every user's. A negative shrink is estimated in each round, as the variance of the noise over
// that of the offsets. Returns the shrinks last used.
Shrinks fit_offsets(Sparse rated, Span<const float> values, Shrinks shrinks, int rounds,
                    Span<float> user_offsets, Span<float> item_offsets, const Workers& workers);

}  // namespace xdcf
