// The oracle's answers to one problem, each worked out once.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "harness/records/record.h"
#include "reference/oracle/truth.h"

namespace lockstep {

class Truths {
 public:
  Truths(const Problem& problem, ThreadPool& pool) : op_(problem.op), pool_(pool) {
    for (const Operand& operand : problem.operands) {
      inputs_.push_back(oracle::decode(operand.tensor.type(), operand.tensor.bytes()));
    }
  }

  oracle::Question question(std::optional<Downcast> declared) const {
    oracle::Question asked{.declared = declared, .pool = &pool_};
    for (const oracle::Array& input : inputs_) {
      asked.inputs.push_back(&input);
    }
    return asked;
  }

  const oracle::Truth& given(std::optional<Downcast> declared) {
    if (!truths_.contains(declared)) {
      truths_.emplace(declared, oracle::evaluate(op_, question(declared)));
    }
    return truths_.at(declared);
  }

 private:
  Op op_;
  ThreadPool& pool_;
  std::vector<oracle::Array> inputs_;
  std::map<std::optional<Downcast>, oracle::Truth> truths_;
};

}  // namespace lockstep
