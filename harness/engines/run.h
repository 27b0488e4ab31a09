// What a run is asked to show, and what it gives back: a step at a time, and a summary at its end.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "engine/runtime/downcast.h"
#include "harness/engines/script.h"
#include "harness/ops/instance.h"
#include "harness/trace/trace.h"
#include "reference/oracle/precision.h"

namespace lockstep {

class EngineSession;

/// Which nodes a trace has.
struct Watch {
  enum class Nodes : uint8_t {
    /// The logits; or an op's output, or a backward pass's gradients, as a row for each layer.
    kResults,
    kLayers,  ///< Also each layer's output, with its values.
    kAll,
  };

  Nodes nodes = Nodes::kResults;
  bool values = false;  ///< Whether the results and the layers' outputs keep their values.
  /// Under kAll, the other nodes that keep theirs.
  std::function<bool(const TracedNode&)> keep;
  bool unfused = false;  ///< Whether fusion must leave no node out of the trace.

  bool keeps(const TracedNode& node) const;
};

/// What an op gave.
struct OpResult {
  Tensor values;             ///< F32 [rows, width].
  std::vector<float> cache;  ///< All of it, if the op writes to one.
  KernelLog kernels;
  bool exact = true;
  std::optional<Downcast> downcast;  ///< Absent if the engine does not declare it.
  std::string stray_write;           ///< What a kernel wrote that it should not have.
  /// Of an op that ran alone and declares no downcast: the coarsest class that it may have. Some
  /// class must fit it.
  std::optional<oracle::Precision> limit;
  std::vector<int64_t> batch_sizes;  ///< With a limit: for each row, the rows of its batch.
  std::vector<float> state;          ///< That a recurrent op leaves, if the engine shows it.

  OpResult of_rows(std::span<const int64_t> rows) const;
};

/// A node of a running model, with its inputs and its output for some of its rows.
struct CapturedNode {
  /// The indices that a session makes of a script's tokens.
  enum class Input : uint8_t {
    kTokens,
    kPositions,
    kSequences,
    kTokenTypes,
    kLastPositions,
    // These have a value for each output.
    kOutputRows,
    kOutputPositions,
    kOutputSequences,
    kFirstRows
  };

  Location location;
  std::vector<TraceRow> rows;
  std::shared_ptr<const OpInstance> instance;  ///< Null if we cannot make one of it.
  std::string why_no_instance;
  OpResult result;
  /// The instance with all the rows of its batch, if the engine can give that. Its activations may
  /// be gone. It can be called only while the node is being visited.
  std::function<OpInstance()> whole_batch;
  std::map<Input, std::vector<int32_t>> graph_inputs;  ///< Those that it reads, whole.

  // From an engine that cannot run the node again, to compare it with another run's.
  std::vector<std::string> input_types;
  std::string output_type;
  std::string inputs_digest;
  /// The keys, and the values, that the token sees: [kv_heads, cells, head_dim], in any order.
  Both<std::optional<Tensor>> cells;

  /// Of an expert_matmul whose instance is the matmul of one expert.
  struct Mixture {
    int64_t experts = 0;
    int64_t chosen = 0;
    bool has_own_inputs = false;
  };
  std::optional<Mixture> mixture;
};

/// Asks for the nodes of one evaluation.
struct Capture {
  /// Tokens of the evaluation. An engine for which it is cheap adds others, anew for each node.
  std::vector<int64_t> rows;
  bool all_rows = false;
  std::string node;  ///< Empty for every node.
  std::function<void(CapturedNode)> visit;
};

/// What set a token apart from its plain run.
struct ScriptEvent {
  enum class Kind : uint8_t {
    kNone,
    kHit,
    kRollback,
    kRestore,
    kShift,
    kNeighbour,
    kPromptChunk,
    kRelease,
  };

  Kind kind = Kind::kNone;
  std::string words = "nothing set it apart from the plain run";

  std::string_view name() const;
};

/// One evaluation, or one other action.
struct RunStep {
  struct Slot {
    int32_t length = 0;
    bool released = false;
    std::optional<ScriptEvent> last_event;
  };

  int32_t index = 0;
  double progress = 1;       ///< The share of the script's tokens that are done after it.
  bool starts_pass = false;  ///< Whether the cache was empty before it.

  Trace trace;  ///< Empty unless it is an evaluation.
  /// After a capture: whether running the nodes one at a time changed the results.
  bool differs_node_by_node = false;

  // Of a forward pass.
  const Action* action = nullptr;
  std::vector<ScriptToken> tokens;  ///< Those of the trace.
  std::vector<Token> drawn;         ///< From the logits of the tokens that draw.
  int64_t reused = 0;               ///< After a kReuse, what the session said.
  std::vector<Slot> slots;
  EngineSession* session = nullptr;

  bool evaluates() const { return !trace.tokens.empty(); }
  /// The index of one of the trace's tokens, or -1.
  int64_t row_of(const TraceRow& token) const;
  /// The last event of a slot, or else the batch that it is in.
  ScriptEvent event_of(int32_t slot) const;
  ScriptEvent event_of(const TraceRow& token) const;
  /// The batch alone, whatever happened to the slot before.
  ScriptEvent batch_mates_of(int32_t slot) const;
};

struct RunRequest {
  Watch watch;
  /// A seed for the order in which an engine starts its tasks. Zero keeps the natural order.
  uint64_t shuffle = 0;
  /// Is asked before each evaluation, when the step's trace has its rows and no numbers yet.
  std::function<std::optional<Capture>(const RunStep&)> capture;
  /// Ends the run by returning false.
  std::function<bool(const RunStep&)> on_step;
};

/// The coarsest precision of each kind of op, where that is known.
struct KnownPrecisions {
  std::optional<oracle::Precision> matmul;
  std::optional<oracle::Precision> attention;
  std::optional<oracle::Precision> other;   ///< Norms, RoPE and activations.
  std::optional<oracle::Precision> logits;  ///< The format that their values fit.
  std::optional<oracle::Precision> limit;   ///< Nothing may be coarser, whatever its nodes show.
  int32_t cache_bits = 0;  ///< Of a quantised cache: the fewest that a key or a value has.

  /// Keeps the coarser of each.
  void merge(const KnownPrecisions& more) {
    *this = {std::max(matmul, more.matmul), std::max(attention, more.attention),
             std::max(other, more.other),   std::max(logits, more.logits),
             std::max(limit, more.limit),   oracle::fewer_bits(cache_bits, more.cache_bits)};
  }

  bool operator==(const KnownPrecisions& known) const = default;
};

struct RunSummary {
  /// A request of a scenario that has a counterpart in the plain script.
  struct Request {
    std::vector<Token> completion;  ///< The tokens that it drew.
    uint64_t logits_digest = 0;
  };

  std::vector<uint64_t> digests;  ///< Of the rows of the results, whatever was watched.
  double seconds = 0;             ///< In the engine.
  std::set<std::string> kernels;
  bool exact = true;  ///< Whether all that ran guarantees its bits.

  KnownPrecisions declared;

  // Of an op.
  std::string stray_write;
  Downcast downcast = Downcast::kNone;
  // Of a backward pass: at the start, and after each step of descent.
  std::vector<double> losses;

  // Of a forward pass.
  int64_t evaluations = 0;
  int64_t tokens = 0;
  int64_t events = 0;  ///< Hits, restores, shifts, and rollbacks that took tokens back.
  int64_t reused = 0;
  std::map<int32_t, Request> requests;
};

}  // namespace lockstep
