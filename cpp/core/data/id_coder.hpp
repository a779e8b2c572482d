// Numbers text IDs in the order they first appear, over any number of batches.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/parallel.hpp"

namespace xdcf {

class IdCoder {
 public:
  // ID r is text[starts[r]:starts[r + 1]].
  void encode(Span<const Offset> starts, Span<const char> text, Span<Code> codes,
              const Workers& workers);

  // The distinct IDs in the order of their codes, in the same layout.
  const std::vector<Offset>& starts() const { return starts_; }
  const std::string& text() const { return text_; }

 private:
  struct Key {
    std::uint64_t hash;
    std::uint64_t head[2];  // the first sixteen bytes
  };
  struct Slot {
    std::uint64_t words[2] = {};  // a short ID itself; of a long one, its place and size in text_
    std::uint32_t tag = 0;        // 24 bits of the hash, and the size up to 255
    Code code = -1;
  };

  static Key key_of(std::string_view id, const char* readable_end);
  // The keys of a batch of IDs, whose slots it calls into the cache.
  void fetch(const Offset* starts, Offset count, Span<const char> text, Key* keys) const;
  Slot& find(std::string_view id, Key key);
  void fill(Slot& slot, Code code, Key key) const;
  void grow();

  std::vector<Slot> slots_ = std::vector<Slot>(256);
  std::vector<Offset> starts_{0};
  std::string text_;
};

}  // namespace xdcf
