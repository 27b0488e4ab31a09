// Chooses what to explain: a case from a folder of results or a file, and a window of its input.
#include <algorithm>
#include <set>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "harness/explain/steps.h"
#include "harness/run/case_input.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/json.h"
#include "harness/support/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_choice(const std::string& source, const std::string& name,
                                const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> shown;
  for (const std::string& known : names) {
    if (shown.size() < kMostShown && known.find(name) != std::string::npos) {
      shown.push_back(printable(known));
    }
  }
  const std::string hint = shown.empty() ? "" : ", such as " + join(shown);
  if (name.empty()) {
    refuse("{}: name one of its {} cases{}", source, names.size(), hint);
  }
  refuse("{}: no case is called \"{}\"; give a whole name{}", source, printable(name), hint);
}

std::string choose_case(const std::string& source, const std::string& name,
                        const std::vector<std::string>& names) {
  if (name.empty() && names.size() == 1) {
    return names.front();
  }
  if (std::ranges::find(names, name) == names.end()) {
    refuse_choice(source, name, names);
  }
  return name;
}

/// Of the failed ones, if no name is given and some have failed.
std::vector<std::string> case_names(const Report& report, bool named) {
  const bool only_failed = !named && report.count(Status::kFailed) > 0;
  std::set<std::string> names;
  for (const Result& result : report.results) {
    if (!only_failed || result.status == Status::kFailed) {
      names.insert(result.case_name);
    }
  }
  return {names.begin(), names.end()};
}

/// A failure first, then the largest drift, then the largest gap.
auto urgency(const Result& result) {
  const auto size = [](const Comparison& comparison) {
    const Difference& difference = comparison.difference;
    return std::pair(difference.differing > 0, difference.relative);
  };
  const bool failed = result.status == Status::kFailed;
  const bool weighed = result.measured && !failed;
  return std::tuple(failed, result.measured.has_value(),
                    size(weighed ? result.measured->drift : Comparison{}),
                    size(weighed ? result.measured->gap.value_or(Comparison{}) : Comparison{}));
}

/// What a result differed from; or else another that ran, one that passed if there is one.
Setup counterpart(const Result& result, const std::vector<Result>& results) {
  if (const std::optional<Measurements>& measured = result.measured) {
    for (const Comparison& comparison : {measured->drift, measured->gap.value_or(Comparison{})}) {
      if (comparison.difference.differing > 0) {
        return Setup::parse(comparison.against);
      }
    }
  }
  const auto fitness = [&](const Result& other) {
    return std::tuple(other.measured.has_value(), other.setup.program() == result.setup.program(),
                      other.setup != result.setup, other.status == Status::kPassed);
  };
  return std::ranges::max_element(results, {}, fitness)->setup;
}

/// The entry of a night's changes.json, if the case has regressed there with no failed check.
std::optional<JsonValue> growth_since_last_night(const fs::path& folder, const std::string& name) {
  if (!path_exists(folder / "changes.json")) {
    return std::nullopt;
  }
  const JsonValue document = JsonValue::read(folder / "changes.json");
  for (const JsonValue& change : document["changes"].list()) {
    if (change["case"].text() == name && change["kind"].text() == "drift_grew" &&
        change["regression"].flag()) {
      return change;
    }
  }
  return std::nullopt;
}

ExplainRequest from_results(const fs::path& folder, const std::string& name) {
  const Report report = read_results(JsonValue::read(folder / "results.json"));
  const std::string chosen = choose_case(folder, name, case_names(report, !name.empty()));
  const std::optional<JsonValue> growth = growth_since_last_night(folder, chosen);
  const std::optional<std::string> family = growth && report.count(Status::kFailed) == 0
                                                ? std::optional((*growth)["family"].text())
                                                : std::nullopt;
  ExplainRequest request =
      with_context(folder.string(), [&] { return request_about(report, chosen, family); });
  if (growth && !request.moved) {
    request.moved = {Verdict::kUnexplained, (*growth)["detail"].text()};
  }
  return request;
}

/// Throws Unavailable if the machine can run none.
std::vector<Grid::Point> runnable_points(const Case& test_case, const BackendRegistry& registry) {
  const Engines engines({&registry});
  std::vector<Grid::Point> points;
  std::string reason;
  for (const Grid& grid : test_case.grids) {
    for (const Grid::Point& point : grid.points()) {
      try {
        engines.check_present(point.setup);
        points.push_back(point);
      } catch (const Unavailable& error) {
        reason = error.what();
      }
    }
  }
  return points.empty() ? throw Unavailable(reason) : points;
}

ExplainRequest from_cases(const std::string& source, const std::string& name,
                          const BackendRegistry& registry) {
  const std::vector<Case> cases = read_cases({source}, registry);
  std::vector<std::string> names(cases.size());
  std::ranges::transform(cases, names.begin(), &Case::name);
  const Case& test_case = *std::ranges::find(cases, choose_case(source, name, names), &Case::name);
  // Of the words that stand for several batch sizes, the smallest and the largest.
  const auto batch = [](const std::string& word, bool largest) {
    const bool all = word == "all" || (word == "edges" && largest);
    return all ? std::to_string(1 << 24) : std::to_string(parse_integer(word).value_or(1));
  };
  const std::vector<Grid::Point> points = runnable_points(test_case, registry);
  Grid::Point first = points.front();
  // A scenario has its two sides in itself, so one setup serves for both.
  Grid::Point last = test_case.is_scenario() ? first : points.back();
  return {.test_case = test_case,
          .setups = {first.setup.set("batch", batch(first.batches.front(), false)),
                     last.setup.set("batch", batch(last.batches.back(), true))}};
}

/// A side that fails differs too.
bool logits_differ(const Workload& window, Both<Setup> setups, Engines& engines,
                   const ExplainOptions& options) {
  if (setups[0].batch() < setups[1].batch()) {
    std::swap(setups[0], setups[1]);  // The slower one can then stop early.
  }
  const Both<Workload> workloads = {window, window};
  ExplainContext context(workloads, engines, options);
  context.progress(0, "comparing " + window.name);
  try {
    return !context.agree(context.side(setups[0]), context.side(setups[1]), Watch::Nodes::kResults);
  } catch (const EngineFailure&) {
    return true;
  }
}

}  // namespace

ExplainRequest request_about(const Report& report, const std::string& name,
                             const std::optional<std::string>& family) {
  std::vector<Result> results;
  std::ranges::copy_if(report.results, std::back_inserter(results),
                       [&](const Result& result) { return result.case_name == name; });
  const Result& result = *std::ranges::max_element(results, {}, [&](const Result& candidate) {
    return std::pair(candidate.family == family, urgency(candidate));
  });
  const std::string reason = result.reason.value_or("");
  if (!result.measured) {
    refuse("{} left no numbers to explain ({}){}", printable(name), reason,
           result.replay ? "; replay it with: " + *result.replay : "");
  }
  const auto record = std::ranges::find(report.cases, name, &CaseRecord::name);
  if (record == report.cases.end()) {
    refuse("there is no entry for {} among its cases", printable(name));
  }
  const JsonValue entry = JsonValue::parse(record->entry, "the case " + printable(name));
  ExplainRequest request{read_entry(entry, "results.json", {}).front(),
                         report.seed,
                         report.forced_kernel.value_or(""),
                         {counterpart(result, results), result.setup}};
  for (Setup& setup : request.setups) {
    setup = setup.with_paths_from(report.directory);
  }
  if (result.status == Status::kFailed) {
    request.notes.push_back("The recorded result failed with " + reason + ".");
  }
  request.chunk = result.measured->failed_chunk;
  const std::set<CheckKind> failed = result.failed_checks();
  const GoldenState golden = result.measured->golden.value_or(GoldenState{});
  if (failed.contains(CheckKind::kMovement) || failed.contains(CheckKind::kGrowth) ||
      (failed.contains(CheckKind::kGolden) && golden.state == GoldenStatus::kDiffers)) {
    const bool is_large = golden.movement && !golden.movement->is_rounding();
    request.moved = {is_large ? Verdict::kUnexplained : Verdict::kDifferent,
                     reason.substr(reason.find(' ') + 1)};
  }
  return request;
}

ExplainRequest find_request(const std::string& source, const std::string& name,
                            const BackendRegistry& registry) {
  const fs::path path = source;
  if (path.filename() == "results.json") {
    return from_results(path.has_parent_path() ? path.parent_path() : ".", name);
  }
  if (!is_folder(path)) {
    return from_cases(source, name, registry);
  }
  const bool is_explanation =
      !path_exists(path / "results.json") && path_exists(path / "case.json");
  return is_explanation ? from_cases(path / "case.json", name, registry) : from_results(path, name);
}

Explanation explain_case(const ExplainRequest& request, ExplainOptions options) {
  Case test_case = request.test_case;
  std::vector<std::string> notes = request.notes;
  if (auto* model = std::get_if<ModelCase>(&test_case.spec)) {
    options.whole_evaluations = model->every_node;
    if (model->backward && std::exchange(model->backward->steps, 0) > 0) {
      notes.insert(notes.begin(), "These are the gradients of the first step alone.");
    }
  }
  const Both<Setup>& setups = request.setups;
  Engines engines(options.engine_options());
  const CaseInput input(test_case, request.seed, engines, setups);
  const int64_t count = input.chunks_per_batch(std::max(setups[0].batch(), setups[1].batch()));
  const int64_t windows = ceil_div(input.chunks(), count);
  // The longest chunk comes first, since a fault may need a late position.
  const auto window_after = [&](int64_t tried) {
    return input.window(
        (request.chunk.value_or(input.longest_chunk()) / count + tried) % windows * count, count);
  };
  int64_t tried = 0;
  while (!request.chunk && windows > 1 && tried < windows &&
         !logits_differ(window_after(tried), setups, engines, options)) {
    ++tried;
  }
  const Workload window = window_after(tried);
  Explanation explanation =
      explain({input.plain().value_or(window), window}, setups, engines, options);
  if (request.moved && explanation.passed()) {
    explanation.verdict = request.moved->first;
    explanation.moved = request.moved->second;
  }
  std::ranges::copy(notes, std::back_inserter(explanation.notes));
  return explanation;
}

}  // namespace lockstep
