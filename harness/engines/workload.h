// What a side is asked to run: a script on a model, or one op instance.
#pragma once

#include "harness/engines/engine.h"

namespace lockstep {

struct Workload {
  std::string name;
  std::shared_ptr<const OpInstance> op;
  // Or else:
  SharedModel* model = nullptr;
  std::shared_ptr<const Script> script;

  bool is_scenario() const { return script && !script->scenario.empty(); }
  bool has_logits() const { return script && !script->backward; }

  int64_t tokens() const { return op ? op->rows() : script->tokens(); }
  /// No batch is larger.
  int64_t widest() const { return op ? op->rows() : script->widest(); }
  int64_t batch_multiple() const;
};

/// A text with the logits of all its tokens. Nothing if it asks for them already, or is no text.
std::optional<Workload> with_every_output(Workload workload);

/// An op runs as a model of one node, in one step, whose positions are its rows.
RunSummary run(const Workload& workload, const Side& side, const RunRequest& request);

struct RecordedRun {
  Trace trace;
  RunSummary summary;
};

/// The same, with the steps gathered in one trace. It has the values that the request keeps.
RecordedRun record(const Workload& workload, const Side& side, RunRequest request = {});

}  // namespace lockstep
