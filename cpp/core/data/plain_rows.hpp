// Splits the plainest kind of delimited text, which is what large rating files are. Anything else
// is declined, and left to a full CSV parser.
#pragma once

#include <string_view>
#include <vector>

#include "core/base/span.hpp"

namespace xdcf {

// Where one column goes. With neither pointer set, it is skipped.
struct Field {
  double* numbers = nullptr;  // one for each row
  Offset* starts = nullptr;   // one for each row, and one more
  char* text = nullptr;       // room for the whole block
};

Offset count_lines(std::string_view block);

// Fills the fields if every line ends with a line feed, holds something, and has one value for
// each field, with no quote or line feed inside a value, and numbers that are short decimals.
bool split_plain_rows(std::string_view block, char separator, bool quoted,
                      const std::vector<Field>& fields);

}  // namespace xdcf
