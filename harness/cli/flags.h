// The flags that several commands share, and how their values are read.
#pragma once

#include <memory>

#include "engine/models/model.h"
#include "engine/runtime/runtime.h"
#include "harness/cli/command.h"
#include "harness/engines/engines.h"
#include "harness/run/cases/case.h"
#include "harness/run/results/folder.h"
#include "harness/run/results/result.h"
#include "harness/run/run.h"
#include "harness/setup/grid.h"
#include "harness/support/json.h"

namespace lockstep::cli {

Flag model_flag(bool required = true);
Flag type_flag();
/// --model, --type and --kv-type.
Flags model_flags(bool required = true);
/// --file, --prompt and --tokens.
Flags input_flags();
/// The input flags, --ctx-size and --chunks.
Flags chunk_flags();
/// The input flags, and a --ctx-size that cuts the input short.
Flags leading_input_flags();
/// With our long flags in place of short ones and of llama.cpp's. Says on stderr which have no
/// meaning.
std::vector<std::string> without_llama_flags(const std::vector<std::string>& words,
                                             const Flags& known);

/// Times each op case of the argument "cases" in one batch, under the setup of the flags.
Exit bench_ops(const Arguments& arguments);

Flag json_flag();
void print_json(const Json& object);

ModelName model_name(const Arguments& arguments);

/// The value of --output. Refuses the command's own model or text.
std::string output_file(const Arguments& arguments);

/// For the engines of these setups. It shows progress while its weights load.
std::unique_ptr<SharedModel> load_model(const Arguments& arguments,
                                        std::span<const Setup> setups = {});

/// The model of the flags on the engine of one setup. It warns of choices that have no effect.
struct ModelOnEngine {
  ModelOnEngine(const Arguments& arguments, const Setup& asked);

  Engines engines;
  std::shared_ptr<Engine> engine;
  Setup setup;  ///< In effect.
  std::unique_ptr<SharedModel> model;
  ModelInfo info;
};

/// Lockstep's own text if no input is named.
ChunkedInput chunked_input(const Arguments& arguments);

struct InputSequences {
  std::vector<std::vector<Token>> tokens;
  bool is_of_lines = false;  ///< Otherwise there is one sequence.
  bool is_pooled = false;

  /// One after another, with logits for every token unless they are pooled. So many of them share a
  /// cache as can.
  Script script() const;
};

/// Refuses a sequence that is empty or passes the context. `name` is that of its input.
void check_sequence(const ModelInfo& info, const std::string& name, std::span<const Token> tokens);

/// Text is tokenized with its special tokens; ids are used as given. An input must be named.
/// A sequence `to_evaluate` must have a token, and fit in the context.
InputSequences input_sequences(const Arguments& arguments, const ModelInfo& info,
                               bool to_evaluate = true);

struct LeadingTokens {
  Script script;
  std::optional<std::string> note;  ///< If the input was cut without being asked to be.
};

/// The first --ctx-size tokens of each sequence, or else at most `usual`. Sequences are taken until
/// there are `usual` tokens, and the longest always is. Lockstep's own text if no input is named.
LeadingTokens leading_tokens(const Arguments& arguments, const ModelInfo& info, int64_t usual);

const BackendRegistry& registry();

/// For a command that runs under one setup.
Flags setup_flags();
/// `setup` with the axes that the flags name. Flags that speak of GPUs imply backend=cuda.
Setup read_setup(const Arguments& arguments, Setup setup = {});
/// `base` with the axes of "backend=blas,batch=8".
Setup parse_setup(const std::string& text, const Setup& base);

/// On stderr.
void warn_of_idle_choices(const std::vector<std::string>& idle, const Setup& in_effect,
                          SharedModel& model);

/// For a command that runs under many: each flag takes a list, and --setup names single ones.
Flags grid_flags();
/// Of the flag of one axis.
std::vector<std::string> listed_values(const std::string& axis, const std::string& text);
/// `usual` with the flags' lists in place of its own; or, if any are named, those setups alone.
std::vector<Grid> read_grids(const Arguments& arguments, const std::vector<Grid>& usual);

/// The suites, --filter, --case, --require, --timeout, and the setup axes.
Flags case_flags(const std::string& usual_suite);
Flag every_core_flag();

Flag strict_flag();
Flag timeout_flag();
int64_t timeout_seconds(const Arguments& arguments);

/// Those of `usual_suite` if none is named; with `every_core`, under each core type of OpenBLAS
/// too.
std::vector<Case> selected_cases(const Arguments& arguments, const std::string& usual_suite,
                                 bool every_core);

/// With the registry, the required backends, and a `lockstep run` that replays a failure.
RunOptions case_options(const Arguments& arguments);

/// The words that name each setup for --setup.
std::vector<std::string> setup_words(const std::vector<std::string>& setups);

/// --golden, --seed, --shard and --resume, and the flags that choose cases.
Flags run_flags(const std::string& usual_suite);

/// Before anything can fail: if this shard dies early, `merge` must not take the one that an
/// earlier run left in its folder.
void outdate_shard(const Arguments& arguments);

/// `options` with the seed, the shard and the goldens.
RunOptions with_run_flags(const Arguments& arguments, RunOptions options);

/// The journal in --out; null without that flag.
std::unique_ptr<Journal> open_journal(const Arguments& arguments, const RunPlan& plan);

/// run_plan(), with a note if some cases were compared with no goldens.
Report run_with_notes(const RunPlan& plan, Journal* journal);

/// --out and --json.
Flags publish_flags();

/// Makes the folder of --out, so that a bad one is found before the work and not after it.
void prepare_output(const Arguments& arguments);

/// Prints the report, and writes its files if there is an --out. That ends the `journal`.
Exit publish(const Arguments& arguments, const Report& report, Journal* journal = nullptr);

/// Draws the pages of `folder` from the files there, and says where to start: there, or in `start`.
/// Returns `status`.
Exit publish_page(const Arguments& arguments, const std::filesystem::path& folder, Exit status,
                  const std::optional<std::filesystem::path>& start = {});

}  // namespace lockstep::cli
