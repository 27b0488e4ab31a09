#include "harness/results/result.h"

#include <algorithm>

#include "engine/base/error.h"

namespace lockstep {

void Result::check(const std::string& name, const std::string& failure) {
  if (!measured) {
    assertion_failed("only a setup that ran can be checked", __FILE__, __LINE__);
  }
  measured->checks.push_back(
      {name, failure.empty(), failure.empty() ? std::nullopt : std::optional(failure)});
  if (status == Status::kFailed) {
    return;
  }
  status = failure.empty() ? Status::kPassed : Status::kFailed;
  if (!failure.empty()) {
    reason = fmt::format("{}: {}", name, failure);
  }
}

void Report::add(Outcome outcome) {
  libraries.merge(outcome.libraries);
  for (const std::string& kernel : outcome.offered_kernels) {
    kernels.try_emplace(kernel, 0);
  }
  for (const std::string& text : outcome.notes) {
    note(text);
  }
  for (Result& result : outcome.results) {
    if (result.measured) {
      for (const std::string& kernel : result.measured->kernels) {
        ++kernels[kernel];
      }
    }
    results.push_back(std::move(result));
  }
}

void Report::note(const std::string& text) {
  if (std::ranges::find(notes, text) == notes.end()) {
    notes.push_back(text);
  }
}

int64_t Report::count(Status status) const {
  return std::ranges::count(results, status, &Result::status);
}

bool Report::passed() const {
  return problems.empty() && count(Status::kFailed) == 0 && count(Status::kPassed) > 0;
}

}  // namespace lockstep
