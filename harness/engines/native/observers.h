// The two ways to look into a running graph. A tap takes digests and values under the production
// plan. An observer is shown the evaluation again, a node at a time, and takes the nodes' inputs.
#pragma once

#include "engine/models/model.h"
#include "engine/runtime/executor.h"
#include "harness/engines/run.h"

namespace lockstep {

/// What a Watch comes to on a graph.
class WatchedNodes {
 public:
  /// `graph` outlives it. If it `ends_in_logits`, the session has those on the host anyway.
  WatchedNodes(const Graph& graph, Watch watch, bool ends_in_logits);

  const Watch& watch() const { return watch_; }
  /// The nodes of the trace, without numbers, and the graph's node of each.
  const std::vector<TracedNode>& blanks() const { return blanks_; }
  const std::vector<const Node*>& nodes() const { return nodes_; }
  /// Whether a tap has to fetch a node's values.
  bool fetches(const Node& node) const { return fetched_.contains(&node); }
  /// The nodes that fusion must not elide.
  NodeFilter unelided() const;

 private:
  Watch watch_;
  std::vector<TracedNode> blanks_;
  std::vector<const Node*> nodes_;
  std::set<const Node*> fetched_;
};

/// Digests are computed on the device and fetched once an evaluation, so tracing adds no wait
/// between nodes. Each node has a fixed place for them, so that a CUDA graph can replay the work.
class TraceTap final : public Tap {
 public:
  /// `plan` and `nodes` outlive it.
  TraceTap(const Plan& plan, Runtime& runtime, const WatchedNodes& nodes);

  /// Whether the executor can do without it.
  bool is_idle() const { return digests_.empty() && values_.empty(); }
  void after(const Node& node, const KernelCall& call) override;

  /// After each evaluation: gives its nodes to a trace that has its rows.
  void collect(Trace& trace);
  /// Adds the kernels of the evaluations so far.
  void summarise(RunSummary& summary) const;

 private:
  /// The digests that one device writes in an evaluation.
  struct DigestBuffer {
    Stream* stream = nullptr;
    int64_t bytes = 0;
    Buffer on_device;
    Buffer on_host;
  };

  /// Where a node's values arrive on the host.
  struct ValueBuffer {
    std::byte* output;
    std::byte* cells;  ///< Of a node that writes to the cache.
  };

  void reserve_digests(Runtime& runtime);
  void reserve_values();
  std::vector<float> values_of(const Node& node, const Counts& counts) const;

  const Plan& plan_;
  ThreadPool& pool_;
  const WatchedNodes& nodes_;
  std::map<const Node*, const Step*> steps_;
  std::set<std::pair<int64_t, int64_t>> shapes_;  ///< The tokens and outputs of each evaluation.

  std::map<Device*, DigestBuffer> digest_buffers_;
  std::map<const Node*, std::pair<const DigestBuffer*, int64_t>> digests_;  ///< With the offset.
  std::vector<Buffer> value_buffers_;
  std::map<const Node*, ValueBuffer> values_;
};

class CapturingObserver final : public Observer {
 public:
  /// All outlive it. `trace` has the evaluation's rows. `inputs` are those that a session fills.
  CapturingObserver(Model& model, const Graph& graph, const std::optional<ModelInputs>& inputs,
                    const Capture& capture, const Trace& trace);

  void before(const Node& node, const Kernel& kernel, const KernelCall& call) override;
  void after(const Node& node, const Kernel& kernel, const KernelCall& call) override;

 private:
  bool wants(const Node& node) const;
  std::vector<int64_t> choose_rows(const Node& node, const std::vector<TraceRow>& all) const;
  /// An empty list of rows stands for all.
  OpInstance instance_of(const Node& node, const KernelCall& call,
                         std::span<const int64_t> rows) const;

  Model& model_;
  const Graph& graph_;
  std::map<ValueId, CapturedNode::Input> inputs_;
  const Capture& capture_;
  const Trace& trace_;

  // Of the node that is running.
  std::vector<int64_t> rows_;
  CapturedNode node_;
};

}  // namespace lockstep
