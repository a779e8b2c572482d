#include "core/plain_rows.hpp"

#include <algorithm>
#include <cstring>

namespace xdcf {
namespace {

constexpr std::uint64_t kOnes = 0x0101010101010101u;
constexpr int kExactDigits = 15;
constexpr double kTens[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                            1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

// Hands out the places of the separators, quotes and line feeds, which it finds 64 bytes at a time.
class Stops {
 public:
  Stops(std::string_view block, char separator, char quote)
      : window_(block.data()), end_(window_ + block.size()), separator_(separator), quote_(quote) {
    search();
  }

  // There must be one more. A line feed ends the block.
  const char* next() {
    while (found_ == 0) {
      window_ += 64;
      search();
    }
    const char* stop = window_ + __builtin_ctzll(found_);
    found_ &= found_ - 1;
    return stop;
  }

 private:
  void search() {
    using Bytes = char __attribute__((vector_size(16)));
    Bytes parts[4] = {};
    if (end_ - window_ >= 64) {
      std::memcpy(parts, window_, 64);
    } else {
      std::memcpy(parts, window_, end_ - window_);
    }
    for (int part = 0; part < 4; ++part) {
      const auto equal =
          (parts[part] == separator_) | (parts[part] == quote_) | (parts[part] == '\n');
      std::uint64_t words[2];
      std::memcpy(words, &equal, 16);
      // The product gathers one bit of each byte in the top byte.
      for (int half = 0; half < 2; ++half)
        found_ |= ((words[half] & kOnes) * 0x0102040810204080u >> 56) << (16 * part + 8 * half);
    }
  }

  const char *window_, *end_;
  char separator_, quote_;
  std::uint64_t found_ = 0;
};

// Eight digits at once, by adding neighbours in pairs. False if they are not all digits.
inline bool read_eight_digits(const char* at, std::int64_t& digits) {
  std::uint64_t word;
  std::memcpy(&word, at, 8);
  word ^= kOnes * '0';
  if (((word + kOnes * 6) | word) & kOnes * 0xf0) return false;
  word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ffu;
  word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffffu;
  digits = static_cast<std::uint32_t>(word * 10000 + (word >> 32));
  return true;
}

// Both the digits and the power of ten are exact, so their quotient is correctly rounded.
inline bool read_decimal(const char* at, const char* end, double& number) {
  const bool negative = *at == '-';
  at += negative;
  const Offset size = end - at;
  if (size < 1 || size > kExactDigits || (size > 1 && at[0] == '0' && at[1] != '.')) return false;
  std::int64_t digits = 0;
  const char* point = nullptr;
  if (size >= 8 && read_eight_digits(at, digits)) at += 8;
  for (; at < end; ++at) {
    const unsigned digit = static_cast<unsigned char>(*at - '0');
    if (digit < 10) {
      digits = 10 * digits + digit;
    } else if (*at == '.' && point == nullptr && size > 1) {
      point = at;
    } else {
      return false;
    }
  }
  number = static_cast<double>(negative ? -digits : digits);
  if (point != nullptr) number /= kTens[end - point - 1];
  return true;
}

}  // namespace

Offset count_lines(std::string_view block) {
  // In runs whose count fits one byte, so that the compiler compares whole vectors.
  Offset lines = 0;
  for (std::size_t start = 0; start < block.size(); start += 192) {
    std::uint8_t found = 0;
    for (const char byte : block.substr(start, 192)) found += byte == '\n';
    lines += found;
  }
  return lines;
}

bool split_plain_rows(std::string_view block, char separator, bool quoted,
                      const std::vector<Field>& fields) {
  if (block.empty() || block.back() != '\n' || fields.empty() || separator == '\n' ||
      separator == '"')
    return false;
  const char *at = block.data(), *const end = at + block.size();
  const Field *const first = fields.data(), *const last = &fields.back();
  for (const Field& field : fields)
    if (field.starts != nullptr) field.starts[0] = 0;
  const char quote = quoted ? '"' : '\n';
  Stops stops(block, separator, quote);
  for (Offset row = 0; at < end; ++row) {
    Offset filled = 0;
    for (const Field* field = first; field <= last; ++field) {
      const char *value = at, *stop = stops.next();
      if (*stop == quote && quoted) {
        if (stop != value++) return false;
        do stop = stops.next();
        while (*stop == separator);
        if (*stop != quote || stops.next() != stop + 1) return false;
        at = stop + 1;
      } else {
        at = stop;
      }
      if (*at++ != (field == last ? '\n' : separator)) return false;

      const Offset size = stop - value;
      filled += size > 0 && *value != ' ';
      if (field->starts != nullptr) {
        // A column's text never gets ahead of the block, so a short copy may run over its end.
        char* const to = field->text + field->starts[row];
        if (size <= 16 && end - value >= 16) {
          std::memcpy(to, value, 16);
        } else {
          std::memcpy(to, value, size);
        }
        field->starts[row + 1] = field->starts[row] + size;
      } else if (field->numbers != nullptr && !read_decimal(value, stop, field->numbers[row])) {
        return false;
      }
    }
    if (filled == 0) return false;
  }
  return true;
}

}  // namespace xdcf
