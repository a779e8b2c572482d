#include "core/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifndef _WIN32
#include <unistd.h>
#endif

namespace xdcf {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

// A forked child inherits OpenMP's record of a thread pool but not its threads, and would hang.
#ifdef _WIN32
bool is_forked_child() { return false; }
#else
const pid_t loading_process = getpid();
bool is_forked_child() { return getpid() != loading_process; }
#endif

}  // namespace

bool built_with_openmp() {
#ifdef _OPENMP
  return true;
#else
  return false;
#endif
}

Workers::Workers(int threads, std::function<void()> poll)
    : threads_(built_with_openmp() && !is_forked_child() ? std::max(threads, 1) : 1),
      poll_(std::move(poll)),
      last_poll_(std::chrono::steady_clock::now()) {}

void Workers::poll() const {
  const auto now = std::chrono::steady_clock::now();
  if (!poll_ || now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  poll_();
}

void Workers::parallel_for(Offset count, Offset grain,
                           const std::function<void(Offset, Offset, int)>& body) const {
  const Offset chunks = chunk_count(count, grain);
  std::atomic<Offset> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

  const auto work = [&](int worker) {
    try {
      for (Offset chunk = next++; chunk < chunks && !failed; chunk = next++) {
        if (worker == 0) poll();
        body(chunk * grain, std::min(count, (chunk + 1) * grain), worker);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };

#ifdef _OPENMP
  if (chunks > 1 && threads_ > 1) {
#pragma omp parallel num_threads(threads_)
    work(omp_get_thread_num());
  } else
#endif
    work(0);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace xdcf
