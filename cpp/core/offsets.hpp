// Shrunk user and item offsets: the plain baseline, and the start of richer models.
#pragma once

#include "core/parallel.hpp"

namespace xdcf {

// One round of alternating least squares on value = user offset + item offset. Each item's offset
// becomes the sum of its residuals over (its count + item_shrink); then each user's likewise.
void update_offsets(Sparse rated, Span<const float> values, float user_shrink, float item_shrink,
                    Span<float> user_offsets, Span<float> item_offsets, const Workers& workers);

}  // namespace xdcf
