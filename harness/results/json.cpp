#include "harness/results/json.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>

#include "engine/backends/cpu/isa.h"
#include "engine/base/machine.h"
#include "engine/ops/orders.h"
#include "harness/setup/axes.h"
#include "harness/support/home.h"
#include "harness/support/json_fields.h"

namespace lockstep {

namespace {

constexpr int kFormat = 1;
constexpr std::array<std::string_view, 3> kStatusNames = {"passed", "failed", "skipped"};

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::gmtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

}  // namespace

std::string to_json(const Setup& setup) {
  JsonObject object;
  for (const Axis& axis : axes()) {
    if (const std::string value = setup.get(axis.name); !value.empty()) {
      object.add(axis.name, RawJson{axis.numeric ? value : json_quote(value)});
    }
  }
  return object.text();
}

void from_json(const JsonValue& json, Setup& setup) {
  for (const std::string& axis : json.keys()) {
    setup.set(axis, json[axis].word());
  }
}

std::string to_json(Status status) {
  return json_quote(kStatusNames.at(static_cast<size_t>(status)));
}

void from_json(const JsonValue& json, Status& status) {
  status = static_cast<Status>(std::ranges::find(kStatusNames, json.text()) - kStatusNames.begin());
}

template <typename Visit>
void fields(Visit& visit, Mismatch& mismatch) {
  visit("index", mismatch.index);
  visit("value", mismatch.value);
  visit("reference", mismatch.reference);
}

template <typename Visit>
void fields(Visit& visit, Difference& difference) {
  visit("values", difference.values);
  visit("differing", difference.differing);
  visit("share", difference.share);
  visit("max_ulps", difference.max_ulps);
  visit("max_absolute", difference.max_absolute);
  visit("max_relative", difference.max_relative);
  visit("relative", difference.relative);
  visit("first", difference.first);
}

template <typename Visit>
void fields(Visit& visit, LossChange& change) {
  visit("mean", change.mean);
  visit("standard_error", change.standard_error);
  visit("verdict", change.verdict);
}

template <typename Visit>
void fields(Visit& visit, ByPosition& by_position) {
  visit("positions", by_position.positions);
  visit("relative", by_position.relative);
}

template <typename Visit>
void fields(Visit& visit, ModelEffect& effect) {
  visit("rows", effect.rows);
  visit("kl_mean", effect.kl_mean);
  visit("kl_max", effect.kl_max);
  visit("flips", effect.flips);
  visit("flip_margin", effect.flip_margin);
  visit("loss_change", effect.loss_change);
  visit("by_layer", effect.by_layer);
  visit("by_position", effect.by_position);
}

template <typename Visit>
void fields(Visit& visit, Comparison& comparison) {
  visit("against", comparison.against);
  fields(visit, comparison.difference);
  visit.flatten("rows", comparison.effect);
}

template <typename Visit>
void fields(Visit& visit, Judgement& judgement) {
  visit("worst", judgement.worst);
  visit("rms", judgement.rms);
  visit("node", judgement.node);
}

template <typename Visit>
void fields(Visit& visit, Check& check) {
  visit("name", check.name);
  visit("passed", check.passed);
  visit("detail", check.detail);
}

template <typename Visit>
void fields(Visit& visit, GoldenState& golden) {
  visit("state", golden.state);
  visit("environment", golden.environment);
  visit("error", golden.error);
}

template <typename Visit>
void fields(Visit& visit, ModelInput& input) {
  visit("model", input.model);
  visit("type", input.type);
  visit("kv_type", input.kv_type);
  visit("tokens", input.tokens);
  visit("tokens_digest", input.tokens_digest);
}

template <typename Visit>
void fields(Visit& visit, PerplexityFigures::Chunk& chunk) {
  visit("alone", chunk.alone);
  visit("running", chunk.running);
}

template <typename Visit>
void fields(Visit& visit, PerplexityFigures& perplexity) {
  visit("value", perplexity.value);
  visit("standard_error", perplexity.standard_error);
  visit("predictions", perplexity.predictions);
  visit("chunks", perplexity.chunks);
}

template <typename Visit>
void fields(Visit& visit, Measurements& measured) {
  visit("promise", measured.promise);
  visit("environment", measured.environment);
  visit("state", measured.state);
  visit("kernels", measured.kernels);
  visit("seconds", measured.seconds);
  visit("inputs_digest", measured.inputs_digest);
  visit("digest", measured.digest);
  visit("layer_digests", measured.layer_digests);
  visit("checks", measured.checks);
  visit("bound", measured.bound);
  visit("golden", measured.golden);
  visit("input", measured.input);
  visit("perplexity", measured.perplexity);
  visit("drift", measured.drift);
  visit("gap", measured.gap);
  visit("accuracy", measured.accuracy);
}

template <typename Visit>
void fields(Visit& visit, Result& result) {
  visit("case", result.case_name);
  visit("subject", result.subject);
  visit("setup", result.setup);
  visit("family", result.family);
  visit("status", result.status);
  visit("reason", result.reason);
  visit("replay", result.replay);
  visit.flatten("promise", result.measured);
}

template <typename Visit>
void fields(Visit& visit, Outcome& outcome) {
  visit("results", outcome.results);
  visit("libraries", outcome.libraries);
  visit("offered_kernels", outcome.offered_kernels);
  visit("notes", outcome.notes);
}

JsonObject describe_machine() {
#if defined(__clang__)
  const std::string compiler = __VERSION__;
#else
  const std::string compiler = "GCC " __VERSION__;
#endif
  JsonObject machine;
  machine.add("lockstep", version()).add("numerics", kNumericsVersion).add("compiler", compiler);
  machine.add("system", system_name())
      .add("processor", processor_name())
      .add("cores", available_cores());
  return machine.add("isas", cpu::supported_isas());
}

std::string results_json(const Report& report) {
  JsonObject environment = describe_machine();
  environment.add("date", today()).add("libraries", report.libraries);

  JsonObject summary;
  for (const Status status : {Status::kPassed, Status::kFailed, Status::kSkipped}) {
    summary.add(kStatusNames.at(static_cast<size_t>(status)), report.count(status));
  }
  summary.add("seconds", report.seconds)
      .add("verdict", report.passed() ? Status::kPassed : Status::kFailed);
  summary.add("problems", report.problems).add("notes", report.notes);

  JsonObject document;
  document.add("format", kFormat)
      .add("command", report.command)
      .add("seed", report.seed)
      .add("kernel", report.forced_kernel);
  document.add("directory", std::filesystem::current_path().string());
  document.add("environment", RawJson{environment.text(2)})
      .add("summary", RawJson{summary.text(2)});
  document.add("kernels", report.kernels).add("cases", RawJson{enclose('[', report.cases, ']', 2)});
  document.add("results", RawJson{json_list(report.results, 2)});
  return document.text(0) + '\n';
}

Report read_results(const JsonValue& document) {
  document.expect_format(kFormat);
  Report report{.command = document["command"].text(), .seed = document["seed"].integer()};
  FieldReader reader(document);
  reader("kernel", report.forced_kernel);
  from_json(document["results"], report.results);
  return report;
}

std::string pack_outcome(const Outcome& outcome) {
  return to_json(outcome);
}

Outcome unpack_outcome(const std::string& line) {
  Outcome outcome;
  from_json(JsonValue::parse(line, "a worker's results"), outcome);
  return outcome;
}

}  // namespace lockstep
