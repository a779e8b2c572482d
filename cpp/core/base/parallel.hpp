// The one place that owns threads and interruption.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "core/base/span.hpp"

namespace xdcf {

// The threads that one call may use.
class Workers {
 public:
  // `poll` runs on the calling thread a few times a second, and stops the work by throwing.
  explicit Workers(int threads, std::function<void()> poll = {});

  int threads() const { return threads_; }

  // Calls body(begin, end, worker) on consecutive chunks of `grain` indices that cover [0, count).
  // The chunks do not depend on the thread count, so sums kept by chunk (begin / grain) and added
  // in order give one result. `worker` is below threads() and picks a scratch buffer. The first
  // exception is rethrown. Keep a chunk under 100 ms: interruption waits for it.
  void parallel_for(Offset count, Offset grain,
                    const std::function<void(Offset, Offset, int)>& body) const;

  // For long serial loops on the calling thread.
  void poll() const;

 private:
  int threads_;
  std::function<void()> poll_;
  mutable std::chrono::steady_clock::time_point last_poll_;
};

inline Offset chunk_count(Offset count, Offset grain) { return (count + grain - 1) / grain; }

// Adds up the sums that each chunk kept.
template <class Sum>
void add_in_order(const std::vector<std::vector<Sum>>& chunks, Matrix<double> out) {
  std::fill_n(out.data, out.rows * out.cols, 0.0);
  for (const std::vector<Sum>& chunk : chunks) {
    for (std::size_t at = 0; at < chunk.size(); ++at) out.data[at] += chunk[at];
  }
}

// A forked child inherits OpenMP's record of a thread pool but not its threads, so a library that
// uses OpenMP, such as torch, would hang there.
bool is_forked_child();

}  // namespace xdcf
