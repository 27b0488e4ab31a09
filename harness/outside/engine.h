// An outside engine that is running: our half of the protocol in docs/reference/protocol.md.
#pragma once

#include "engine/inference/session.h"
#include "harness/outside/description.h"
#include "harness/outside/evaluation.h"
#include "harness/run/cases/lexicon.h"
#include "harness/support/files.h"
#include "harness/support/json.h"
#include "harness/support/process.h"

namespace lockstep {

/// Where `lockstep adapter` puts a build of that name, which may be empty.
std::filesystem::path llama_adapter_path(const std::string& build);

/// Throws Unavailable for an adapter that is not built, and an InputError for a missing file.
std::filesystem::path find_program(const Setup& setup);

/// Every call may throw a ProcessError; or Unavailable or an InputError, if the engine says so.
class Engine {
 public:
  /// Starts the program that `setup` names, in the environment that it asks for.
  Engine(const Setup& setup, int64_t timeout);

  const std::string& name() const { return name_; }
  const Description& description() const { return description_; }
  bool has(const std::string& ability) const { return description_.has.contains(ability); }
  bool running() const { return program_.running(); }

  void load(const std::filesystem::path& model, DType kv_type, const Setup& setup);
  int64_t vocabulary() const { return vocabulary_; }
  int64_t context() const { return context_; }

  EncodedText tokenize(const std::string& text, bool parse_special);

  /// Empties the cache. Unless the session is `watched`, only logits will be asked for.
  void start(const SessionLimits& limits, bool watched);

  /// The last of its nodes is the logits, if any token is among the `outputs`.
  Evaluation evaluate(std::span<const TraceRow> tokens, const std::vector<bool>& outputs,
                      const Watch& watch);

  /// The seconds that it takes for these tokens, `batch` at a time, by its own clock.
  double time(std::span<const TraceRow> tokens, const std::vector<bool>& outputs, int64_t batch);

  /// One of the requests that act on a sequence in the cache.
  void act(const char* kind, int32_t sequence, Json details);

 private:
  JsonValue ask(const char* kind, Json request);
  /// What is wrong with an answer is the engine's fault, and not the user's.
  template <typename Read>
  auto checked(const char* kind, const Read& read) const;
  void check_logits(Evaluation& evaluation, const std::vector<bool>& outputs) const;

  std::string name_;
  ScratchFolder scratch_;
  ChildProcess program_;
  Description description_;
  int64_t vocabulary_ = 0;
  int64_t context_ = 0;
};

}  // namespace lockstep
