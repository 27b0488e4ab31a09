// An op's record enrols it in every generic check: it says how to make a problem for it, and which
// operands have a token axis. The error bound stands beside the op's formula, in the oracle.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/ops/op.h"
#include "engine/runtime/device.h"
#include "harness/records/inputs.h"

namespace lockstep {

struct Operand {
  enum class Kind : uint8_t {
    kPerToken,  ///< Its first axis is the tokens; a batch sees its own rows.
    kShared,    ///< Every batch sees all of it.
    kWeight,    ///< Shared, and loaded as a model's weight is.
    kKeyCache,  ///< Shared, and stored with its last two axes exchanged.
  };
  Kind kind;
  Tensor tensor;
  /// Bytes from token to token, for a window on wider rows. Zero: as the layout has it.
  int64_t pitch = 0;
  /// For a weight that is kept loaded, its address on a device. Absent: each run loads it.
  std::function<std::byte*(Device&, ThreadPool&)> resident;
};

struct Problem {
  Op op;
  std::vector<Operand> operands;
  // Of the model's node that it was taken from, if any; `place` rules go by them.
  std::string role;
  int layer = kNoLayer;
  Depth depth;

  Node node() const {
    return {.op = op,
            .role = role.empty() ? std::string(name_of(op)) : role,
            .layer = layer,
            .depth = depth};
  }
};

/// Whether no operand has a token axis to cut, as in a sum over the batch. Such a problem runs in
/// one call, whatever the batch size.
bool is_whole(const Problem& problem);

/// The extent of its token axis; of a whole problem, the rows of its output.
int64_t tokens_of(const Problem& problem);

/// The type of the whole output. Throws an InputError if the op refuses the operands.
TensorType output_type(const Problem& problem);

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

  bool operator==(const Parameters& other) const = default;
};

struct Record {
  std::string_view op;
  std::vector<Parameter> parameters;
  Problem (*make)(const Parameters& parameters, Inputs& inputs);
  /// Roughly the multiplications for each of so many tokens, by which shards are balanced. Null:
  /// the product of the kPositive parameters.
  double (*steps_per_token)(const Parameters& parameters, int64_t tokens) = nullptr;
};

const std::vector<Record>& records();

/// Throws an InputError for an unknown op.
const Record& find_record(std::string_view op);

/// "type", which may be any that weights have.
Parameter weight_type_parameter();

// The records, by kind of op.
std::vector<Record> attention_records();
std::vector<Record> expert_records();
std::vector<Record> gradient_records();
std::vector<Record> matrix_records();
std::vector<Record> row_records();

}  // namespace lockstep
