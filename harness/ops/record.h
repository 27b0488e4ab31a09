// All that the harness knows about an op, apart from its formula and bound, which are the oracle's.
// One record enrols the op in every generic check. Most ops need only its first three members.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "harness/ops/inputs.h"
#include "harness/ops/instance.h"

namespace lockstep {

/// Of an op case.
struct Parameter {
  enum class Kind : uint8_t { kPositive, kCount, kReal, kWord };

  std::string name;
  Kind kind;
  std::string fallback;
  std::vector<std::string> words;  ///< That a kWord may be.
  /// Whether a case's hash leaves it out at its fallback, so that adding it changes no stored one.
  bool optional = false;

  /// Checks a value, and gives its one spelling.
  std::string normalise(const std::string& text) const;
};

/// A value for each parameter of a record.
struct Parameters {
  std::map<std::string, std::string> values;

  const std::string& word(const std::string& name) const { return values.at(name); }
  int64_t count(const std::string& name) const { return std::stoll(word(name)); }
  float real(const std::string& name) const;
  /// Of some counts. It cannot overflow.
  double product(std::initializer_list<const char*> names) const;

  Parameters& set(const std::string& name, const auto& value) {
    values[name] = fmt::format("{}", value);
    return *this;
  }

  bool operator==(const Parameters& other) const = default;
};

/// Whether an operand of a stored instance has the token axis.
enum class TokenAxis : uint8_t { kYes, kNo, kUnlessBroadcast };

/// The operands of an op that stores a row for each token in cells of a cache. Its output is the
/// whole cache, and the harness looks at the rows that it stored.
struct StateWrite {
  size_t cache;
  size_t rows;
  size_t cells;
};

/// How to make some outputs of one batch the plain sums of any terms, for probing their order.
struct SumProbe {
  int64_t terms;
  int64_t sums;         ///< That one call gives.
  int64_t first_value;  ///< Where they lie in the output.
  int64_t target;       ///< The one among them that was asked for.
  DType term_type;
  /// From [sums, terms].
  std::function<void(OpInstance&, std::span<const float>)> set_terms;
};

/// One token's chosen experts.
struct RouteRow {
  std::span<const float> experts;
  std::span<const float> weights;
};

/// The same, and how clear the choice was.
struct RouteChoice {
  std::vector<int64_t> experts;
  double margin = 0;  ///< Of the lowest score that was chosen over the highest that was not.
};

RouteChoice route_choice(const Op& op, std::span<const float> numbers,
                         std::span<const float> scores);

struct OpRecord {
  std::string_view op;

  // Making an instance for a case.
  std::vector<Parameter> parameters;
  OpInstance (*make)(const Parameters& parameters, Inputs& inputs);
  /// Those of the case that has the shapes of a model's node, which holds so many tokens. Null: no
  /// model's forward pass has the op.
  Parameters (*parameters_of)(const OpInstance& node, int64_t tokens) = nullptr;
  /// Roughly the multiplications for each of so many tokens, by which shards are balanced. Null:
  /// the product of the kPositive parameters.
  double (*steps_per_token)(const Parameters& parameters, int64_t tokens) = nullptr;

  // Accepting an instance from a file. Kernels trust their operands.
  /// Null: every operand has it.
  TokenAxis (*token_axis)(const OpInstance& instance, size_t operand) = nullptr;
  /// Throws an InputError for an index that could lead outside an operand.
  void (*check_indices)(const OpInstance& instance) = nullptr;

  // Checking a sample of an instance.
  /// The oracle's multiplications for one value of the output. Null: a few.
  int64_t (*value_cost)(const OpInstance& instance) = nullptr;
  /// Whether its first operand holds matrices, each row of which makes one output column.
  bool multiplies_by_weight = false;
  /// Leaves out the parts of a large operand that no row reads.
  void (*trim)(OpInstance& instance) = nullptr;
  /// An F32 operand that holds experts' numbers, and so cannot be given random values.
  std::optional<size_t> routes_operand;
  /// An operand whose minus infinities hide values.
  std::optional<size_t> mask_operand;
  /// Brings operands that hold normal values into the range that the op is meant for.
  void (*constrain)(OpInstance& instance) = nullptr;

  // State.
  std::optional<StateWrite> state_write;
  /// Of an op on the paged cache: lays the cache out as a group of batches has it.
  void (*move_pages)(OpInstance& instance, const BatchGroup& group) = nullptr;

  // Explaining a difference.
  /// Of a router: what one row of its output means. Its first operand is the experts' scores.
  RouteRow (*route_row)(std::span<const float> row) = nullptr;
  /// Prepares one batch, and says how to probe the sum that makes an element.
  SumProbe (*probe_sum)(OpInstance& batch, const Element& element) = nullptr;
  /// Of an op that a library computes as several matmuls: the one that makes an element of a batch.
  /// The element becomes that of the matmul.
  OpInstance (*inner_matmul)(const OpInstance& batch, Element& element) = nullptr;
  /// Of an attention, which a library computes in stages: the first key that a row sees, and the
  /// end of its keys. Its first operand is the queries, [tokens, heads, head_dim].
  std::pair<int64_t, int64_t> (*visible_keys)(const OpInstance& instance, int64_t row) = nullptr;
};

const std::vector<OpRecord>& records();
const OpRecord& record_of(const Op& op);
/// Throws an InputError for an unknown op.
const OpRecord& find_record(std::string_view op);

// For the records themselves.

/// "type", which may be any that weights have.
Parameter weight_type_parameter();
/// The first operand is shared, and the others have the token axis.
TokenAxis all_but_first(const OpInstance& instance, size_t operand);
/// Its type, rows and width.
Parameters weight_parameters(const OpInstance& node, int64_t tokens);
/// The length of the first operand's rows.
int64_t weight_width(const OpInstance& instance);
/// Throws an InputError for one below `lowest`, or from `end` on.
void check_range(std::string_view what, std::span<const int32_t> indices, int64_t lowest,
                 int64_t end);

std::vector<OpRecord> attention_records();
std::vector<OpRecord> expert_records();
std::vector<OpRecord> gradient_records();
std::vector<OpRecord> matrix_records();
std::vector<OpRecord> recurrent_records();
std::vector<OpRecord> row_records();

}  // namespace lockstep
