// A case is an op or a model with its inputs, which is its spec, and the setups under which to run
// it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/formats/json.h"
#include "engine/text/tokenizer.h"
#include "harness/engines/script.h"
#include "harness/ops/record.h"
#include "harness/run/cases/scenario.h"
#include "harness/setup/grid.h"

namespace lockstep {

struct OpCase {
  const OpRecord* record = nullptr;
  Parameters parameters;
  Pattern pattern = Pattern::kNormal;
  Layout layout = Layout::kContiguous;
  int64_t tokens = 131;  ///< Past a tile of 128, and a multiple of none.
  /// A file that holds the instance, in place of the parameters and the pattern.
  std::optional<std::filesystem::path> stored;
  bool is_sampled =
      false;  ///< Whether a large output meets the oracle only in some rows and columns.

  bool operator==(const OpCase& other) const = default;
};

/// The case's name and `seed` draw the inputs, unless they are stored.
OpInstance make_instance(const std::string& name, const OpCase& spec, int64_t seed);

/// Seeded random tokens.
struct RandomSequences {
  std::vector<int64_t> lengths;
  bool interleaved = false;
  bool sparse_outputs = false;

  bool operator==(const RandomSequences& other) const = default;
};

/// A line of a JSON Lines file.
struct Prompt {
  int64_t line = 0;
  std::variant<std::string, std::vector<Token>> content;

  bool operator==(const Prompt& other) const = default;
};

/// By the file's ending.
bool is_json_lines(const std::filesystem::path& file);
/// A line is a string, a list of token ids, or an object that has one of these.
Prompt read_prompt(const JsonValue& line, int64_t number);
std::vector<Prompt> read_prompts(const std::filesystem::path& file);

/// Text or tokens, cut and scored as perplexity is; or prompts, each of which is a chunk.
struct ChunkedInput {
  std::string name;  ///< The file or flag, for messages.
  std::variant<std::string, std::vector<Token>, std::vector<Prompt>> content;
  int64_t chunk = 512;
  int64_t chunks = 0;         ///< Zero: all.
  bool raw = false;           ///< Whether a file's bytes were taken as they are.
  bool may_be_short = false;  ///< Then a short input is one chunk, and prompts are not cut.

  std::span<const Prompt> first_of(std::span<const Prompt> prompts) const {
    return chunks > 0 && chunks < std::ssize(prompts) ? prompts.first(chunks) : prompts;
  }
  bool operator==(const ChunkedInput& other) const = default;
};

/// Whether a model's name is a file or folder.
inline bool names_a_path(const std::string& model) {
  return !model.starts_with("hf:") && !model.starts_with("synth:");
}

/// In the order of GradientsOf.
std::vector<std::string> gradients_names();

struct ModelCase {
  std::string model;
  std::optional<DType> type;
  DType kv_type = DType::kF16;
  std::variant<RandomSequences, ChunkedInput, Scenario> input;
  std::optional<Backward> backward;
  bool repeat = true;
  bool accuracy = true;    ///< Whether to run the whole model in float64.
  bool every_node = true;  ///< Whether to check every row of every node, or a sample.

  bool is_scenario() const { return std::holds_alternative<Scenario>(input); }

  bool operator==(const ModelCase& other) const = default;
};

/// What a case requires beyond the bounds: "kl", "flips" and "perplexity" limit its drift, and
/// "growth" how far that may move.
using Limits = std::map<std::string, double>;

struct Case {
  std::string name;
  std::filesystem::path file;  ///< Empty for a sweep.
  std::variant<OpCase, ModelCase> spec;
  std::vector<Grid> grids;
  Limits limits;
  std::map<std::string, std::string> hashes;  ///< Of a frozen case: "model" and "tokens".
  std::optional<double> cost;                 ///< In place of the estimate.

  /// Whether a whole model runs, as it does in a scenario too.
  bool has_model() const { return std::holds_alternative<ModelCase>(spec); }
  bool is_scenario() const { return has_model() && std::get<ModelCase>(spec).is_scenario(); }

  bool has_gradients() const { return has_model() && std::get<ModelCase>(spec).backward; }

  /// The op's name, "model", "scenario" or "gradients".
  std::string subject() const {
    if (const auto* op = std::get_if<OpCase>(&spec)) {
      return std::string(op->record->op);
    }
    if (has_gradients()) {
      return "gradients";
    }
    return is_scenario() ? "scenario" : "model";
  }
};

/// The case's own, or else the usual one.
double growth_limit(const Case& test_case);

/// Each refuses a limit on a figure that `test_case` does not have.
Limits read_limits(const JsonValue& json, const Case& test_case);
/// From "kl=1e-4,flips=0".
Limits parse_limits(const std::string& text, const Case& test_case);

/// A finite number of at least `smallest`, or an InputError.
double parse_real(const std::string& text, double smallest);

}  // namespace lockstep
