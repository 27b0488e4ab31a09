#include "harness/run/cases/case.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/ops/stored.h"
#include "harness/run/results/result.h"

namespace lockstep {
namespace {

double checked_limit(const std::string& name, const std::string& word, const Case& test_case) {
  const std::vector<std::string> names = {"kl", "flips", "perplexity", "growth"};
  if (std::ranges::count(names, name) == 0) {
    refuse_unknown("limit", name, names);
  }
  const auto* model = std::get_if<ModelCase>(&test_case.spec);
  if (model == nullptr && name != "growth") {
    refuse("only a model has this figure");
  }
  if (test_case.has_gradients() && name != "growth") {
    refuse("gradients do not have this figure");
  }
  if (name == "perplexity" && !std::holds_alternative<ChunkedInput>(model->input)) {
    refuse("{} no perplexity", model->is_scenario() ? "a scenario has" : "random sequences have");
  }
  return parse_real(word, name == "growth" ? 1 : 0);
}

}  // namespace

std::vector<std::string> gradients_names() {
  return {"activations", "weights"};
}

OpInstance make_instance(const std::string& name, const OpCase& spec, int64_t seed) {
  Inputs inputs(spec.pattern, spec.tokens, math::Random(seed, name));
  OpInstance instance =
      spec.stored ? read_instance(*spec.stored) : spec.record->make(spec.parameters, inputs);
  if (spec.layout == Layout::kInPlace && aliasing_of(instance.op) == Aliasing::kNever) {
    refuse("{} cannot run in place", name_of(instance.op));
  }
  instance.layout = spec.layout;
  instance.random_inputs = spec.stored ? instance.random_inputs : spec.pattern == Pattern::kNormal;
  return instance;
}

double growth_limit(const Case& test_case) {
  return test_case.limits.contains("growth") ? test_case.limits.at("growth") : kUsualGrowthLimit;
}

Limits read_limits(const JsonValue& json, const Case& test_case) {
  Limits limits;
  for (const std::string& name : json.keys()) {
    const std::string word = json[name].word();
    limits[name] = json[name].blame([&] { return checked_limit(name, word, test_case); });
  }
  return limits;
}

Limits parse_limits(const std::string& text, const Case& test_case) {
  Limits limits;
  for (const std::string& choice : split(text, ',')) {
    const std::vector<std::string> sides = split(choice, '=');
    if (sides.size() != 2) {
      refuse("expected NAME=VALUE, as in kl=1e-4,flips=0, got \"{}\"", printable(choice));
    }
    limits[sides[0]] = checked_limit(sides[0], sides[1], test_case);
  }
  return limits;
}

double parse_real(const std::string& text, double smallest) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value) ||
      value < smallest) {
    refuse("expected a number of {} or more, got \"{}\"", smallest, printable(text));
  }
  return value;
}

}  // namespace lockstep
