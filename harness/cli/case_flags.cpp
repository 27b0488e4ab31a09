#include "harness/cli/case_flags.h"

#include <algorithm>

#include <fnmatch.h>

#include "engine/base/strings.h"
#include "harness/cases/core_types.h"
#include "harness/cases/suite.h"
#include "harness/cli/setup_flags.h"
#include "harness/setup/axes.h"
#include "harness/support/process.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kUsualPatience = 600;

bool is_selected(const Arguments& arguments, const std::string& name) {
  const auto matches = [&](const std::string& pattern) {
    return name.find(pattern) != std::string::npos ||
           ::fnmatch(("*" + pattern + "*").c_str(), name.c_str(), 0) == 0;
  };
  const bool narrowed = arguments.has("--filter") || arguments.has("--case");
  return !narrowed || std::ranges::any_of(arguments.all("--filter"), matches) ||
         std::ranges::count(arguments.all("--case"), name) > 0;
}

std::string replay_command(const Arguments& arguments, const Case& subject,
                           const std::vector<std::string>& setups) {
  const std::string source = is_shipped(subject.file) ? subject.file.stem() : subject.file;
  std::vector<std::string> words = {arguments.program(), "run", source, "--case", subject.name};
  for (const std::vector<std::string>& more :
       {setup_words(setups), arguments.repeat({"--seed", "--kernel", "--golden", "--timeout"})}) {
    words.insert(words.end(), more.begin(), more.end());
  }
  return shell_join(words);
}

}  // namespace

Flag every_core_flag() {
  return {"--every-core", "", "", "Adds OpenBLAS under each core type, as `nightly` does"};
}

Flag timeout_flag() {
  return {
      "--timeout", "", "SECONDS",
      fmt::format(
          "A setup that finishes no step for this long hangs, and fails (default: {}; 0: never)",
          kUsualPatience)};
}

int64_t patience(const Arguments& arguments) {
  return arguments.count("--timeout", kUsualPatience, 0);
}

Flags case_flags(const std::string& usual_suite) {
  const Flags own = {
      {"suites", "", "SUITE|FILE",
       fmt::format("{}, or a case file (default: {})", join(suite_names()), usual_suite), false,
       true},
      {"--filter", "", "PATTERN",
       "Only cases whose name contains this; * matches anything; may be repeated", false, true},
      {"--case", "", "NAME", "Only the case of exactly this name; may be repeated", false, true},
      {"--require", "", "BACKEND,...",
       "Exits with 3 if this backend or engine is unavailable, rather than skip it", false, true},
      timeout_flag()};
  return own + grid_flags();
}

std::vector<Case> selected_cases(const Arguments& arguments, const std::string& usual_suite,
                                 bool every_core) {
  read_grids(arguments, {});  // A bad flag is an error even if no case is left for it.
  std::vector<Case> cases = read_cases(
      arguments.has("suites") ? arguments.all("suites") : std::vector{usual_suite}, registry());
  for (const std::string& name : arguments.all("--case")) {
    if (std::ranges::find(cases, name, &Case::name) == cases.end()) {
      refuse("--case: no case is called \"{}\"", printable(name));
    }
  }
  std::erase_if(cases, [&](const Case& subject) { return !is_selected(arguments, subject.name); });
  for (Case& subject : cases) {
    subject.grids = read_grids(arguments, subject.grids);
    if (every_core) {
      add_core_types(subject, registry());
    }
  }
  return cases;
}

RunOptions case_options(const Arguments& arguments) {
  RunOptions options{.context = {.registry = &registry(), .patience = patience(arguments)}};
  for (const std::string& list : arguments.all("--require")) {
    for (const std::string& name : split(list, ',')) {
      with_context("--require", [&] {
        const bool is_engine = lowercase(name) == "llama.cpp" || name.starts_with(kProgramPrefix);
        options.required.push_back(
            is_engine ? Setup().set("engine", name)
                      : Setup().set("backend", registry().find(lowercase(name)).name));
      });
    }
  }
  options.replay = [&arguments](const Case& subject, const std::vector<std::string>& setups) {
    return replay_command(arguments, subject, setups);
  };
  return options;
}

std::vector<std::string> setup_words(const std::vector<std::string>& setups) {
  std::vector<std::string> words;
  for (const std::string& setup : setups) {
    words.insert(words.end(), {"--setup", setup});
  }
  return words;
}

}  // namespace lockstep::cli
