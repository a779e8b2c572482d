// Loops whose stores go to addresses that were just loaded.
#pragma once

#include <type_traits>

#include "core/base/span.hpp"

namespace xdcf {

// Calls body(first, size) over [0, count), with a size of 8 or 1 known at compile time. A body
// should load all that its batch needs before it stores anything: many processors, above all in
// virtual machines, hold a load back until the address of every earlier store is known.
template <class Body>
inline void in_batches(Offset count, Body body) {
  Offset first = 0;
  for (; first + 8 <= count; first += 8) body(first, std::integral_constant<int, 8>{});
  for (; first < count; ++first) body(first, std::integral_constant<int, 1>{});
}

}  // namespace xdcf
