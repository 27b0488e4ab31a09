// Our half of the protocol in docs/reference/protocol.md: a program that answers a line of JSON
// with a line of JSON.
#pragma once

#include "harness/engines/engine.h"
#include "harness/engines/model.h"
#include "harness/setup/redaction.h"
#include "harness/support/json.h"
#include "harness/support/process.h"

namespace lockstep {

/// Where `lockstep adapter` puts a build of that name, which may be empty.
std::filesystem::path llama_adapter_path(const std::string& build);

/// Throws Unavailable for an adapter that is not built, and an InputError for a missing file.
std::filesystem::path find_program(const Setup& setup);

/// Of the word that an answer may have as `precision`.
KnownPrecisions read_precision(const std::optional<JsonValue>& word);

/// A program's answer to `describe`.
struct ProgramDescription {
  Description common;
  Facts axes;                                               ///< With their defaults.
  std::map<std::string, std::vector<std::string>> choices;  ///< Of the axes that list them.
  bool needs_gguf = false;

  bool obeys(const std::string& axis) const;
  /// Without the axes that the program lacks, and those at their defaults. Throws an InputError for
  /// an engine.NAME or a value that it does not list.
  Setup in_effect(const Setup& setup) const;
};

/// Every call may throw an EngineFailure; or Unavailable or an InputError, if the program says so.
class EngineProcess {
 public:
  /// Starts the program that `setup` names, in the environment that it asks for.
  EngineProcess(const Setup& setup, int64_t timeout);

  const ProgramDescription& description() const { return description_; }
  bool can(Capability capability) const {
    return description_.common.capabilities.contains(capability);
  }
  bool running() const { return child_.running(); }

  /// A value for each axis that the program declares.
  Facts axis_values(const Setup& setup) const;

  void load(SharedModel& model, const std::filesystem::path& file, const Setup& setup);
  const std::filesystem::path& model_file() const { return model_file_; }
  int64_t vocabulary() const { return vocabulary_; }
  /// Of a row of logits, or of an embedding.
  int64_t width() const { return width_; }
  int64_t context() const { return context_; }
  /// What the program says of the loaded model.
  const KnownPrecisions& declared() const { return declared_; }
  EncodedText tokenize(const std::string& text, bool parse_special);

  JsonValue ask(const char* kind, Json request);
  /// For a file that the program is to write.
  std::filesystem::path scratch(const std::string& name) const { return scratch_ / name; }
  /// It need not survive a crash.
  static void write_scratch(const std::filesystem::path& file, std::span<const std::byte> bytes);
  /// The same weight as last time has the same file, so that the program may keep it loaded.
  std::filesystem::path file_of_weight(const Operand& weight, ThreadPool& pool);

  /// Calls `read`. What is wrong with an answer is the engine's fault, and not the user's.
  template <typename Read>
  auto checked(const char* kind, const Read& read) const {
    try {
      return read();
    } catch (const InputError& error) {
      throw EngineFailure(fmt::format("protocol: the answer of {} to {}: {}", name_, kind,
                                      without_secrets(error.what())));
    }
  }

 private:
  std::string name_;
  ScratchFolder scratch_;
  ChildProcess child_;
  ProgramDescription description_;
  std::filesystem::path model_file_;
  int64_t vocabulary_ = 0;
  int64_t width_ = 0;
  int64_t context_ = 0;
  KnownPrecisions declared_;
  std::optional<Operand> last_weight_;
  int64_t weights_ = 0;  ///< That have had a file.
};

/// Only one program runs at a time, since each may fill a GPU.
class ProcessPool {
 public:
  explicit ProcessPool(int64_t timeout) : timeout_(timeout) {}

  /// Asks the program, unless it has been asked in this environment.
  const ProgramDescription& describe(const Setup& setup);

  /// With `model` loaded. Setups that differ only in their batch share the process. It is valid
  /// until the next call, and stop() must come before another model.
  EngineProcess& load(const Setup& setup, SharedModel& model);

  /// With whichever model it has, if any.
  EngineProcess& running(const Setup& setup);

  /// A program that holds no model is left for the next op.
  void stop() {
    if (std::exchange(loaded_, std::nullopt)) {
      process_.reset();
    }
  }

 private:
  void start(const Setup& setup);

  int64_t timeout_;
  std::map<std::string, ProgramDescription> descriptions_;  ///< By launch.
  std::unique_ptr<EngineProcess> process_;
  std::string launch_;           ///< The program and its environment.
  std::optional<Setup> loaded_;  ///< Without a batch.
};

}  // namespace lockstep
