// An op case as a model of one node, whose positions are its rows.
#include "harness/explain/subject.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

class OpSubject final : public Subject {
 public:
  OpSubject(std::string name, Site site)
      : name_(std::move(name)), site_(std::move(site)), nodes_{site_.problem.node()} {}

  std::string name() const override { return name_; }
  int64_t tokens() const override { return site_.rows(); }
  int64_t grain() const override { return is_whole(site_.problem) ? tokens() : 1; }
  const std::vector<Node>& nodes() const override { return nodes_; }
  std::vector<size_t> reads(size_t /*node*/) const override { return {}; }
  Site site(size_t /*node*/, const NodeValues& /*values*/) override { return site_; }
  bool is_model() const override { return false; }

  TracedRun run(const Side& side, const TraceRequest& request) override {
    const Stopwatch stopwatch;
    Replay alone = replay(site_, side);
    TracedRun run{.seconds = stopwatch.seconds(), .exact = alone.exact};
    for (int32_t row = 0; row < tokens(); ++row) {
      run.trace.tokens.push_back({.position = row});
    }
    const Node& node = nodes_.front();
    TracedNode& traced = run.trace.nodes.emplace_back(
        TracedNode{.name = node.name(),
                   .op = std::string(name_of(node.op)),
                   .layer = node.layer,
                   .row_shape = {site_.width()},
                   .kernels = alone.node.kernels,
                   .digests = digests_of(alone.values.view(), side.runtime->pool())});
    if (request.keep && request.keep(node)) {
      traced.values = std::move(alone.values);
    }
    return run;
  }

 private:
  std::string name_;
  Site site_;
  std::vector<Node> nodes_;
};

}  // namespace

std::unique_ptr<Subject> op_subject(std::string name, Site site) {
  return std::make_unique<OpSubject>(std::move(name), std::move(site));
}

}  // namespace lockstep
