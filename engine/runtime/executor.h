// Runs a plan. All memory is reserved at construction, and an evaluation reserves none.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "engine/runtime/plan_memory.h"

namespace lockstep {

/// Reads each node's output under the production plan, by submitting work to the call's stream.
/// That work may be captured in a CUDA graph, and then launched without another call here. So it
/// must not wait, and its arguments must follow from the node and the counts alone.
class Tap {
 public:
  virtual ~Tap() = default;
  /// Not for the nodes that fusion elides.
  virtual void after(const Node& node, const KernelCall& call) = 0;
};

/// Sees every node run by itself, with nothing else running. The views are in device memory; that
/// of a split matmul's weight is one of its parts.
class Observer {
 public:
  virtual ~Observer() = default;
  /// The inputs are ready, and an in-place kernel has not overwritten them yet.
  virtual void before(const Node& node, const Kernel& kernel, const KernelCall& call) = 0;
  virtual void after(const Node& node, const Kernel& kernel, const KernelCall& call) = 0;
};

class Executor {
 public:
  /// `runtime` and `weights` outlive the executor.
  Executor(Plan plan, Runtime& runtime, Weights& weights);

  const Plan& plan() const { return plan_; }
  const Plan::Addresses& addresses() const { return memory_.addresses(); }

  /// For every run() from now on, or null for none.
  void set_tap(Tap* tap);

  /// The host memory of a graph input, to be filled before run().
  template <typename Element>
  Element* input(ValueId value) {
    return reinterpret_cast<Element*>(memory_.addresses()[plan_.inputs] +
                                      plan_.input_offsets.at(value));
  }

  /// One of the graph's outputs on the host, until the next run().
  const float* output(ValueId value) const {
    return reinterpret_cast<const float*>(memory_.addresses()[plan_.outputs.at(value)]);
  }

  /// Nodes with no rows are left out. All work is done when it returns or throws.
  void run(int64_t tokens, int64_t outputs);
  /// The same, for work that the tap must not see.
  void run_untapped(int64_t tokens, int64_t outputs);

  /// The last run() once more, a node at a time: unfused, on one stream a device, and untapped.
  void rerun(Observer& observer);

 private:
  static constexpr int64_t kMostCapturedTokens = 64;
  static constexpr size_t kCapturedShapes = (kMostCapturedTokens + 1) * (kMostCapturedTokens + 1);

  /// What is needed to submit one segment.
  struct Runner {
    std::vector<Stream*> streams;
    std::vector<std::unique_ptr<Event>> forks;  ///< For each stream.
    std::unique_ptr<Event> done;                ///< Null unless a segment waits for this one.
    std::vector<KernelCall> calls;              ///< Of each step, for `counts_`.
    bool capturable = false;
    std::map<size_t, std::unique_ptr<CapturedGraph>> graphs;  ///< By shape.
  };

  std::optional<size_t> shape_to_capture(int64_t tokens, int64_t outputs);
  void bind(int64_t tokens, int64_t outputs);
  void submit(int64_t tokens, int64_t outputs, Tap* tap);
  void submit_segment(size_t index, std::optional<size_t> captured_shape, Tap* tap);
  void submit_steps(const Segment& segment, Runner& runner, Tap* tap);
  void submit_step(const Step& step, const Dispatch& kernels, const KernelCall& call,
                   bool in_place);
  void submit_transfer(const Transfer& transfer, Stream& stream);
  void observe_step(const Step& step, Stream& stream, Observer& observer);

  Plan plan_;
  Runtime& runtime_;
  PlanMemory memory_;
  std::vector<Runner> runners_;
  std::vector<Stream*> streams_;  ///< All that the plan uses.
  Tap* tap_ = nullptr;
  Counts counts_;
  std::array<bool, kCapturedShapes> shapes_met_{};
};

}  // namespace lockstep
