#include "core/base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <exception>
#include <fstream>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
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

// Waking a thread takes as long as a short loop, so one looks this long before it sleeps.
constexpr std::chrono::microseconds kHelperPatience{300}, kCallerPatience{100};

// Threads that help with a loop if they get a core while it lasts. The caller waits only for those
// that did, so on a busy machine it goes on alone, where a barrier would wait for the scheduler.
class Helpers {
 public:
  // Runs work(0) here, and work(worker) on at most `count - 1` other threads.
  void share(int count, const std::function<void(int)>& work) {
    Loop loop{work, count};
    std::unique_lock lock(mutex_);
    try {
      for (; started_ < count - 1; ++started_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {  // the threads that did start share all the chunks
    }
    open_.push_back(&loop);
    ++opened_;
    lock.unlock();
    for (int worker = 1; worker < count; ++worker) has_loop_.notify_one();
    work(0);

    lock.lock();
    close(&loop);
    lock.unlock();
    const auto until = std::chrono::steady_clock::now() + kCallerPatience;
    while (loop.running > 0 && std::chrono::steady_clock::now() < until) continue;
    if (loop.running == 0) return;
    lock.lock();
    has_left_.wait(lock, [&] { return loop.running == 0; });
  }

 private:
  struct Loop {
    const std::function<void(int)>& work;
    const int count;
    int joined = 1;
    std::atomic<int> running{0};  // helpers
  };

  void close(Loop* loop) {
    open_.erase(std::remove(open_.begin(), open_.end(), loop), open_.end());
  }

  void help() {
    for (;;) {
      std::unique_lock lock(mutex_);
      has_loop_.wait(lock, [&] { return !open_.empty(); });
      Loop& loop = *open_.front();
      const int worker = loop.joined++;
      if (loop.joined == loop.count) close(&loop);
      ++loop.running;
      lock.unlock();
      loop.work(worker);

      lock.lock();
      close(&loop);  // it has no chunks left
      --loop.running;
      const unsigned seen = opened_ - !open_.empty();
      lock.unlock();
      has_left_.notify_all();
      // Any other process gets the core now, and not in the middle of a chunk.
      const auto until = std::chrono::steady_clock::now() + kHelperPatience;
      while (opened_ == seen && std::chrono::steady_clock::now() < until) std::this_thread::yield();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_loop_, has_left_;
  std::vector<Loop*> open_;  // loops that have room for a helper
  std::atomic<unsigned> opened_{0};
  int started_ = 0;
};

// Never destroyed, since its threads last as long as the process. A forked child has none of them.
Helpers* helpers = [] {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { helpers = new Helpers; });
#endif
  return new Helpers;
}();

}  // namespace

bool is_forked_child() {
#ifdef _WIN32
  return false;
#else
  return getpid() != fresh_process;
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
    helpers->share(std::min<Offset>(threads_, chunks), work);
  } else {
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace xdcf
