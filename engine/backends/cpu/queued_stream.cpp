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

/// Each record() of an event takes the next ticket. The stream reaches the tickets in order.
class QueuedEvent final : public Event {
 public:
  uint64_t new_ticket() { return ++submitted_; }
  uint64_t last_ticket() const { return submitted_; }

  void reach(uint64_t ticket) {
    const std::lock_guard lock(mutex_);
    reached_ = ticket;
    moved_.notify_all();
  }

  void await(uint64_t ticket) {
    std::unique_lock lock(mutex_);
    moved_.wait(lock, [&] { return reached_ >= ticket; });
  }

  void finish() override { await(submitted_); }

 private:
  uint64_t submitted_ = 0;  ///< Only the thread that submits work uses it.
  uint64_t reached_ = 0;
  std::mutex mutex_;
  std::condition_variable moved_;
};

/// Each entry submits one task to some stream.
class QueuedGraph final : public CapturedGraph {
 public:
  void add(Task submit) { entries_.push_back(std::move(submit)); }

  void launch() override {
    for (const Task& submit : entries_) {
      submit();
    }
  }

 private:
  std::vector<Task> entries_;
};

/// While set, it captures what this thread submits to any stream.
thread_local QueuedGraph* capturing = nullptr;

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
    submit([&kernel, own] { kernel.run(own); });
  }

  void copy(const RowCopy& rows) override {
    submit([this, rows] { worker_->copy(rows); });
  }

  void fill(std::byte* destination, std::byte value, int64_t bytes) override {
    submit([=, this] { worker_->fill(destination, value, bytes); });
  }

  void upload(std::byte* destination, const std::byte* host, int64_t bytes) override {
    copy({destination, host, bytes});
    finish();
  }

  void digest_rows(const TensorView& values, uint64_t* digests) override {
    submit([=, this] { worker_->digest_rows(values, digests); });
  }

  void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests) override {
    submit([=, this] { worker_->digest_cells(cache, cells, digests); });
  }

  void finish() override {
    LOCKSTEP_ASSERT(capturing == nullptr);
    record(idle_);
    idle_.finish();
    if (error_) {
      std::rethrow_exception(std::exchange(error_, nullptr));
    }
  }

  void record(Event& event) override {
    run_or_capture([this, queued = static_cast<QueuedEvent*>(&event)] {
      enqueue([queued, ticket = queued->new_ticket()] { queued->reach(ticket); });
    });
  }

  void wait(Event& event) override {
    run_or_capture([this, queued = static_cast<QueuedEvent*>(&event)] {
      enqueue([queued, ticket = queued->last_ticket()] { queued->await(ticket); });
    });
  }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& submit_all) override {
    auto graph = std::make_unique<QueuedGraph>();
    capturing = graph.get();
    try {
      submit_all();
    } catch (...) {
      capturing = nullptr;
      throw;
    }
    capturing = nullptr;
    return graph;
  }

 private:
  static void run_or_capture(Task action) {
    capturing != nullptr ? capturing->add(std::move(action)) : action();
  }

  void submit(const Task& task) {
    run_or_capture([this, task] { enqueue(task); });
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

  /// It goes on after a failure, since other streams may be waiting for its events.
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
