#include "harness/engines/native/engine.h"

#include <algorithm>
#include <numeric>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/runtime/runtime.h"
#include "engine/training/descent.h"
#include "engine/training/gradient_pass.h"
#include "harness/engines/native/observers.h"
#include "harness/engines/native/op_runner.h"
#include "harness/engines/script_graph.h"
#include "harness/setup/axes.h"
#include "harness/support/process.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

SessionLimits limits_of(const SessionOptions& options) {
  SessionLimits limits = options.limits;
  limits.reevaluates = options.captures;
  return limits;
}

class NativeSession final : public EngineSession {
 public:
  NativeSession(Model& model, Runtime& runtime, const SessionOptions& options)
      : model_(model),
        pool_(runtime.pool()),
        nodes_(model.graph(), options.watch, true),
        session_(model, runtime, limits_of(options), nodes_.unelided()),
        tap_(session_.plan(), runtime, nodes_) {
    session_.set_tap(tap_.is_idle() ? nullptr : &tap_);
  }

  int64_t batch() const override { return session_.limits().batch; }
  void restart(const SessionLimits& /*limits*/) override { session_.clear(); }

  void evaluate(std::span<const BatchToken> batch, const Capture* /*capture*/,
                Trace& trace) override {
    session_.evaluate(batch);
    tap_.collect(trace);
    TracedNode& node = trace.nodes.back();
    if (node.digests.empty()) {
      node.digests = row_digests(logits(), model_.output_width(), pool_);
    }
    if (nodes_.watch().keeps(node)) {
      node.values.assign(logits().begin(), logits().end());
    }
  }

  /// The checker needs each node's inputs, so the evaluation runs again, a node at a time.
  bool visit_nodes(const Capture& capture, const Trace& trace) override {
    CapturingObserver observer(model_, model_.graph(), model_.inputs(), capture, trace);
    session_.reevaluate(observer);
    return row_digests(logits(), model_.output_width(), pool_) != trace.nodes.back().digests;
  }

  void summarise(RunSummary& summary) const override { tap_.summarise(summary); }

  int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt) override {
    return session_.reuse_prefix(sequence, prompt);
  }
  void truncate(int32_t sequence, int64_t length) override { session_.truncate(sequence, length); }
  void save(int32_t sequence) override { saved_ = session_.save(sequence); }
  void restore(int32_t sequence) override { session_.restore(sequence, saved_); }
  void shift(int32_t sequence, int64_t keep, int64_t discard) override {
    session_.shift(sequence, keep, discard);
  }
  void clear(int32_t sequence) override { session_.clear(sequence); }

  double time(std::span<const BatchToken> tokens, int64_t batch) override {
    Trace trace;
    const Stopwatch stopwatch;
    while (!tokens.empty()) {
      const auto part = tokens.first(min64(batch, std::ssize(tokens)));
      session_.evaluate(part);
      if (!tap_.is_idle()) {
        trace.tokens.resize(part.size());
        trace.outputs.resize(session_.places(kOutputs).size());
        tap_.collect(trace);
      }
      tokens = tokens.subspan(part.size());
    }
    return stopwatch.seconds();
  }

  std::optional<Footprint> footprint() const override { return session_.footprint(); }

  std::span<const Token> tokens(int32_t sequence) const override {
    return session_.tokens(sequence);
  }
  std::span<const Place> places(Symbol rows) const override { return session_.places(rows); }
  Both<Tensor> cells(int32_t sequence, int layer) override {
    return {session_.keys(sequence, layer), session_.values(sequence, layer)};
  }
  Tensor recurrent_state(int32_t sequence, size_t index) override {
    return session_.recurrent_state(sequence, index);
  }

 private:
  /// Of the last evaluation, row after row.
  std::span<const float> logits() const {
    const size_t outputs = session_.places(kOutputs).size();
    return outputs == 0 ? std::span<const float>{}
                        : std::span(session_.logits(0).data(), outputs * session_.logits(0).size());
  }

  Model& model_;
  ThreadPool& pool_;
  WatchedNodes nodes_;
  Session session_;
  TraceTap tap_;
  SavedSequence saved_;
};

/// A forward and a backward pass over padded sequences, and then any steps of descent.
class BackwardRun {
 public:
  BackwardRun(SharedModel& model, Runtime& runtime, const Script& script, const RunRequest& request)
      : model_(model.model()),
        runtime_(runtime),
        backward_(script.backward.value_or(Backward{})),
        request_(request),
        sequences_(script.sequences()),
        scale_(mean_scale(sequences_)),
        graph_(model.gradient_graph(longest_of(sequences_), backward_.gradients)),
        nodes_(graph_.graph(), request.watch, false),
        results_(graph_, backward_.gradients) {}

  RunSummary run(int64_t tokens_per_batch) && {
    const int64_t most = max64(tokens_per_batch / graph_.length(), 1);
    for (int64_t first = 0; first < std::ssize(sequences_); first += most) {
      if (!evaluate(first, min64(most, std::ssize(sequences_) - first))) {
        return std::move(summary_);
      }
    }
    tap_.reset();
    pass_.reset();
    const std::vector<float>& losses = results_.token_losses();
    summary_.losses = {scale_ * std::accumulate(losses.begin(), losses.end(), 0.0)};
    if (backward_.steps > 0) {
      descend();
    }
    step_.trace = results_.trace(runtime_.pool());
    for (TracedNode& node : step_.trace.nodes) {
      summary_.digests.push_back(node.digests.front());
      node.values.resize(request_.watch.values ? node.values.size() : 0);
    }
    summary_.digests.push_back(row_digests(losses, std::ssize(losses), runtime_.pool()).front());
    if (request_.on_step && request_.watch.nodes != Watch::Nodes::kAll) {
      step_.differs_node_by_node = false;
      request_.on_step(step_);
    }
    return std::move(summary_);
  }

 private:
  void name_rows(std::span<const Sequence> sequences, int64_t first) {
    const Tensor tokens = graph_.inputs_for(sequences, scale_).at(graph_.model_inputs().tokens);
    std::vector<TraceRow>& rows = step_.trace.tokens;
    rows.clear();
    for (const int32_t token : tokens.values<int32_t>()) {
      const int64_t row = std::ssize(rows);
      rows.push_back({.sequence = static_cast<int32_t>(first + row / graph_.length()),
                      .position = static_cast<int32_t>(row % graph_.length()),
                      .token = token,
                      .step = step_.index});
    }
  }

  std::vector<uint64_t> output_digests() const {
    std::vector<uint64_t> digests;
    for (const ValueId output : graph_.graph().outputs()) {
      const std::span<const float> values = pass_->values(output);
      digests.push_back(row_digests(values, std::ssize(values), runtime_.pool()).front());
    }
    return digests;
  }

  /// Returns whether to go on.
  bool evaluate(int64_t first, int64_t count) {
    if (!pass_ || pass_->plan().capacity.sequences != count) {
      tap_.reset();
      pass_.reset();
      pass_ = std::make_unique<GradientPass>(graph_, model_.weights(), runtime_, count,
                                             nodes_.unelided());
      tap_ = std::make_unique<TraceTap>(pass_->plan(), runtime_, nodes_);
      pass_->set_tap(tap_->is_idle() ? nullptr : tap_.get());
    }
    const auto sequences = std::span(sequences_).subspan(first, count);
    name_rows(sequences, first);
    const std::optional<Capture> capture =
        request_.capture ? request_.capture(step_) : std::nullopt;
    const Stopwatch stopwatch;
    pass_->run(sequences, scale_);
    summary_.seconds += stopwatch.seconds();
    tap_->collect(step_.trace);
    tap_->summarise(summary_);
    results_.add(sequences, [&](ValueId output) { return pass_->values(output); });
    step_.differs_node_by_node = false;
    if (capture) {
      const std::vector<uint64_t> before = output_digests();
      CapturingObserver observer(model_, graph_.graph(), {}, *capture, step_.trace);
      pass_->rerun(observer);
      step_.differs_node_by_node = output_digests() != before;
    }
    heartbeat();
    const bool goes_on = !request_.on_step || request_.on_step(step_);
    ++step_.index;
    return goes_on;
  }

  void descend() {
    const Stopwatch stopwatch;
    Descent descent(model_, graph_);
    summary_.losses.clear();
    for (int64_t step = 0; step < backward_.steps; ++step) {
      summary_.losses.push_back(
          descent.step(runtime_, sequences_, scale_, backward_.learning_rate));
      heartbeat();
    }
    summary_.losses.push_back(descent.loss(runtime_, sequences_, scale_));
    results_.set_weights([&](const std::string& name) { return descent.weight(name); });
    summary_.seconds += stopwatch.seconds();
  }

  Model& model_;
  Runtime& runtime_;
  Backward backward_;
  const RunRequest& request_;
  std::vector<Sequence> sequences_;
  float scale_;  ///< It makes the loss a mean over the whole script, whatever the batch.
  const GradientGraph& graph_;
  WatchedNodes nodes_;
  GradientResults results_;

  std::unique_ptr<GradientPass> pass_;
  std::unique_ptr<TraceTap> tap_;
  RunStep step_;
  RunSummary summary_;
};

/// A pool's tasks start in another order for the life of this object.
class Shuffled {
 public:
  Shuffled(ThreadPool& pool, uint64_t seed) : pool_(pool) { pool.shuffle(seed); }
  ~Shuffled() { pool_.shuffle(0); }

  Shuffled(const Shuffled&) = delete;
  Shuffled& operator=(const Shuffled&) = delete;

 private:
  ThreadPool& pool_;
};

Description describe(const Runtime& runtime) {
  using enum Capability;
  Description description{
      .name = "lockstep",
      .capabilities = {kCache, kTimer, kNodes, kOperands, kOps, kGradients, kContextShift, kGraph,
                       kReadableCache, kTransparent, kReferenceBits},
      .exact = true,
      .switches = {{"cuda-graphs", "off"},
                   {"streams", "off"},
                   {"fusion", "off"},
                   {"dequant-cache", "0"},
                   {"split-mode", "layer", true},
                   {"n-cpu-moe", "0", true},
                   {"gpu-layers", "all", true},
                   {"devices", "default", true},
                   {"reuse", "off", true}}};
  Facts state;
  std::vector<std::string> keys;
  for (const auto& [name, backend] : runtime.backends()) {
    description.facts.insert(backend.environment.begin(), backend.environment.end());
    const std::string key = environment_key(backend.name, backend.environment);
    if (backend.guarantee == Guarantee::kBounded) {
      description.exact = false;
      keys.push_back(key);
      description.environment_facts.insert(backend.environment.begin(), backend.environment.end());
      state.insert(backend.state.begin(), backend.state.end());
    } else if (!backend.environment.empty()) {
      description.devices[key] = backend.environment;
    }
  }
  description.environment = join(keys, "+");
  description.state = state;
  return description;
}

RuntimeOptions options_for(const Setup& setup, const EngineOptions& wanted) {
  RuntimeOptions options = setup.runtime_options();
  options.forced_kernel = wanted.forced_kernel;
  options.zero_memory = wanted.zero_memory;
  return options;
}

class NativeEngine final : public Engine {
 public:
  NativeEngine(const Setup& setup, const EngineOptions& options, std::function<void()> make_room)
      : setup_(setup),
        make_room_(std::move(make_room)),
        runtime_(*options.registry, options_for(setup, options)),
        description_(describe(runtime_)) {}

  const Description& description() const override { return description_; }
  Setup setup_in_effect() const override { return setup_.in_effect(runtime_); }
  std::vector<std::string> idle_choices() const override { return setup_.idle_choices(runtime_); }
  bool obeys(const std::string& axis) const override {
    return !find_axis(axis).reported || runtime_.settings().contains(axis);
  }
  bool is_numeric(const std::string& axis) const override { return find_axis(axis).numeric; }
  ThreadPool& pool() override { return runtime_.pool(); }

  std::vector<const Kernel*> kernels() const override {
    std::vector<const Kernel*> all;
    for (const auto& [name, backend] : runtime_.backends()) {
      for (const Kernel& kernel : backend.kernels) {
        all.push_back(&kernel);
      }
    }
    return all;
  }

  RunSummary run(SharedModel& model, const Script& script, int64_t batch,
                 const RunRequest& request) override {
    const Shuffled shuffled(pool(), request.shuffle);
    if (!script.backward) {
      return Engine::run(model, script, batch, request);
    }
    make_room_();
    return BackwardRun(model, runtime_, script, request)
        .run(std::max(batch, script.batch_multiple()));
  }

  std::unique_ptr<EngineSession> open_session(SharedModel& model,
                                              const SessionOptions& options) override {
    if (options.shifts) {
      check_shiftable(model.model());
    }
    make_room_();
    return std::make_unique<NativeSession>(model.model(), runtime_, options);
  }

  std::vector<Token> generate(SharedModel& model, std::span<const Token> prompt,
                              const Generation& generation,
                              const std::function<bool(Token)>& accept) override {
    return lockstep::generate(model.model(), runtime_, prompt, generation, accept);
  }

  OpResult run_op(const OpInstance& instance, int64_t batch, const OpOptions& options) override {
    std::optional<Shuffled> shuffled;  // A check may run an op within a run that is shuffled.
    if (options.shuffle != 0) {
      shuffled.emplace(pool(), options.shuffle);
    }
    return run_instance(instance, batch, options, runtime_);
  }

  const Backend& backend_for(const Node& node) const override { return runtime_.backend_for(node); }

  /// One node has no plan around it, but a matmul is still split by rows.
  Setup setup_for(const Node& node) const override {
    const Setup setup = setup_in_effect().without("place").without_plan();
    const bool split = setup.get("split-mode") == "row" &&
                       runtime_.device_slot_of(node).device == runtime_.offload().main_device();
    return (split ? Setup(setup) : setup.with_devices_of({}))
        .set("backend", backend_for(node).name);
  }

 private:
  Setup setup_;
  std::function<void()> make_room_;
  Runtime runtime_;
  Description description_;
};

}  // namespace

std::shared_ptr<Engine> make_native_engine(const Setup& setup, const EngineOptions& options,
                                           std::function<void()> make_room) {
  return std::make_shared<NativeEngine>(setup, options, std::move(make_room));
}

}  // namespace lockstep
