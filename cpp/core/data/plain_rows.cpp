#include "core/data/plain_rows.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/simd.hpp"

namespace xdcf {
namespace {

constexpr std::uint64_t kOnes = 0x0101010101010101u;
constexpr std::size_t kSlab = 1 << 13;  // bytes whose stops stay in the nearest cache
constexpr int kExactDigits = 15;
constexpr double kTens[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                            1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

// One bit for each of 64 bytes, set where it is one of these two or a line feed.
inline std::uint64_t stops_among(const char* at, char separator, char quote) {
  using Bytes = char __attribute__((vector_size(16)));
  std::uint64_t found = 0;
#pragma GCC unroll 4
  for (int part = 0; part < 4; ++part) {
    const Bytes bytes = load<Bytes>(at + 16 * part);
    const auto equal = (bytes == separator) | (bytes == quote) | (bytes == '\n');
#ifdef __SSE2__
    found |= std::uint64_t(_mm_movemask_epi8((__m128i)equal)) << (16 * part);
#else
    std::uint64_t words[2];
    store(words, equal);
    // The product gathers one bit of each byte in the top byte.
    for (int half = 0; half < 2; ++half)
      found |= ((words[half] & kOnes) * 0x0102040810204080u >> 56) << (16 * part + 8 * half);
#endif
  }
  return found;
}

// Writes the place after each such byte, and returns their number. It may write 8 entries more.
Offset find_stops(std::string_view text, char separator, char quote, std::uint32_t* after) {
  Offset count = 0;
  for (std::uint32_t window = 0; window < text.size(); window += 64) {
    char tail[64];
    const char* at = text.data() + window;
    if (text.size() - window < 64) {
      std::fill(std::copy(at, text.data() + text.size(), tail), tail + 64,
                separator == 'x' ? 0 : 'x');
      at = tail;
    }
    std::uint64_t found = stops_among(at, separator, quote);
    std::uint32_t* out = after + count;
    count += __builtin_popcountll(found);
    // Eight at a time, needed or not: a loop that ends where they do would be mispredicted.
    for (; found != 0; out += 8) {
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k, found &= found - 1)
        out[k] = window + 1 + __builtin_ctzll(found | 1ull << 63);
    }
  }
  return count;
}

// Leaves only the stops that end values. Gives -1 unless each pair of quotes encloses a whole value
// with no quote or line feed in it.
Offset drop_quoted(const char* text, char separator, std::uint32_t* after, Offset count) {
  Offset kept = 0;
  std::uint32_t start = 0;
  for (Offset at = 0; at < count; ++at) {
    if (text[after[at] - 1] == '"') {
      if (after[at] - 1 != start) return -1;
      do ++at;  // a line feed ends the text, so there is always another
      while (text[after[at] - 1] == separator);
      if (text[after[at] - 1] != '"' || after[at + 1] != after[at] + 1) return -1;
      if (text[after[++at] - 1] == '"') return -1;
    }
    start = after[kept++] = after[at];
  }
  return kept;
}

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

// Some whole lines, whose value number k runs from starts[k] to the byte before starts[k + 1].
struct Lines {
  const char* text;
  const std::uint32_t* starts;
  Offset rows, width;
  bool has_quotes;

  std::string_view value(Offset row, Offset column) const {
    const std::uint32_t* start = starts + row * width + column;
    const bool quoted = has_quotes && text[start[0]] == '"';
    return {text + start[0] + quoted, start[1] - start[0] - 1 - 2 * quoted};
  }

  // With as many rows as line feeds, it is enough that each row ends in one.
  bool are_whole_and_filled() const {
    for (Offset row = 0; row < rows; ++row) {
      if (text[starts[(row + 1) * width] - 1] != '\n') return false;
      Offset column = 0;
      while (column < width && (value(row, column).empty() || value(row, column)[0] == ' '))
        ++column;
      if (column == width) return false;
    }
    return true;
  }
};

// A column's text never gets ahead of the block, so a short copy may run over its end.
void copy_texts(Lines lines, Offset column, const char* block_end, char* text, Offset* starts) {
  Offset size = starts[0];
  for (Offset row = 0; row < lines.rows; ++row) {
    const std::string_view value = lines.value(row, column);
    if (value.size() <= 16 && block_end - value.data() >= 16) {
      std::memcpy(text + size, value.data(), 16);
    } else {
      std::memcpy(text + size, value.data(), value.size());
    }
    starts[row + 1] = size += value.size();
  }
}

bool read_numbers(Lines lines, Offset column, double* numbers) {
  for (Offset row = 0; row < lines.rows; ++row) {
    const std::string_view value = lines.value(row, column);
    if (!read_decimal(value.data(), value.data() + value.size(), numbers[row])) return false;
  }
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
  if (block.empty() || block.back() != '\n' || block.size() > INT32_MAX || fields.empty() ||
      separator == '\n' || separator == '"')
    return false;
  for (const Field& field : fields)
    if (field.starts != nullptr) field.starts[0] = 0;
  const Offset width = fields.size();
  const char* const end = block.data() + block.size();
  std::vector<std::uint32_t> starts;
  // First the stops and then column by column, so that each loop's branches can be foreseen.
  for (Offset first = 0; !block.empty();) {
    const std::string_view text =
        block.substr(0, block.find('\n', std::min(kSlab, block.size() - 1)) + 1);
    starts.resize(std::max(starts.size(), text.size() + 9));
    const bool has_quotes = quoted && text.find('"') != text.npos;
    Offset count = find_stops(text, separator, has_quotes ? '"' : '\n', &starts[1]);
    if (has_quotes) count = drop_quoted(text.data(), separator, &starts[1], count);
    const Lines lines{text.data(), starts.data(), count_lines(text), width, has_quotes};
    if (count != lines.rows * width || !lines.are_whole_and_filled()) return false;
    for (Offset column = 0; column < width; ++column) {
      const Field& field = fields[column];
      if (field.starts != nullptr) copy_texts(lines, column, end, field.text, field.starts + first);
      if (field.numbers != nullptr && !read_numbers(lines, column, field.numbers + first))
        return false;
    }
    first += lines.rows;
    block.remove_prefix(text.size());
  }
  return true;
}

}  // namespace xdcf
