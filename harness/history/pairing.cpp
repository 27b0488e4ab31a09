#include "harness/history/pairing.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/base/strings.h"
#include "harness/setup/secrets.h"

namespace lockstep {
namespace {

using Results = std::vector<const Result*>;

/// Each round of pairing ignores another subset of these, and comes after the subsets of that one.
constexpr std::array<std::string_view, 5> kMachineAxes = {"isa", "blas-library", "threads",
                                                          "blas-core", "tensor-split"};

struct CaseResults {
  Results before;
  Results after;
  Results skipped;
};

std::string key_of(Setup setup, size_t ignored) {
  for (size_t axis = 0; axis < kMachineAxes.size(); ++axis) {
    if ((ignored >> axis & 1U) != 0) {
      setup = setup.without(kMachineAxes.at(axis));
    }
  }
  return hidden(setup).to_string();
}

/// From each earlier result that has a partner to that partner.
std::map<const Result*, const Result*> pair_up(Results before, Results after) {
  std::map<const Result*, const Result*> partners;
  for (size_t ignored = 0; ignored < 1U << kMachineAxes.size() && !before.empty() && !after.empty();
       ++ignored) {
    std::map<std::string, std::pair<Results, Results>> candidates;
    for (const Result* result : std::exchange(before, {})) {
      candidates[key_of(result->setup, ignored)].first.push_back(result);
    }
    for (const Result* result : std::exchange(after, {})) {
      candidates[key_of(result->setup, ignored)].second.push_back(result);
    }
    for (const auto& [key, sides] : candidates) {
      if (sides.first.size() == 1 && sides.second.size() == 1) {
        partners[sides.first.front()] = sides.second.front();
      } else {
        before.insert(before.end(), sides.first.begin(), sides.first.end());
        after.insert(after.end(), sides.second.begin(), sides.second.end());
      }
    }
  }
  return partners;
}

std::vector<PairedCase> pair_case(const std::string& name, const CaseResults& results) {
  std::vector<PairedCase> paired_cases;
  const auto paired_of = [&](const std::string& family) -> PairedCase& {
    const auto known = std::ranges::find(paired_cases, family, &PairedCase::family);
    return known != paired_cases.end() ? *known
                                       : paired_cases.emplace_back(PairedCase{name, family});
  };
  for (const Result* result : results.after) {
    paired_of(result->family).after.push_back(result);
  }
  const std::map<const Result*, const Result*> partners = pair_up(results.before, results.after);
  std::map<std::string, std::string> renamed;
  for (const auto& [before, after] : partners) {
    renamed[before->family] = after->family;
  }
  for (const Result* result : results.before) {
    const auto partner = partners.find(result);
    if (partner != partners.end()) {
      PairedCase& paired = paired_of(partner->second->family);
      paired.before.push_back(result);
      paired.pairs.push_back({*result, *partner->second});
    } else {
      PairedCase& paired =
          paired_of(renamed.try_emplace(result->family, result->family).first->second);
      paired.before.push_back(result);
      paired.lost.push_back(result);
    }
  }
  for (PairedCase& paired : paired_cases) {
    paired.skipped = results.skipped;
    paired.case_ran = !results.after.empty();
  }
  return paired_cases;
}

using EnvironmentChanges = std::vector<EnvironmentChange>;
using KeyPair = std::pair<std::string, std::string>;

std::string fact_in(const Facts& facts, const std::string& name) {
  const auto found = facts.find(name);
  return found == facts.end() ? "" : found->second;
}

EnvironmentChanges differences(const std::string& what, const Facts& before, const Facts& after) {
  Facts all = before;
  all.insert(after.begin(), after.end());
  EnvironmentChanges changes;
  for (const auto& entry : all) {
    const std::string& fact = entry.first;
    if (fact_in(before, fact) != fact_in(after, fact)) {
      changes.push_back({what, fact, fact_in(before, fact), fact_in(after, fact)});
    }
  }
  return changes;
}

Facts machine_facts(const Report& report) {
  const Environment& machine = report.environment;
  const std::set<std::string> processors = processors_of(report);
  return {{"processor", join({processors.begin(), processors.end()}, " and ")},
          {"system", machine.system},
          {"cores", std::to_string(machine.cores)},
          {"instruction sets", join(machine.isas, " ")}};
}

Facts program_facts(const Environment& program) {
  return {{"version", program.lockstep},
          {"numerics version", std::to_string(program.numerics)},
          {"compiler", program.compiler}};
}

EnvironmentChanges between(const Report& before, const Report& after, const KeyPair& keys) {
  if (!before.libraries.contains(keys.first) || !after.libraries.contains(keys.second)) {
    return {};
  }
  const Facts& earlier = before.libraries.at(keys.first);
  const Facts& later = after.libraries.at(keys.second);
  const std::string library = fact_in(later, "library");
  EnvironmentChanges changes =
      differences(library.empty() ? fact_in(later, "hardware") : library, earlier, later);
  // A configuration repeats the version and the core type.
  const bool says_more = changes.size() == 1;
  std::erase_if(changes, [&](const EnvironmentChange& change) {
    return change.fact == "configuration" && !says_more;
  });
  // An engine without backends names its environment itself.
  std::set<std::string> backends;
  for (const Result& result : after.results) {
    if (!changes.empty() && result.setup.get("backend").empty() && result.measured &&
        result.measured->environment == keys.second) {
      backends.insert(split(result.family, ',').front());
    }
  }
  if (backends.empty()) {
    backends.insert(backend_of_environment(keys.second));
  }
  for (EnvironmentChange& change : changes) {
    change.backends.assign(backends.begin(), backends.end());
  }
  return changes;
}

std::optional<KeyPair> keys_of(const ResultPair& pair) {
  const auto key = [](const Result& result) {
    return result.measured ? result.measured->environment.value_or("") : "";
  };
  if (key(pair.before).empty() || key(pair.after).empty()) {
    return std::nullopt;
  }
  return KeyPair(key(pair.before), key(pair.after));
}

/// An exact backend's results name no environment, so its GPUs pair by the backend's name.
void add_devices(const Report& before, const Report& after, std::set<KeyPair>& keys) {
  for (const auto& [later, facts] : after.libraries) {
    for (const auto& [earlier, unused] : before.libraries) {
      const bool replaced = !after.libraries.contains(earlier) && !before.libraries.contains(later);
      if (!facts.contains("library") && (earlier == later || replaced) &&
          backend_of_environment(earlier) == backend_of_environment(later)) {
        keys.emplace(earlier, later);
      }
    }
  }
}

}  // namespace

std::vector<PairedCase> pair_runs(const Report& before, const Report& after) {
  std::vector<std::string> order;
  std::map<std::string, CaseResults> cases;
  const auto results_of = [&](const Result& result) -> CaseResults& {
    const auto [entry, is_new] = cases.try_emplace(result.case_name);
    if (is_new) {
      order.push_back(result.case_name);
    }
    return entry->second;
  };
  for (const Result& result : after.results) {
    CaseResults& results = results_of(result);
    (result.status == Status::kSkipped ? results.skipped : results.after).push_back(&result);
  }
  for (const Result& result : before.results) {
    if (result.status != Status::kSkipped) {
      results_of(result).before.push_back(&result);
    }
  }
  std::vector<PairedCase> paired_cases;
  for (const std::string& name : order) {
    std::ranges::move(pair_case(name, cases.at(name)), std::back_inserter(paired_cases));
  }
  return paired_cases;
}

std::set<std::string> processors_of(const Report& report) {
  std::set<std::string> processors = {report.environment.processor};
  for (const ShardMachine& machine : report.machines) {
    processors.insert(machine.processor);
  }
  return processors;
}

EnvironmentChanges library_changes(const Report& before, const Report& after,
                                   const ResultPair& pair) {
  const std::optional<KeyPair> keys = keys_of(pair);
  return keys ? between(before, after, *keys) : EnvironmentChanges{};
}

EnvironmentChanges environment_changes(const Report& before, const Report& after,
                                       const std::vector<PairedCase>& paired_cases) {
  std::set<KeyPair> keys;
  for (const PairedCase& paired : paired_cases) {
    for (const ResultPair& pair : paired.pairs) {
      if (const std::optional<KeyPair> found = keys_of(pair)) {
        keys.insert(*found);
      }
    }
  }
  add_devices(before, after, keys);

  EnvironmentChanges changes;
  for (const KeyPair& pair : keys) {
    for (const EnvironmentChange& change : between(before, after, pair)) {
      const bool is_processor = change.after == after.environment.processor;  // Listed below.
      if (!is_processor &&
          std::ranges::count(changes, change.to_string(), &EnvironmentChange::to_string) == 0) {
        changes.push_back(change);
      }
    }
  }
  std::ranges::copy(differences("machine", machine_facts(before), machine_facts(after)),
                    std::back_inserter(changes));
  std::ranges::copy(
      differences("Lockstep", program_facts(before.environment), program_facts(after.environment)),
      std::back_inserter(changes));
  return changes;
}

}  // namespace lockstep
