#include "harness/records/record.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/base/strings.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

float parse_real(const std::string& text) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value) ||
      value < 0) {
    refuse("expected a number that is not negative, got \"{}\"", printable(text));
  }
  return value;
}

}  // namespace

bool is_whole(const Problem& problem) {
  return std::ranges::count(problem.operands, Operand::Kind::kPerToken, &Operand::kind) == 0;
}

int64_t tokens_of(const Problem& problem) {
  const auto found = std::ranges::find(problem.operands, Operand::Kind::kPerToken, &Operand::kind);
  return found != problem.operands.end() ? found->tensor.shape()[0] : output_type(problem).shape[0];
}

TensorType output_type(const Problem& problem) {
  std::vector<TensorType> types;
  types.reserve(problem.operands.size());
  for (const Operand& operand : problem.operands) {
    types.push_back(operand.tensor.type());
  }
  return infer(problem.op, types);
}

std::string Parameter::normalise(const std::string& text) const {
  if (kind == Kind::kReal) {
    return fmt::format("{}", parse_real(text));
  }
  if (kind != Kind::kWord) {
    return std::to_string(parse_count(text, kind == Kind::kPositive ? 1 : 0, int64_t{1} << 30));
  }
  if (std::ranges::find(words, lowercase(text)) == words.end()) {
    refuse_unknown(name, text, words);
  }
  return lowercase(text);
}

float Parameters::real(const std::string& name) const {
  return parse_real(word(name));
}

double Parameters::product(std::initializer_list<const char*> names) const {
  double result = 1;
  for (const char* name : names) {
    result *= static_cast<double>(count(name));
  }
  return result;
}

const std::vector<Record>& records() {
  static const std::vector<Record> kRecords = [] {
    std::vector<Record> all;
    for (const std::vector<Record>& group : {attention_records(), expert_records(),
                                             gradient_records(), matrix_records(), row_records()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return kRecords;
}

const Record& find_record(std::string_view op) {
  const auto found = std::ranges::find(records(), op, &Record::op);
  if (found == records().end()) {
    refuse_unknown("op", op, op_names());
  }
  return *found;
}

}  // namespace lockstep
