// Putting ratings in the order of their users and items.
#pragma once

#include "core/parallel.hpp"

namespace xdcf {

// Writes the stable order of the rows by (major, minor), and where each major code starts in it.
// `starts` has one more entry than there are major codes.
void sort_pairs(Span<const Code> major, Span<const Code> minor, Span<Offset> starts,
                Span<std::uint32_t> order, const Workers& workers);

}  // namespace xdcf
