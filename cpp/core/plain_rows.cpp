#include "core/plain_rows.hpp"

#include <algorithm>
#include <cstring>

namespace xdcf {
namespace {

constexpr std::uint64_t kOnes = 0x0101010101010101u;
constexpr int kExactDigits = 15;
constexpr double kTens[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                            1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

// Its lowest set bit lies in the first byte of `word` that equals `byte`.
inline std::uint64_t matches(std::uint64_t word, char byte) {
  word ^= kOnes * static_cast<unsigned char>(byte);
  return (word - kOnes) & ~word & (kOnes << 7);
}

// The first `stop` or line feed. One of the latter ends the block.
inline const char* find_stop(const char* at, const char* end, char stop) {
  for (; end - at >= 8; at += 8) {
    std::uint64_t word;
    std::memcpy(&word, at, 8);
    if (const std::uint64_t found = matches(word, stop) | matches(word, '\n'))
      return at + __builtin_ctzll(found) / 8;
  }
  while (*at != stop && *at != '\n') ++at;
  return at;
}

// Both the digits and the power of ten are exact, so their quotient is correctly rounded.
inline bool read_decimal(const char* at, const char* end, double& number) {
  const bool negative = *at == '-';
  at += negative;
  const Offset size = end - at;
  if (size < 1 || size > kExactDigits || (size > 1 && at[0] == '0' && at[1] != '.')) return false;
  std::int64_t digits = 0;
  const char* point = nullptr;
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
  if (block.empty() || block.back() != '\n' || fields.empty() || separator == '\n') return false;
  const char *at = block.data(), *const end = at + block.size();
  const Field *const first = fields.data(), *const last = &fields.back();
  for (const Field& field : fields)
    if (field.starts != nullptr) field.starts[0] = 0;
  for (Offset row = 0; at < end; ++row) {
    Offset filled = 0;
    for (const Field* field = first; field <= last; ++field) {
      const bool in_quotes = quoted && *at == '"';
      const char* const value = at + in_quotes;
      const char* const stop = find_stop(value, end, in_quotes ? '"' : separator);
      if (in_quotes && *stop != '"') return false;
      at = stop + in_quotes;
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
