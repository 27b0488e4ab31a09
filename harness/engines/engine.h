// An inference engine under one setup, as the rest of the harness sees it. Lockstep's own runs in
// this process (native/), and any other in a child process (process/). Code above this layer asks
// what an engine can do, and never which one it is.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "engine/inference/generate.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/footprint.h"
#include "engine/runtime/library_gemm.h"
#include "harness/engines/run.h"
#include "harness/setup/setup.h"

namespace lockstep {

class SharedModel;

enum class Capability : uint8_t {
  kCache,      ///< Sequences go on from one evaluation to the next, so scenarios run.
  kTokenizer,  ///< It has one of its own.
  kTimer,
  kNodes,     ///< Its traces can have the layers' outputs, and a digest of every node.
  kOperands,  ///< It can capture nodes.
  kOps,       ///< It runs an op instance.
  kGradients,
  kEmbeddings,
  kContextShift,  ///< While it generates.
  /// It runs Lockstep's graph, and takes `place` rules. So its nodes can be replayed one by one.
  kGraph,
  kReadableCache,
  /// Watching and capturing nodes change none of its bits. Its switches must not change them
  /// either.
  kTransparent,
  /// Its exact results are the same on every machine, and so have goldens and not baselines.
  kReferenceBits,
};

/// A choice that takes a fast path away.
struct Switch {
  std::string axis;
  std::string value;
  bool costs_memory = false;

  std::string to_string() const { return axis + "=" + value; }
};

struct Description {
  std::string name;  ///< For messages.
  std::set<Capability> capabilities;
  bool exact = false;  ///< Whether all that it could run guarantees its bits.
  Facts facts;
  std::vector<Switch> switches;         ///< Those that change least come first.
  std::vector<std::string> op_devices;  ///< An op case that names no `devices` runs on each.

  /// What bits that are not the reference's depend on: the key of their baselines, the facts behind
  /// that key, and settings that the engine's libraries report.
  std::string environment;
  Facts environment_facts;
  std::optional<Facts> state;
  /// By key, other hardware that it runs on. Exact results are evidence about it.
  std::map<std::string, Facts> devices;
};

/// "blas-openblas-0.3.21-zen-amd-epyc-family-25-model-1", which also names a file.
std::string environment_key(const std::string& name, const Facts& facts);

/// An engine crashed, hung or broke its protocol. That fails a result, and not the whole run.
struct EngineFailure : std::runtime_error {
  explicit EngineFailure(const std::string& message, bool hang = false)
      : std::runtime_error(message), hung(hang) {}

  bool hung;
  std::optional<Setup> setup;  ///< Of the run that met it.
};

/// An engine has no way to do this, on any machine or on this one. That skips a setup. Any other
/// Unavailable, such as a lack of memory, leaves a run incomplete.
struct Unsupported : Unavailable {
  using Unavailable::Unavailable;
};

struct SessionOptions {
  SessionLimits limits;
  Watch watch;
  // What it will be asked for.
  bool captures = false;
  bool reuses_prefixes = false;
  bool shifts = false;
  bool rolls_back = false;  ///< Or restores a sequence, or cuts a prefix.
};

/// A model with its cache, on which scripts are played. The calls on sequences are those of
/// lockstep::Session.
class EngineSession {
 public:
  virtual ~EngineSession() = default;

  /// The most tokens in an evaluation.
  virtual int64_t batch() const = 0;
  /// Empties the cache, for a pass that is no larger than the first.
  virtual void restart(const SessionLimits& limits) = 0;

  /// `trace` has the batch's rows, and gets its nodes; the last is the logits. The caller passes
  /// the same trace each time. If there is a `capture`, visit_nodes() follows.
  virtual void evaluate(std::span<const BatchToken> batch, const Capture* capture,
                        Trace& trace) = 0;
  /// Returns whether running the nodes one at a time changed the logits. A transparent engine also
  /// takes a capture that evaluate() was not told of.
  virtual bool visit_nodes(const Capture& capture, const Trace& trace) = 0;
  /// Adds the kernels that have run, and their guarantee.
  virtual void summarise(RunSummary& summary) const = 0;

  virtual int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt) = 0;
  virtual void truncate(int32_t sequence, int64_t length) = 0;
  virtual void save(int32_t sequence) = 0;
  /// What was saved last.
  virtual void restore(int32_t sequence) = 0;
  virtual void shift(int32_t sequence, int64_t keep, int64_t discard) = 0;
  virtual void clear(int32_t sequence) = 0;

  /// kTimer: the seconds that these tokens take, `batch` at a time, with nothing sent back.
  virtual double time(std::span<const BatchToken> tokens, int64_t batch) = 0;
  /// Its memory and transfers, if it tells them.
  virtual std::optional<Footprint> footprint() const { return std::nullopt; }

  // kReadableCache.
  virtual std::span<const Token> tokens(int32_t sequence) const;
  /// The rows of the last evaluation, for kTokens or kOutputs.
  virtual std::span<const Place> places(Symbol rows) const;
  /// F32 [length, kv_heads, head_dim]: the keys, and then the values.
  virtual Both<Tensor> cells(int32_t sequence, int layer);
  /// `index` is into the model's StateSpec::recurrent.
  virtual Tensor recurrent_state(int32_t sequence, size_t index);
};

struct OpOptions {
  uint64_t shuffle = 0;  ///< As in a RunRequest.
  /// Otherwise only the first batch finds its scratch poisoned, which is quicker.
  bool poison_every_batch = false;
  /// Hears of each batch by its first row, and gives the observer of its library calls.
  std::function<GemmObserver*(int64_t first)> observe;
};

/// Any call may throw an EngineFailure, and Unavailable for what the engine cannot do.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual const Description& description() const = 0;
  bool can(Capability capability) const { return description().capabilities.contains(capability); }

  /// Its setup with the values that it really uses, and without the axes that it ignores.
  virtual Setup setup_in_effect() const = 0;
  /// "isa=avx2" for each choice of its setup that it ignores.
  virtual std::vector<std::string> idle_choices() const = 0;
  virtual bool obeys(const std::string& axis) const = 0;
  /// Whether the axis takes every number between two that it takes.
  virtual bool is_numeric(const std::string& axis) const = 0;
  /// Those that it may choose from, if it tells them.
  virtual std::vector<const Kernel*> kernels() const { return {}; }
  /// For small work between its evaluations.
  virtual ThreadPool& pool() = 0;

  /// Plays a script, `batch` tokens at a time.
  virtual RunSummary run(SharedModel& model, const Script& script, int64_t batch,
                         const RunRequest& request);
  /// `model` outlives it. Only one engine of a case has sessions at a time.
  virtual std::unique_ptr<EngineSession> open_session(SharedModel& model,
                                                      const SessionOptions& options) = 0;
  /// As lockstep::generate() does. The draws are ours, so a seed means the same everywhere.
  virtual std::vector<Token> generate(SharedModel& model, std::span<const Token> prompt,
                                      const Generation& generation,
                                      const std::function<bool(Token)>& accept);

  /// kOps: runs it in the batches of this batch size, in poisoned and guarded memory.
  virtual OpResult run_op(const OpInstance& instance, int64_t batch, const OpOptions& options);

  /// kOps: if it runs a batch as a call to ggml, that call in C, as reproducer/ggml.c.in takes it.
  /// The inputs go to `file`, whose stem names the call.
  virtual std::optional<std::string> ggml_source(const OpInstance& /*batch*/,
                                                 const std::filesystem::path& /*file*/) {
    return std::nullopt;
  }

  /// kGraph: the backend that has a node.
  virtual const Backend& backend_for(const Node& node) const;
  /// The setup that runs a node alone as this one runs it in the model.
  virtual Setup setup_for(const Node& /*node*/) const { return setup_in_effect(); }

  /// Throws Unavailable unless it can.
  void require(Capability capability) const;
};

/// An engine, and the setup that is in effect on it for one input.
struct Side {
  Setup setup;
  std::shared_ptr<Engine> engine;

  int64_t batch() const { return setup.batch(); }
  bool can(Capability capability) const { return engine->can(capability); }

  Side with_batch(int64_t batch) const {
    return {Setup(setup).set("batch", std::to_string(batch)), engine};
  }
  OpResult run_op(const OpInstance& instance, const OpOptions& options = {}) const {
    return engine->run_op(instance, batch(), options);
  }
};

}  // namespace lockstep
