#include "harness/cases/case.h"

#include "engine/base/error.h"
#include "harness/records/stored.h"
#include "harness/results/levels.h"

namespace lockstep {

std::vector<std::string> layout_names() {
  return {"contiguous", "padded", "strided", "permuted", "in_place", "far", "repeated"};
}

std::vector<std::string> gradients_names() {
  return {"activations", "weights"};
}

Problem make_problem(const std::string& name, const OpCase& question, int64_t seed) {
  Inputs inputs(question.pattern, question.tokens, math::Random(seed, name));
  Problem problem = question.stored ? read_problem(*question.stored).problem
                                    : question.record->make(question.parameters, inputs);
  if (question.layout == Layout::kInPlace && aliasing_of(problem.op) == Aliasing::kNever) {
    refuse("{} cannot run in place", name_of(problem.op));
  }
  return problem;
}

double growth_limit(const Case& subject) {
  return subject.limits.contains("growth") ? subject.limits.at("growth") : kUsualGrowthLimit;
}

}  // namespace lockstep
