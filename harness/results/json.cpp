#include "harness/results/json.h"

#include <algorithm>
#include <array>

#include "harness/results/overview.h"
#include "harness/setup/axes.h"
#include "harness/support/json_fields.h"

namespace lockstep {

namespace {

constexpr int kFormat = 1;
constexpr std::array<std::string_view, 3> kStatusNames = {"passed", "failed", "skipped"};

}  // namespace

std::string to_json(const Setup& setup) {
  JsonObject object;
  for (const auto& [axis, value] : setup.choices()) {
    object.add(axis, RawJson{find_axis(axis).numeric ? value : json_quote(value)});
  }
  return object.text();
}

void from_json(const JsonValue& json, Setup& setup) {
  for (const std::string& axis : json.keys()) {
    const std::string word = json[axis].word();
    json.blame([&] { setup.set(axis, word); });
  }
}

std::string to_json(Status status) {
  return json_quote(kStatusNames.at(static_cast<size_t>(status)));
}

void from_json(const JsonValue& json, Status& status) {
  const auto* found = std::ranges::find(kStatusNames, json.text());
  if (found == kStatusNames.end()) {
    json.refuse_as("passed, failed or skipped");
  }
  status = static_cast<Status>(found - kStatusNames.begin());
}

std::string to_json(const ExplanationLink& link) {
  return JsonObject().add("folder", link.folder).add("verdict", link.verdict).text();
}

void from_json(const JsonValue& json, ExplanationLink& link) {
  link = {json["folder"].text(), json["verdict"].text()};
  // It is copied from and to, and must not lead out of the results' folder.
  const std::vector<std::string> steps = split(link.folder, '/');
  if (steps.size() != 2 || steps[0] != "explanations" || steps[1].starts_with('.')) {
    json["folder"].refuse_as("a folder in explanations/");
  }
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
  visit("layers", comparison.layers);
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
  visit("excused", check.excused);
}

template <typename Visit>
void fields(Visit& visit, GoldenState& golden) {
  visit("state", golden.state);
  visit("environment", golden.environment);
  visit("error", golden.error);
  visit("drift", golden.drift);
  visit("reason", golden.reason);
}

template <typename Visit>
void fields(Visit& visit, VarianceNote& variance) {
  visit("reason", variance.reason);
  visit("date", variance.date);
}

template <typename Visit>
void fields(Visit& visit, ModelInput& input) {
  visit("model", input.model);
  visit("type", input.type);
  visit("kv_type", input.kv_type);
  visit("tokens", input.tokens);
  visit("tokens_digest", input.tokens_digest);
  visit("model_digest", input.model_digest);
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
void fields(Visit& visit, Completions& completions) {
  visit("distinct", completions.distinct);
  visit("commonest", completions.commonest);
  visit("distinct_logits", completions.distinct_logits);
  visit("digest", completions.digest);
}

template <typename Visit>
void fields(Visit& visit, ScenarioFigures& scenario) {
  visit("kind", scenario.kind);
  visit("requests", scenario.requests);
  visit("evaluations", scenario.evaluations);
  visit("tokens", scenario.tokens);
  visit("events", scenario.events);
  visit("reused", scenario.reused);
  visit("shift_error", scenario.shift_error);
  visit("completions", scenario.completions);
}

template <typename Visit>
void fields(Visit& visit, GradientFigures& gradients) {
  visit("of", gradients.of);
  visit("losses", gradients.losses);
  visit("derivative_error", gradients.derivative_error);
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
  visit("scenario", measured.scenario);
  visit("gradients", measured.gradients);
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
  visit("variance", result.variance);
  visit("explanation", result.explanation);
  visit.flatten("promise", result.measured);
}

template <typename Visit>
void fields(Visit& visit, Outcome& outcome) {
  visit("results", outcome.results);
  visit("libraries", outcome.libraries);
  visit("offered_kernels", outcome.offered_kernels);
  visit("notes", outcome.notes);
}

template <typename Visit>
void fields(Visit& visit, Environment& environment) {
  visit("lockstep", environment.lockstep);
  visit("build", environment.build);
  visit("numerics", environment.numerics);
  visit("compiler", environment.compiler);
  visit("system", environment.system);
  visit("processor", environment.processor);
  visit("cores", environment.cores);
  visit("isas", environment.isas);
}

template <typename Visit>
void fields(Visit& visit, Shard& shard) {
  visit("index", shard.index);
  visit("count", shard.count);
  visit("plan", shard.plan);
  visit("total", shard.total);
  visit("cases", shard.cases);
}

template <typename Visit>
void fields(Visit& visit, ShardMachine& machine) {
  visit("shard", machine.shard);
  visit("processor", machine.processor);
  visit("system", machine.system);
  visit("cores", machine.cores);
}

template <typename Visit>
void fields(Visit& visit, FamilyOverview& family) {
  visit("backend", family.backend);
  visit("promise", family.promise);
  visit("passed", family.passed);
  visit("failed", family.failed);
  visit("skipped", family.skipped);
  visit("cases", family.cases);
  visit("drifting", family.drifting);
  visit("op_drift", family.op_drift);
  visit("model_drift", family.model_drift);
  visit("kl", family.kl);
  visit("bound", family.bound);
  visit("environments", family.environments);
}

JsonObject describe_machine() {
  return json_object(Environment::here());
}

std::string results_json(const Report& report) {
  JsonObject environment = json_object(report.environment);
  environment.add("date", report.date).add("libraries", RawJson{json_map(report.libraries, 4)});

  JsonObject summary;
  for (const Status status : {Status::kPassed, Status::kFailed, Status::kSkipped}) {
    summary.add(kStatusNames.at(static_cast<size_t>(status)), report.count(status));
  }
  summary.add("seconds", report.seconds)
      .add("verdict", report.passed() ? Status::kPassed : Status::kFailed);
  summary.add("problems", report.problems).add("notes", report.notes);

  std::vector<std::string> entries;
  JsonObject seconds;
  for (const CaseRecord& record : report.cases) {
    entries.push_back(record.entry);
    seconds.add(record.name, record.seconds);
  }

  JsonObject document;
  document.add("format", kFormat).add("command", report.command).add("seed", report.seed);
  document.add("kernel", report.forced_kernel).add("label", report.label);
  document.add("directory", report.directory).add("shard", report.shard);
  if (!report.machines.empty()) {
    document.add("machines", report.machines);
  }
  document.add("environment", RawJson{environment.text(2)});
  document.add("summary", RawJson{summary.text(2)});
  document.add("families", RawJson{json_map(overview_of(report), 2)});
  document.add("kernels", report.kernels).add("case_seconds", seconds);
  // These two come last, so that a reader may stop before them.
  document.add("cases", RawJson{enclose('[', entries, ']', 2)});
  document.add("results", RawJson{json_list(report.results, 2)});
  return document.text(0) + '\n';
}

Report read_results(const JsonValue& document) {
  document.expect_format(kFormat);
  Report report;
  FieldReader read(document);
  read("command", report.command);
  read("seed", report.seed);
  read("kernel", report.forced_kernel);
  read("label", report.label);
  read("directory", report.directory);
  read("shard", report.shard);
  read("environment", report.environment);
  read("kernels", report.kernels);
  read("results", report.results);
  if (document.find("machines")) {
    read("machines", report.machines);
  }
  report.date = document["environment"]["date"].text();
  from_json(document["environment"]["libraries"], report.libraries);
  report.seconds = document["summary"]["seconds"].real();
  from_json(document["summary"]["problems"], report.problems);
  from_json(document["summary"]["notes"], report.notes);
  for (const JsonValue& entry : document["cases"].list()) {
    CaseRecord& record = report.cases.emplace_back(CaseRecord{entry["name"].text(), entry.dump()});
    if (const std::optional<JsonValue> seconds = document["case_seconds"].find(record.name)) {
      record.seconds = seconds->real();
    }
    if (const std::optional<JsonValue> limits = entry.find("limits")) {
      FieldReader{*limits}("growth", record.growth_limit);
    }
  }
  return report;
}

std::string pack_outcome(const Outcome& outcome) {
  return to_json(outcome);
}

Outcome unpack_outcome(const JsonValue& packed) {
  Outcome outcome;
  from_json(packed, outcome);
  return outcome;
}

}  // namespace lockstep
