#include "harness/run/results/json.h"

#include <algorithm>
#include <array>

#include "engine/base/strings.h"
#include "harness/run/results/summary.h"
#include "harness/setup/axes.h"
#include "harness/setup/redaction.h"
#include "harness/setup/secrets.h"
#include "harness/support/json.h"

namespace lockstep {

namespace {

constexpr int kFormat = 1;

/// Migrates a run that stored every value of `env.NAME` and `engine.NAME` as it was given.
void hide_values(Report& report) {
  for (Result& result : report.results) {
    result.setup = hidden(result.setup);
    result.family = hidden_choices(result.family);
  }
  for (Result& result : report.results) {
    // A result with no numbers may quote its engine.
    const auto redact = [&](std::optional<std::string>& text, bool may_quote) {
      if (text) {
        text = may_quote ? without_secrets(*text) : with_references(*text);
      }
    };
    redact(result.replay, false);
    redact(result.reason, !result.measured);
    if (!result.measured) {
      continue;
    }
    Measurements& measured = *result.measured;
    measured.drift.against = hidden_choices(measured.drift.against);
    if (measured.gap) {
      measured.gap->against = hidden_choices(measured.gap->against);
    }
    for (Check& check : measured.checks) {
      redact(check.detail, false);
    }
  }
  for (std::vector<std::string>* texts : {&report.problems, &report.notes}) {
    std::ranges::transform(*texts, texts->begin(), with_references);
  }
  for (auto& [key, facts] : report.libraries) {
    for (auto& [name, fact] : facts) {
      fact = with_references(fact);
    }
  }
}

}  // namespace

void to_json(Json& json, const Setup& setup) {
  json = Json::object();
  for (const auto& [axis, value] : setup.choices()) {
    json[axis] = find_axis(axis).numeric ? Json(std::stoll(value)) : Json(value);
  }
}

void read_value(const JsonValue& json, Setup& setup) {
  for (const std::string& axis : json.keys()) {
    const std::string word = json[axis].word();
    json.blame([&] { setup.set(axis, word); });
  }
}

void to_json(Json& json, const ExplanationLink& link) {
  json = {{"folder", link.folder}, {"verdict", link.verdict}};
}

void read_value(const JsonValue& json, ExplanationLink& link) {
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
  visit("verdict", comparison.verdict);
  visit("cosine", comparison.cosine);
}

template <typename Visit>
void fields(Visit& visit, BoundScore& score) {
  visit("worst", score.worst);
  visit("rms", score.rms);
  visit("node", score.node);
  visit("precision", score.precision);
}

template <typename Visit>
void fields(Visit& visit, Check& check) {
  visit("name", check.kind);
  visit("passed", check.passed);
  visit("detail", check.detail);
  visit("excused", check.excused);
}

template <typename Visit>
void fields(Visit& visit, ReferenceFigures& figures) {
  visit("precision", figures.precision);
  visit("layers", figures.layers);
  visit("layer_ratio", figures.layer_ratio);
  visit("logits_ratio", figures.logits_ratio);
  visit("error", figures.error);
}

template <typename Visit>
void fields(Visit& visit, GoldenState& golden) {
  visit("state", golden.state);
  visit("environment", golden.environment);
  visit("error", golden.error);
  visit("drift", golden.drift);
  visit("reason", golden.reason);
  visit("gap", golden.gap);
  visit("envelope", golden.envelope);
  visit("movement", golden.movement);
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
  visit("promise", measured.guarantee);
  visit("environment", measured.environment);
  visit("state", measured.state);
  visit("kernels", measured.kernels);
  visit("seconds", measured.seconds);
  visit("inputs_digest", measured.inputs_digest);
  visit("digest", measured.digest);
  visit("first_row", measured.first_row);
  visit("layer_digests", measured.layer_digests);
  visit("checks", measured.checks);
  visit("failed_chunk", measured.failed_chunk);
  visit("bound", measured.bound);
  visit("reference", measured.reference);
  visit("envelope", measured.envelope);
  visit("golden", measured.golden);
  visit("input", measured.input);
  visit("perplexity", measured.perplexity);
  visit("scenario", measured.scenario);
  visit("gradients", measured.gradients);
  visit("drift", measured.drift);
  visit("gap", measured.gap);
  visit("accuracy", measured.accuracy);
  visit("fingerprint", measured.fingerprint);
}

template <typename Visit>
void fields(Visit& visit, Result& result) {
  visit("case", result.case_name);
  visit("subject", result.subject);
  visit("setup", result.setup);
  visit("family", result.family);
  visit("status", result.status);
  visit("reason", result.reason);
  visit("incomplete", result.incomplete);
  visit("not_compared", result.not_compared);
  visit("replay", result.replay);
  visit("replay_words", result.replay_words);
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
  visit("promise", family.guarantee);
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

Json describe_machine() {
  return Environment::here();
}

std::string results_json(const Report& report) {
  Json environment = report.environment;
  environment["date"] = report.date;
  environment["libraries"] = report.libraries;
  const Json summary = {{"passed", report.count(Status::kPassed)},
                        {"failed", report.count(Status::kFailed)},
                        {"skipped", report.count(Status::kSkipped)},
                        {"not_compared", report.count_not_compared()},
                        {"seconds", report.seconds},
                        {"verdict", report.passed() ? Status::kPassed : Status::kFailed},
                        {"problems", report.problems},
                        {"notes", report.notes}};
  Json entries = Json::array();
  Json::object_t seconds;
  for (const CaseRecord& record : report.cases) {
    entries.push_back(Json::parse(record.entry));
    seconds.emplace_back(record.name, record.seconds);  // A look-up would take linear time.
  }
  const auto machines = report.machines.empty() ? std::nullopt : std::optional(report.machines);
  // The cases and results come last, so that a reader may stop before them.
  return json_file(
      {{"format", kFormat},
       {"command", report.command},
       {kByReferenceKey, true},
       {"seed", report.seed},
       {"kernel", report.forced_kernel},
       {"label", report.label},
       {"directory", report.directory},
       {"shard", report.shard},
       {"machines", machines},
       {"environment", environment},
       {"summary", summary},
       {"families", overview_of(report)},
       {"kernels", report.kernels},
       {"case_seconds", seconds},
       {"cases", entries},
       {"results", report.results}},
      {"/environment", "/environment/libraries", "/summary", "/families", "/cases", "/results"});
}

Report read_results(const JsonValue& document) {
  document.expect_format(kFormat);
  Report report;
  FieldReader read{document};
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
  read_value(document["environment"]["libraries"], report.libraries);
  report.seconds = document["summary"]["seconds"].real();
  read_value(document["summary"]["problems"], report.problems);
  read_value(document["summary"]["notes"], report.notes);
  for (const JsonValue& entry : document["cases"].list()) {
    CaseRecord& record = report.cases.emplace_back(CaseRecord{entry["name"].text(), entry.dump()});
    if (const std::optional<JsonValue> seconds = document["case_seconds"].find(record.name)) {
      record.seconds = seconds->real();
    }
    if (const std::optional<JsonValue> limits = entry.find("limits")) {
      FieldReader{*limits}("growth", record.growth_limit);
    }
  }
  if (!document.find(kByReferenceKey)) {
    hide_values(report);
  }
  return report;
}

Json pack_outcome(const Outcome& outcome) {
  return outcome;
}

Outcome unpack_outcome(const JsonValue& packed) {
  Outcome outcome;
  read_value(packed, outcome);
  return outcome;
}

}  // namespace lockstep
