#include "harness/ops/record.h"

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

const std::vector<OpRecord>& records() {
  static const std::vector<OpRecord> kRecords = [] {
    std::vector<OpRecord> all;
    for (const std::vector<OpRecord>& group :
         {attention_records(), expert_records(), gradient_records(), matrix_records(),
          recurrent_records(), row_records()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return kRecords;
}

const OpRecord& find_record(std::string_view op) {
  const auto found = std::ranges::find(records(), op, &OpRecord::op);
  if (found == records().end()) {
    refuse_unknown("op", op, op_names());
  }
  return *found;
}

const OpRecord& record_of(const Op& op) {
  static const std::vector<const OpRecord*> kByIndex = [] {
    std::vector<const OpRecord*> all;
    for (const std::string& name : op_names()) {
      all.push_back(&find_record(name));
    }
    return all;
  }();
  return *kByIndex[op.index()];
}

TokenAxis all_but_first(const OpInstance& /*instance*/, size_t operand) {
  return operand > 0 ? TokenAxis::kYes : TokenAxis::kNo;
}

int64_t weight_width(const OpInstance& instance) {
  return instance.operands.front().shape().width();
}

void check_range(std::string_view what, std::span<const int32_t> indices, int64_t lowest,
                 int64_t end) {
  for (const int32_t index : indices) {
    if (index < lowest || index >= end) {
      refuse("{} {} is outside {} to {}", what, index, lowest, end - 1);
    }
  }
}

}  // namespace lockstep
