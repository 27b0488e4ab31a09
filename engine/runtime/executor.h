// Runs a plan. All memory is reserved at construction; run() allocates nothing.
#pragma once

#include <map>
#include <vector>

#include "engine/runtime/plan.h"
#include "engine/runtime/weights.h"

namespace lockstep {

/// Sees each node as it runs under the production plan. The call's views are in device memory.
class Observer {
 public:
  virtual ~Observer() = default;
  /// The inputs are ready, and an in-place kernel has not overwritten them yet.
  virtual void before(const Node& /*node*/, const Kernel& /*kernel*/, const KernelCall& /*call*/) {}
  /// The kernel has been given to the call's stream.
  virtual void after(const Node& node, const Kernel& kernel, const KernelCall& call) = 0;
};

class Executor {
 public:
  /// `runtime` and `weights` outlive the executor.
  Executor(Plan plan, Runtime& runtime, Weights& weights);

  const Plan& plan() const { return plan_; }

  /// The host memory of a graph input, to be filled before run().
  template <typename Element>
  Element* input(ValueId value) {
    return reinterpret_cast<Element*>(addresses_[plan_.inputs.at(value)]);
  }

  /// The graph's output on the host, until the next run().
  const float* output() const { return reinterpret_cast<const float*>(addresses_[plan_.output]); }

  /// Nodes with no rows are left out. All work is done when it returns.
  void run(int64_t tokens, int64_t outputs, Observer* observer = nullptr);

 private:
  void bind(int64_t tokens, int64_t outputs);
  void copy(const Transfer& transfer);
  void poison(const Step& step, const KernelCall& call);

  Plan plan_;
  Runtime& runtime_;
  std::map<Device*, Buffer> arenas_;
  std::vector<std::byte*> addresses_;  ///< Of each slot.
  Counts counts_;
  std::vector<KernelCall> calls_;  ///< Of each step, for `counts_`.
};

}  // namespace lockstep
