#include "core/base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <exception>
#include <fstream>
#include <string>
#include <system_error>
#include <thread>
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

#ifndef _WIN32
// Linux flags a process that was forked and has run no new program since.
bool forked_before_loading() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  unsigned flags = 0;
  std::sscanf(status.c_str() + (status.rfind(')') + 1), " %*c %*d %*d %*d %*d %*d %u", &flags);
  return flags & kForkedWithoutExec;
}

const pid_t fresh_process = forked_before_loading() ? 0 : getpid();
#endif

// Runs work(worker) on each of `count` threads, of which the caller's is the first.
void on_threads(int count, const std::function<void(int)>& work) {
#ifdef _OPENMP
  if (!is_forked_child()) {
#pragma omp parallel num_threads(count)
    work(omp_get_thread_num());
    return;
  }
#endif
  std::vector<std::thread> others;
  others.reserve(count);
  try {
    for (int worker = 1; worker < count; ++worker) others.emplace_back(work, worker);
  } catch (const std::system_error&) {  // the threads that did start share all the chunks
  }
  work(0);
  for (std::thread& other : others) other.join();
}

}  // namespace

bool is_forked_child() {
#ifdef _WIN32
  return false;
#else
  return getpid() != fresh_process;
#endif
}

bool built_with_openmp() {
#ifdef _OPENMP
  return true;
#else
  return false;
#endif
}

Workers::Workers(int threads, std::function<void()> poll)
    : threads_(std::max(threads, 1)),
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

  if (chunks > 1 && threads_ > 1) {
    on_threads(threads_, work);
  } else {
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace xdcf
