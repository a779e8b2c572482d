// Putting ratings in the order of their users and items.
#pragma once

#include <utility>

#include "core/base/parallel.hpp"

namespace xdcf {

// Writes the stable order of the rows by (major, minor), and where each major code starts in it.
// `starts` has one more entry than there are major codes.
void sort_pairs(Span<const Code> major, Span<const Code> minor, Span<Offset> starts,
                Span<std::uint32_t> order, const Workers& workers);

// Writes a sparse matrix by columns: where each starts, its rows in order, and any values.
void transpose(Sparse matrix, Span<const float> values, Span<Offset> starts, Span<Code> rows,
               Span<float> moved, const Workers& workers);

// These two check each code as they pass it, since a pass for that would double their time. They
// return false at one that is out of range.
bool count_codes(Span<const Code> codes, Span<Offset> counts);
bool renumber(Span<const Code> codes, Span<const Code> new_codes, Span<Code> out);

// The least and the greatest of one code or more.
std::pair<Code, Code> range_of(Span<const Code> codes);

// Arrow's layout for text: entry k is bytes[starts[k], starts[k + 1]).
struct Texts {
  Span<const Offset> starts;
  Span<const std::uint8_t> bytes;
};

// Each wanted text's place among the sorted ones, or -1. Only the entries that it visits are
// checked.
void find_texts(Texts sorted, Texts wanted, Span<Code> places);

}  // namespace xdcf
