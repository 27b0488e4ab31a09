#include "engine/base/thread_pool.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/float_mode.h"
#include "engine/base/machine.h"
#include "engine/base/portable.h"

namespace lockstep {
namespace {

/// Waits a moment, the `attempt`th time in a row: on the core at first, then giving it away.
void relax(int attempt) {
  if (attempt >= 128) {
    std::this_thread::yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

/// A loop is open while the caller still claims tasks. Workers join an open loop and leave it, and
/// the caller waits only for those that joined: one that wakes late delays nobody. A loop of a
/// small model lasts microseconds, so each joins by a flag of its own, and not one that all share.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads)
      : shares_(threads), patience_(threads <= available_cores() ? 2000 : 0) {
    try {
      for (int worker = 1; worker < threads; ++worker) {
        threads_.emplace_back([this, worker] { serve(worker); });
      }
    } catch (const std::system_error& error) {
      stop();
      throw Unavailable(fmt::format("cannot start {} threads: {}", threads, error.what()));
    }
  }

  ~Workers() { stop(); }

  int threads() const { return static_cast<int>(shares_.size()); }
  void shuffle(uint64_t seed) { seed_ = seed; }

  void run(int64_t count, const void* context, Thunk thunk) {
    prepare({context, thunk, count});
    const uint64_t round = state_.load() + kRound;
    state_.store(round | kOpen);
    if (sleepers_.load() > 0) {
      wake_all();
    }
    work(0);
    state_.store(round);
    for (const Share& share : shares_) {
      for (int attempt = 0; share.joined.load(); ++attempt) {
        relax(attempt);
      }
    }
    if (error_) {
      std::rethrow_exception(std::exchange(error_, nullptr));
    }
  }

 private:
  // The state holds the number of the loop, and below that whether it is open.
  static constexpr uint64_t kOpen = 1;
  static constexpr uint64_t kRound = 2;

  struct Loop {
    const void* context = nullptr;
    Thunk thunk = nullptr;
    int64_t count = 0;
    int64_t step = 1;  ///< Claim i is task i * step modulo count.
  };

  /// Each worker starts on its own run of tasks, which keeps its reads sequential.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
    /// A worker sets this and then sees the loop still open, or else touches nothing. The caller
    /// closes the loop and then sees it clear.
    std::atomic<bool> joined;
  };

  void prepare(const Loop& loop) {
    loop_ = loop;
    if (seed_ != 0) {
      loop_.step = static_cast<int64_t>(seed_ % static_cast<uint64_t>(loop.count)) + 1;
      while (std::gcd(loop_.step, loop.count) != 1) {
        ++loop_.step;
      }
    }
    for (int worker = 0; worker < threads(); ++worker) {
      shares_[worker].next.store(first_task(worker), std::memory_order_relaxed);
      shares_[worker].end = first_task(worker + 1);
    }
  }

  /// The caller's share is never empty.
  int64_t first_task(int worker) const { return ceil_div(loop_.count * worker, threads()); }

  void work(int worker) {
    set_float_mode();
    try {
      for (int offset = 0; offset < threads(); ++offset) {
        drain(shares_[(worker + offset) % threads()], worker);
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
  }

  void drain(Share& share, int worker) const {
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t claim = share.next.fetch_add(1, std::memory_order_relaxed);
      if (claim < share.end) {
        const int64_t index = loop_.step == 1 ? claim : (claim + 1) * loop_.step % loop_.count;
        loop_.thunk(loop_.context, index, worker);
      }
    }
  }

  void serve(int worker) {
    std::atomic<bool>& joined = shares_[worker].joined;
    for (uint64_t state = 0; !stopping_.load();) {
      await_round_after(state / kRound);
      state = state_.load();
      if ((state & kOpen) != 0) {
        joined.store(true);
        if (state_.load() == state && first_task(worker) < first_task(worker + 1)) {
          work(worker);
        }
        joined.store(false, std::memory_order_release);
      }
    }
  }

  void await_round_after(uint64_t round) {
    const auto changed = [&] { return state_.load() / kRound != round || stopping_.load(); };
    for (int attempt = 0; attempt < patience_; ++attempt) {
      if (changed()) {
        return;
      }
      relax(attempt);
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, changed);
    --sleepers_;
  }

  void wake_all() {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void stop() {
    stopping_.store(true);
    wake_all();
    for (std::thread& thread : threads_) {
      thread.join();
    }
  }

  alignas(64) std::atomic<uint64_t> state_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  Loop loop_;
  std::vector<Share> shares_;
  int patience_;  ///< Attempts before an idle worker sleeps; none when threads outnumber cores.
  uint64_t seed_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(int threads) {
  LOCKSTEP_ASSERT(threads >= 1 && threads < 65536);
  workers_ = std::make_unique<Workers>(threads);
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::threads() const {
  return workers_->threads();
}

void ThreadPool::shuffle(uint64_t seed) {
  workers_->shuffle(seed);
}

void ThreadPool::run(int64_t count, const void* context, Thunk thunk) {
  if (count == 1) {
    set_float_mode();
    thunk(context, 0, 0);
  } else if (count > 1) {
    workers_->run(count, context, thunk);
  }
}

}  // namespace lockstep
