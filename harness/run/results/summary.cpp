#include "harness/run/results/summary.h"

#include <algorithm>
#include <set>
#include <span>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "harness/check/section_reference.h"
#include "harness/run/results/result.h"
#include "harness/setup/axes.h"
#include "harness/support/progress.h"
#include "harness/trace/trace.h"

namespace lockstep {
namespace {

constexpr size_t kFailuresShown = 10;

Table family_table(const Report& report, const std::vector<Family>& families) {
  Table table{{"family", "promise", "results", "failed", "cases that drift", "largest drift",
               "library's error / bound"},
              {},
              2};
  const std::map<std::string, FamilyOverview> overviews = overview_of(report);
  for (const Family& family : families) {
    const FamilyOverview& overview = overviews.at(family.name);
    table.rows.push_back(
        {family.name, family.exact() ? "exact" : "bounded",
         with_commas(overview.passed + overview.failed), with_commas(overview.failed),
         fmt::format("{} of {}", overview.drifting, overview.cases),
         small_number(std::max(overview.op_drift, overview.model_drift).value_or(0)),
         family.exact() || !overview.bound ? ""
                                           : fmt::format("{:.3g}", overview.bound.value_or(0))});
  }
  return table;
}

/// Of each load and family, the setup that gave the most completions, and then the most logits.
void add_completions(const std::vector<Family>& families, Page& page) {
  Table table{{"one prompt under load", "family", "commonest completion", "requests", "completions",
               "distinct logits"},
              {},
              3};
  for (const Family& family : families) {
    std::map<std::string, std::pair<int64_t, Completions>> most;
    for (const auto& [result, measured] : family.members) {
      const ScenarioFigures figures = measured.scenario.value_or(ScenarioFigures{});
      const auto variety = [](const Completions& drawn) {
        return std::pair(drawn.distinct, drawn.distinct_logits);
      };
      if (figures.completions &&
          variety(*figures.completions) > variety(most[result.case_name].second)) {
        most[result.case_name] = {figures.requests, *figures.completions};
      }
    }
    for (const auto& [name, found] : most) {
      const auto& [requests, completions] = found;
      table.rows.push_back({name, family.name, completions.digest, with_commas(requests),
                            with_commas(completions.distinct),
                            with_commas(completions.distinct_logits)});
    }
  }
  if (!table.rows.empty()) {
    std::ranges::stable_sort(table.rows, {}, [](const auto& row) { return row.front(); });
    page.table(table);
  }
}

void add_variances(const Report& report, Page& page) {
  std::set<std::pair<std::string, std::string>> shown;
  for (const Result& result : report.results) {
    if (result.variance && shown.emplace(result.case_name, result.family).second) {
      page.paragraph(fmt::format("Known variance in {} on {}, since {}: {}", result.case_name,
                                 result.family, result.variance->date, result.variance->reason));
    }
  }
}

void add_skips(const Report& report, Page& page) {
  std::map<std::string, int64_t> reasons;
  for (const Result& result : report.results) {
    if (result.status == Status::kSkipped) {
      ++reasons[result.reason.value_or("")];
    }
  }
  for (const auto& [reason, count] : reasons) {
    page.paragraph(fmt::format("Skipped {}: {}", with_commas(count), reason));
  }
}

/// The first failure of each case: its other failures mostly have the same cause.
void add_failures(const Report& report, bool quotes_input, Page& page) {
  std::set<std::string> cases;
  int64_t unseen = report.count(Status::kFailed);
  for (const Result& result : report.results) {
    if (result.status == Status::kFailed && cases.size() < kFailuresShown &&
        cases.insert(result.case_name).second) {
      page.paragraph(fmt::format("FAILED {} with {}", result.case_name, result.setup.to_string()));
      const auto replay = quotes_input ? result.replay : shared_replay(result.replay_words);
      page.code(result.reason.value_or("") + (replay ? "\nreplay: " + *replay : ""));
      --unseen;
    }
  }
  if (unseen > 0) {
    page.paragraph(fmt::format("The results.json that --out or --json gives has {}.",
                               counted(unseen, "more failure")));
  }
}

void raise(std::optional<double>& largest, double value) {
  largest = std::max(largest.value_or(0), value);
}

void add_measurements(const Report& report, const Family& family, FamilyOverview& overview) {
  const bool exact = family.exact();
  std::set<std::string> cases;
  std::set<std::string> drifting;
  std::set<std::string> environments;
  for (const auto& [result, measured] : family.members) {
    cases.insert(result.case_name);
    if (measured.drift.difference.differing > 0) {
      drifting.insert(result.case_name);
    }
    const Levels levels = levels_of(measured);
    raise(measured.input ? overview.model_drift : overview.op_drift, levels.at("drift"));
    if (levels.contains("kl")) {
      raise(overview.kl, levels.at("kl"));
    }
    if (const std::optional<BoundScore>& bound = measured.bound;
        bound && measured.exact() == exact) {
      raise(overview.bound, bound->worst);
    }
    if (const std::optional<std::string>& environment = measured.environment) {
      environments.insert(*environment);
    }
  }
  // An exact result names no environment, but its GPU has one.
  for (const auto& [key, facts] : report.libraries) {
    if (exact && !facts.contains("library") && backend_of_environment(key) == overview.backend) {
      environments.insert(key);
    }
  }
  overview.guarantee = exact ? Guarantee::kExact : Guarantee::kBounded;
  overview.cases = std::ssize(cases);
  overview.drifting = std::ssize(drifting);
  overview.environments.assign(environments.begin(), environments.end());
}

/// The batch size, and whatever else varies within the family: "16", or "16 threads=2".
std::string label(const Family& family, const Setup& setup) {
  std::string text = setup.get("batch");
  for (const Axis& axis : axes()) {
    const auto differs = [&](const Family::Member& other) {
      return other.result.setup.get(axis.name) != setup.get(axis.name);
    };
    if (axis.name != "batch" && !setup.get(axis.name).empty() &&
        std::ranges::any_of(family.members, differs)) {
      text += fmt::format(" {}={}", axis.name, setup.get(axis.name));
    }
  }
  return text;
}

bool has_embeddings(const Family& family) {
  return family.members.front().measured.drift.cosine.has_value();
}

std::vector<std::string> with_comparison_header(std::vector<std::string> cells,
                                                const Family& family) {
  if (has_embeddings(family)) {
    cells.insert(cells.end(), {"max difference", "relative", "lowest cosine", "verdict"});
    return cells;
  }
  cells.insert(cells.end(), {"max logit diff", "mean KL", "flips", "change in loss", "verdict"});
  return cells;
}

std::vector<std::string> with_comparison(std::vector<std::string> cells,
                                         const Comparison& comparison) {
  const std::string verdict(comparison.verdict ? name_of(*comparison.verdict) : "");
  if (comparison.cosine) {
    cells.insert(cells.end(), {small_number(comparison.difference.max_absolute),
                               small_number(comparison.difference.relative),
                               fmt::format("{:.8f}", *comparison.cosine), verdict});
    return cells;
  }
  const ModelEffect effect = comparison.effect.value_or(ModelEffect{});
  const LossChange change = effect.loss_change.value_or(LossChange{});
  const bool identical = comparison.difference.differing == 0;
  cells.insert(
      cells.end(),
      {small_number(comparison.difference.max_absolute), small_number(effect.kl_mean),
       with_commas(effect.flips),
       identical ? "0" : fmt::format("{:+.2e} +/- {:.1e}", change.mean, change.standard_error),
       verdict});
  return cells;
}

std::string describe(const Report& report, const Family& family) {
  const Measurements& first = family.members.front().measured;
  std::string text = fmt::format("{} ({}", family.name, family.exact() ? "exact" : "bounded");
  if (first.environment) {
    const Facts& facts = report.libraries.at(*first.environment);
    for (const char* key : {"library", "version", "core"}) {
      text +=
          facts.contains(key)
              ? fmt::format("{} {}", key == std::string_view("version") ? "" : ",", facts.at(key))
              : "";
    }
  }
  std::set<std::string> digests;
  for (const Family::Member& member : family.members) {
    digests.insert(member.measured.digest);
  }
  const std::string finding = digests.size() == 1
                                  ? "the same bits in every row"
                                  : fmt::format("{} different results", digests.size());
  return fmt::format("{}): {}", text, finding);
}

/// What the family's verdicts rest on.
std::string evidence_of(const Family& family, bool every_node) {
  std::set<CheckKind> made;
  std::set<std::string> precisions;
  ReferenceFigures worst;
  for (const Family::Member& member : family.members) {
    std::ranges::transform(member.measured.checks, std::inserter(made, made.end()), &Check::kind);
    if (const std::optional<ReferenceFigures>& figures = member.measured.reference) {
      precisions.insert(figures->precision);
      worst = {"", std::max(worst.layers, figures->layers),
               std::max(worst.layer_ratio, figures->layer_ratio),
               std::max(worst.logits_ratio, figures->logits_ratio)};
    }
  }
  std::vector<std::string> parts;
  if (made.contains(CheckKind::kBound)) {
    parts.emplace_back(every_node ? "every node" : "a sample of the nodes");
  }
  if (worst.layer_ratio) {
    parts.push_back(
        fmt::format("{} (ratio {:.2g})", counted(worst.layers, "layer"), *worst.layer_ratio));
  }
  if (worst.logits_ratio) {
    parts.push_back(fmt::format("the {} (ratio {:.2g})",
                                has_embeddings(family) ? "embeddings" : "logits",
                                *worst.logits_ratio));
  }
  const std::string checked = parts.empty()
                                  ? "Nothing was checked against float64."
                                  : fmt::format("Checked against float64: {}.", join(parts));
  return precisions.empty()
             ? checked + "\nLockstep cannot run this model, so the drift was held to a ceiling."
             : fmt::format(
                   "{}\nA ratio is the worst token's error over that of rounding to {}; over {} "
                   "fails.",
                   checked, join({precisions.begin(), precisions.end()}, " or "), kRatioLimit);
}

void add_family(const Report& report, const Family& family, Page& page) {
  // An embedding model has no perplexity.
  const auto fitted = [&](std::vector<std::string> cells) {
    cells.resize(cells.size() - (has_embeddings(family) ? 1 : 0));
    return cells;
  };
  Table drift{with_comparison_header(fitted({"batch", "digest", "perplexity"}), family)};
  Table chunks{{"chunk"}};
  for (const auto& [result, measured] : family.members) {
    const PerplexityFigures perplexity = measured.perplexity.value_or(PerplexityFigures{});
    const std::string name = label(family, result.setup);
    drift.rows.push_back(with_comparison(
        fitted({name, short_digest(measured.digest), fmt::format("{:.6f}", perplexity.value)}),
        measured.drift));
    chunks.header.push_back("b=" + name);
    for (size_t chunk = 0; chunk < perplexity.chunks.size(); ++chunk) {
      if (chunks.rows.size() == chunk) {
        chunks.rows.push_back({std::to_string(chunk + 1)});
      }
      chunks.rows[chunk].push_back(fmt::format("{:.5f}", perplexity.chunks[chunk].running));
    }
  }
  page.heading(describe(report, family));
  if (!has_embeddings(family)) {
    page.paragraph("Running perplexity after each chunk:");
    page.table(chunks);
  }
  page.paragraph(fmt::format("Drift against {}:", family.members.front().measured.drift.against));
  page.table(drift);
  const JsonValue entry = JsonValue::parse(report.cases.front().entry, "the sweep's case");
  page.paragraph(evidence_of(family, entry["every_node"].flag()));
}

/// One row for each family that has this figure.
void add_across_families(const std::vector<Family>& families,
                         std::optional<Comparison> Measurements::*figure, std::string_view title,
                         Page& page) {
  Table table{with_comparison_header({"family"}, families.front()), {}, 1};
  std::string against;
  for (const Family& family : families) {
    if (const std::optional<Comparison>& comparison = family.members.front().measured.*figure) {
      table.rows.push_back(with_comparison({family.name}, *comparison));
      against = comparison->against;
    }
  }
  if (!table.rows.empty()) {
    page.heading(fmt::format("{} against {}", title, against));
    page.table(table);
  }
}

}  // namespace

bool Family::exact() const {
  return std::ranges::all_of(members, [](const Member& member) { return member.measured.exact(); });
}

std::vector<Family> families_of(const Report& report) {
  std::vector<Family> families;
  for (const Result& result : report.results) {
    if (result.measured) {
      const auto known = std::ranges::find(families, result.family, &Family::name);
      Family& family =
          known != families.end() ? *known : families.emplace_back(Family{result.family});
      family.members.push_back({result, *result.measured});
    }
  }
  return families;
}

std::string verdict_line(const Report& report) {
  const std::string shard =
      report.shard ? fmt::format(" (shard {}/{})", report.shard->index, report.shard->count) : "";
  return fmt::format("{}: {}{}",
                     report.passed()          ? "PASSED"
                     : report.is_incomplete() ? "INCOMPLETE"
                                              : "FAILED",
                     counts_line(report), shard);
}

std::string counts_line(const Report& report) {
  std::vector<std::string> limits;
  for (const auto& [count, limit] :
       {std::pair(report.count_not_compared(), "not compared"),
        std::pair(report.count_held_to_ceiling(), "with no float64 model to check against")}) {
    if (count > 0) {
      limits.push_back(fmt::format("{} {}", count, limit));
    }
  }
  return fmt::format("{} passed{}, {} failed, {} skipped, in {}", report.count(Status::kPassed),
                     limits.empty() ? "" : " (" + join(limits) + ")", report.count(Status::kFailed),
                     report.count(Status::kSkipped), human_seconds(report.seconds));
}

Page summarise_briefly(const Report& report) {
  Page page;
  const std::vector<Family> families = families_of(report);
  if (report.command == "sweep") {
    add_sweep_tables(report, page);
  } else if (!families.empty()) {
    page.table(family_table(report, families));
    add_completions(families, page);
    add_op_tables(report, page);
  }
  add_skips(report, page);
  for (const std::string& note : report.notes) {
    page.paragraph("Note: " + note);
  }
  return page;
}

Page summarise(const Report& report, bool quotes_input) {
  Page page = summarise_briefly(report);
  add_variances(report, page);
  add_failures(report, quotes_input, page);
  for (const std::string& problem : report.problems) {
    page.paragraph("Problem: " + problem);
  }
  return page;
}

std::map<std::string, FamilyOverview> overview_of(const Report& report) {
  std::map<std::string, FamilyOverview> overviews;
  for (const Result& result : report.results) {
    FamilyOverview& overview = overviews[result.family];
    overview.backend = split(result.family, ',').front();
    overview.passed += result.status == Status::kPassed ? 1 : 0;
    overview.failed += result.status == Status::kFailed ? 1 : 0;
    overview.skipped += result.status == Status::kSkipped ? 1 : 0;
  }
  for (const Family& family : families_of(report)) {
    add_measurements(report, family, overviews.at(family.name));
  }
  return overviews;
}

void add_sweep_tables(const Report& report, Page& page) {
  const std::vector<Family> families = families_of(report);
  if (families.empty()) {
    return;
  }
  const Measurements& first = families.front().members.front().measured;
  const ModelInput input = first.input.value_or(ModelInput{});
  const PerplexityFigures perplexity = first.perplexity.value_or(PerplexityFigures{});
  page.paragraph(
      has_embeddings(families.front())
          ? fmt::format("{}; tokens: {}", input.model, with_commas(input.tokens))
          : fmt::format("{}, {} weights, {} cache; chunks: {}, tokens: {}, predictions scored: {}",
                        input.model, input.type, input.kv_type, perplexity.chunks.size(),
                        with_commas(input.tokens), with_commas(perplexity.predictions)));
  for (const Family& family : families) {
    add_family(report, family, page);
  }
  add_across_families(families, &Measurements::gap, "Gap between backends,", page);
  if (families.size() > 1 && input.type.starts_with('q') &&
      !families.back().members.front().result.setup.get("backend").empty()) {
    page.paragraph(
        "On quantised weights the exact kernels round activations to int8 and a library does not.\n"
        "That makes most of a gap between them, which is not the library's drift.");
  }
  add_across_families(families, &Measurements::accuracy, "Accuracy", page);
  if (!has_embeddings(families.front())) {
    page.paragraph(
        "The change in loss is the mean paired change in negative log-likelihood, with its "
        "standard\n"
        "error.");
  }
}

}  // namespace lockstep
