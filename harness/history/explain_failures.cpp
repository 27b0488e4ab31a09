// Runs `explain` on the failures of a run, each in a process of its own.
#include <algorithm>
#include <cstdlib>
#include <random>

#include "engine/base/file.h"
#include "harness/explain/explain.h"
#include "harness/history/changes.h"
#include "harness/history/history.h"
#include "harness/run/results/folder.h"
#include "harness/support/files.h"
#include "harness/support/process.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A reference that is missing, or of other inputs, is no difference between two runs.
bool needs_explaining(const Result& result) {
  if (result.status != Status::kFailed || !result.measured) {
    return false;
  }
  const bool differs =
      result.measured->golden.value_or(GoldenState{}).state == GoldenStatus::kDiffers;
  const std::set<CheckKind> failed = result.failed_checks();
  return std::ranges::any_of(failed, [&](CheckKind check) {
    return check != CheckKind::kFrozen && (check != CheckKind::kGolden || differs);
  });
}

/// The failed results of one case and family that left numbers to explain.
struct Failure {
  CaseFamily place;
  std::vector<Result*> results;
  std::string symptoms;  ///< The same on two nights if the failure is.
};

std::vector<Failure> failures_in(Report& report) {
  std::vector<Failure> failures;
  for (Result& result : report.results) {
    if (!result.measured || !needs_explaining(result)) {
      continue;
    }
    const CaseFamily place(result.case_name, result.family);
    if (failures.empty() || failures.back().place != place) {
      failures.push_back({place});
    }
    failures.back().results.push_back(&result);
    failures.back().symptoms += fmt::format("{} {} {}\n", result.setup.to_string(),
                                            result.measured->digest, result.reason.value_or(""));
  }
  return failures;
}

void link(const Failure& failure, const ExplanationLink& explanation) {
  for (Result* result : failure.results) {
    result->explanation = explanation;
  }
}

void take_earlier(const std::vector<Failure>& failures, const fs::path& from, const fs::path& to) {
  Report earlier;
  try {
    earlier = read_finished(from);
  } catch (const InputError&) {
    return;  // The night's verdict says so.
  }
  std::map<CaseFamily, Failure> known;
  for (const Failure& failure : failures_in(earlier)) {
    known.emplace(failure.place, failure);
  }
  for (const Failure& failure : failures) {
    const auto same = known.find(failure.place);
    if (same == known.end() || same->second.symptoms != failure.symptoms) {
      continue;
    }
    const std::optional<ExplanationLink>& explanation = same->second.results.front()->explanation;
    if (explanation && path_exists(from / explanation->folder)) {
      copy_files(from / explanation->folder, to / explanation->folder);
      link(failure, *explanation);
    }
  }
}

/// If not all can be explained, every case and every family should get its turn early.
void put_variety_first(std::vector<Failure>& failures) {
  std::map<std::string, int64_t> of_case;
  std::map<std::string, int64_t> of_family;
  std::map<CaseFamily, int64_t> turns;
  for (const Failure& failure : failures) {
    turns[failure.place] =
        std::min(of_case[failure.place.first]++, of_family[failure.place.second]++);
  }
  std::ranges::stable_sort(failures, {},
                           [&](const Failure& failure) { return turns.at(failure.place); });
}

/// Whether its weights and inputs follow from a seed, and so are nobody's secret.
bool is_synthetic(const Case& test_case) {
  if (const auto* op = std::get_if<OpCase>(&test_case.spec)) {
    return !op->stored;
  }
  const auto& spec = std::get<ModelCase>(test_case.spec);
  const auto* scenario = std::get_if<Scenario>(&spec.input);
  return spec.model.starts_with("synth:") &&
         (scenario != nullptr ? scenario->prompt.index() == 0
                              : std::holds_alternative<RandomSequences>(spec.input));
}

/// In the child. It works inside the folder, so that the commands that it proposes still hold when
/// that has been moved. It sends one line: the verdict, or after a failure the cause.
int explain_here(const Report& report, const CaseFamily& place, const fs::path& folder,
                 const ExplainFailuresOptions& settings, int descriptor) {
  try {
    ExplainRequest request = request_about(report, place.first, place.second);
    request.notes.emplace_back("The commands here are to be run in this explanation's folder.");
    const bool on_path = settings.program.find('/') == std::string::npos;
    const ExplainOptions options{
        .registry = settings.registry,
        .forced_kernel = request.forced_kernel,
        .timeout = settings.timeout,
        .folder = settings.keeps_weights || is_synthetic(request.test_case)
                      ? std::optional<fs::path>(".")
                      : std::nullopt,
        .program =
            on_path ? settings.program : fs::absolute(settings.program).lexically_normal().string(),
        .on_progress = [](double /*share*/, const std::string& /*step*/) { heartbeat(); }};
    make_folder(folder);
    fs::current_path(folder);
    const Explanation explanation = explain_case(request, options);
    write_explanation(explanation, ".");
    write_line(descriptor, std::string(name_of(explanation.verdict)));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    write_line(descriptor, error.what());
    return EXIT_FAILURE;
  }
}

void explain_failure(Report& report, const Failure& failure, const fs::path& folder,
                     const ExplainFailuresOptions& settings) {
  const CaseFamily& place = failure.place;
  // Shards and nights must not clash, and a page that is sent on shows this name.
  std::random_device random;
  const std::string name = fmt::format("explanations/{:08x}{:08x}", random(), random());
  std::string answer;
  const ExitStatus status = run_forked(
      [&](int descriptor) {
        return explain_here(report, place, folder / name, settings, descriptor);
      },
      [&](const std::string& line) { answer = line; }, settings.timeout);
  if (!status.ok()) {
    fs::remove_all(folder / name);
    const std::string end = status.hung ? "it hung" : "it ended with " + status.describe();
    report.note(fmt::format("{} on {} could not be explained: {}", place.first, place.second,
                            answer.empty() ? end : answer));
    return;
  }
  link(failure, {name, answer});
  try {
    draw_report({folder / name});
  } catch (const Unavailable&) {
    report.note(
        "The explanations have no pages, for want of Python; each has its explanation.txt.");
  }
}

}  // namespace

void explain_failures(Report& report, const fs::path& folder,
                      const ExplainFailuresOptions& settings) {
  std::vector<Failure> failures = failures_in(report);
  const auto is_explained = [](const Failure& failure) {
    return failure.results.front()->explanation.has_value();
  };
  std::erase_if(failures, is_explained);
  if (settings.earlier && !failures.empty()) {
    take_earlier(failures, *settings.earlier, folder);
    std::erase_if(failures, is_explained);
  }
  put_variety_first(failures);
  if (std::ssize(failures) > settings.most) {
    report.note(fmt::format(
        "Past --max-explanations, {} failures were not explained; `lockstep explain DIR CASE` "
        "explains one.",
        std::ssize(failures) - settings.most));
    failures.resize(settings.most);
  }
  Progress progress("explain");
  double done = 0;
  for (const Failure& failure : failures) {
    progress.update(done++ / static_cast<double>(failures.size()), failure.place.first);
    explain_failure(report, failure, folder, settings);
  }
}

}  // namespace lockstep
