// A small pool for parallel loops. Callers cut work by shape alone, so which thread takes a task,
// and when, never changes a result.
#pragma once

#include <cstdint>
#include <memory>

namespace lockstep {

class ThreadPool {
 public:
  /// The calling thread is one of `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const;

  /// Calls `task(index, worker)` for each index below `count`, and returns when all are done. No
  /// two running tasks have the same `worker`, which is below threads(). It allocates nothing. If
  /// tasks throw, one of the exceptions is rethrown. Not for use from inside a task.
  template <typename Task>
  void for_each(int64_t count, const Task& task) {
    run(count, &task, [](const void* context, int64_t index, int worker) {
      (*static_cast<const Task*>(context))(index, worker);
    });
  }

  /// From now on tasks start in an order drawn from `seed`, to expose any that depend on it.
  /// Zero restores the natural order.
  void shuffle(uint64_t seed);

 private:
  using Thunk = void (*)(const void* context, int64_t index, int worker);
  void run(int64_t count, const void* context, Thunk thunk);

  class Workers;
  std::unique_ptr<Workers> workers_;
};

}  // namespace lockstep
