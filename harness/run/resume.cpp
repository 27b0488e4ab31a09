#include "harness/run/resume.h"

#include <algorithm>
#include <cstdlib>

#include "harness/outside/engine.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

/// The facts of each backend that the results' families use now, and of their libraries together.
std::set<Facts> facts_now(std::span<const Journal::Entry> entries, const RunContext& context) {
  std::set<Facts> facts;
  std::set<std::string> families;
  for (const Journal::Entry& entry : entries) {
    for (const Result& result : entry.outcome.results) {
      if (!result.measured || !families.insert(result.family).second) {
        continue;
      }
      if (result.setup.is_outside()) {
        facts.insert(Engine(result.setup, context.patience).description().facts);
        continue;
      }
      const Runtime runtime(*context.registry, result.setup.runtime_options());
      Facts libraries;
      for (const auto& [name, backend] : runtime.backends()) {
        facts.insert(backend.environment);
        if (backend.promise == Promise::kBounded) {
          libraries.insert(backend.environment.begin(), backend.environment.end());
        }
      }
      facts.insert(libraries);
    }
  }
  return facts;
}

}  // namespace

bool same_libraries(std::span<const Journal::Entry> entries, const RunContext& context) {
  const auto check = [&](int /*descriptor*/) {
    try {
      const std::set<Facts> now = facts_now(entries, context);
      const auto is_current = [&](const Journal::Entry& entry) {
        return std::ranges::all_of(entry.outcome.libraries, [&](const auto& library) {
          return now.contains(library.second);
        });
      };
      return std::ranges::all_of(entries, is_current) ? EXIT_SUCCESS : EXIT_FAILURE;
    } catch (const std::exception&) {
      return EXIT_FAILURE;
    }
  };
  // Only a child may load a library.
  return run_forked(
             check, [](const std::string& /*line*/) {}, context.patience)
      .ok();
}

}  // namespace lockstep
