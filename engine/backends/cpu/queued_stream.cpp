#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "engine/backends/cpu/streams.h"
#include "engine/base/float_mode.h"
#include "engine/runtime/kernel.h"

namespace lockstep::cpu {
namespace {

using Task = std::function<void()>;

/// Marks are numbered as they are given, and reached in that order.
class QueuedEvent final : public Event {
 public:
  uint64_t new_mark() { return ++given_; }
  uint64_t last_mark() const { return given_; }

  void reach(uint64_t mark) {
    const std::lock_guard lock(mutex_);
    reached_ = mark;
    moved_.notify_all();
  }

  void await(uint64_t mark) {
    std::unique_lock lock(mutex_);
    moved_.wait(lock, [&] { return reached_ >= mark; });
  }

  void finish() override { await(given_); }

 private:
  uint64_t given_ = 0;  ///< Only the thread that gives out work uses it.
  uint64_t reached_ = 0;
  std::mutex mutex_;
  std::condition_variable moved_;
};

/// Each entry gives one task to some stream.
class QueuedTape final : public CapturedGraph {
 public:
  void add(Task give) { entries_.push_back(std::move(give)); }

  void play() override {
    for (const Task& give : entries_) {
      give();
    }
  }

 private:
  std::vector<Task> entries_;
};

/// It takes what this thread gives to any stream.
thread_local QueuedTape* open_tape = nullptr;

class QueuedStream final : public Stream {
 public:
  explicit QueuedStream(int threads)
      : pool_(threads), worker_(make_host_stream(pool_)), thread_([this] { serve(); }) {}

  ~QueuedStream() override {
    enqueue(nullptr);
    thread_.join();
  }

  QueuedStream(const QueuedStream&) = delete;
  QueuedStream& operator=(const QueuedStream&) = delete;

  int threads() const override { return pool_.threads(); }

  void run(const Kernel& kernel, const KernelCall& call) override {
    KernelCall own = call;
    own.stream = worker_.get();
    give([&kernel, own] { kernel.run(own); });
  }

  void copy(const RowCopy& rows) override {
    give([this, rows] { worker_->copy(rows); });
  }

  void fill(std::byte* destination, std::byte value, int64_t bytes) override {
    give([=, this] { worker_->fill(destination, value, bytes); });
  }

  void upload(std::byte* destination, const std::byte* host, int64_t bytes) override {
    copy({destination, host, bytes});
    finish();
  }

  void digest_rows(const TensorView& values, uint64_t* digests) override {
    give([=, this] { worker_->digest_rows(values, digests); });
  }

  void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests) override {
    give([=, this] { worker_->digest_cells(cache, cells, digests); });
  }

  void finish() override {
    LOCKSTEP_ASSERT(open_tape == nullptr);
    record(idle_);
    idle_.finish();
    if (error_) {
      std::rethrow_exception(std::exchange(error_, nullptr));
    }
  }

  void record(Event& event) override {
    now_or_on_tape([this, queued = static_cast<QueuedEvent*>(&event)] {
      enqueue([queued, mark = queued->new_mark()] { queued->reach(mark); });
    });
  }

  void wait(Event& event) override {
    now_or_on_tape([this, queued = static_cast<QueuedEvent*>(&event)] {
      enqueue([queued, mark = queued->last_mark()] { queued->await(mark); });
    });
  }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& give_all) override {
    auto tape = std::make_unique<QueuedTape>();
    open_tape = tape.get();
    try {
      give_all();
    } catch (...) {
      open_tape = nullptr;
      throw;
    }
    open_tape = nullptr;
    return tape;
  }

 private:
  static void now_or_on_tape(Task action) {
    open_tape != nullptr ? open_tape->add(std::move(action)) : action();
  }

  void give(const Task& task) {
    now_or_on_tape([this, task] { enqueue(task); });
  }

  /// An empty task ends the thread.
  void enqueue(Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    filled_.notify_one();
  }

  Task next_task() {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [&] { return !tasks_.empty(); });
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  /// It goes on after a failure, since other streams may be waiting for its marks.
  void serve() {
    while (const Task task = next_task()) {
      try {
        set_float_mode();
        task();
      } catch (...) {
        error_ = error_ ? error_ : std::current_exception();
      }
    }
  }

  ThreadPool pool_;
  std::unique_ptr<Stream> worker_;  ///< Does each task, on `thread_`.
  QueuedEvent idle_;
  std::exception_ptr error_;
  std::deque<Task> tasks_;
  std::mutex mutex_;
  std::condition_variable filled_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Stream> make_queued_stream(int threads) {
  return std::make_unique<QueuedStream>(threads);
}

std::unique_ptr<Event> make_queued_event() {
  return std::make_unique<QueuedEvent>();
}

}  // namespace lockstep::cpu
