#include "harness/run/setups.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/runtime/fused_ops.h"
#include "engine/runtime/placement.h"

namespace lockstep {
namespace {

void sort_into_families(std::vector<Result>& results) {
  for (auto first = results.begin(); first != results.end();) {
    const std::string family = first->family;
    const auto end = std::stable_partition(
        first, results.end(), [&](const Result& result) { return result.family == family; });
    const auto smallest = std::ranges::min_element(
        first, end, {}, [](const Result& result) { return result.setup.batch(); });
    std::rotate(first, smallest, smallest + 1);
    first = end;
  }
}

std::string inexactness(const Measurements& measured, const Setup& reference) {
  const bool drifts = measured.drift.difference.differing > 0;
  const Comparison& comparison = drifts || !measured.gap ? measured.drift : *measured.gap;
  const Difference& difference = comparison.difference;
  if (!difference.first) {
    return fmt::format("the bits are not those of {}", reference.to_string());
  }
  return fmt::format(
      "{} of {} values differ from {}, by up to {} ulps; value {} is {:.9g}, not {:.9g}",
      with_commas(difference.differing), with_commas(difference.values), comparison.against,
      with_commas(difference.max_ulps), difference.first->index, difference.first->value,
      difference.first->reference);
}

/// Even a library gets the same calls whatever the plan's switches, and so must give the same bits.
void check_plans(std::vector<Result>& results) {
  std::map<std::string, std::pair<Setup, std::string>> firsts;
  for (Result& result : results) {
    const std::optional<Measurements>& measured = result.measured;
    if (!measured || measured->exact()) {
      continue;
    }
    const std::string key = result.setup.without_schedule().to_string();
    const auto [first, added] = firsts.try_emplace(key, result.setup, measured->digest);
    if (const auto& [setup, digest] = first->second; !added) {
      result.check(CheckKind::kPlan, digest == measured->digest
                                         ? ""
                                         : "the bits are not those of " + setup.to_string());
    }
  }
}

/// Holds every exact result to the first one of its program.
void check_exact(std::vector<Result>& results) {
  std::map<std::string, std::pair<Setup, const Measurements*>> firsts;  // By program.
  for (Result& result : results) {
    if (!result.measured || !result.measured->exact()) {
      continue;
    }
    const Measurements& measured = *result.measured;
    const auto [entry, added] = firsts.try_emplace(result.setup.program(), result.setup, &measured);
    if (const auto& [setup, first] = entry->second; !added) {
      const bool same =
          measured.digest == first->digest && measured.layer_digests == first->layer_digests;
      result.check(CheckKind::kExact, same ? "" : inexactness(measured, setup));
    }
  }
}

}  // namespace

std::vector<Setup> setups_of(const Case& test_case) {
  std::vector<Setup> setups;
  for (const Grid& grid : test_case.grids) {
    std::ranges::transform(grid.points(), std::back_inserter(setups), &Grid::Point::setup);
  }
  return setups;
}

CaseSetups::CaseSetups(const Case& test_case, const CaseInput& input, const RunContext& context,
                       Engines& engines)
    : case_(test_case),
      widest_(input.widest()),
      batch_multiple_(input.batch_multiple()),
      context_(context),
      engines_(engines) {
  std::vector<Result> skipped;
  for (const Grid& grid : test_case.grids) {
    for (const Grid::Point& point : grid.points()) {
      add_point(point, skipped);
    }
  }
  sort_into_families(outcome_.results);
  runnable_ = outcome_.results.size();
  for (const Result& crash : context.crashes) {
    if (crash.case_name == test_case.name) {
      skip_family(crash.family, crash.reason.value_or("").starts_with("hang:"), 0);
      std::ranges::replace(outcome_.results, crash.setup, crash, &Result::setup);
    }
  }
  outcome_.results.insert(outcome_.results.end(), skipped.begin(), skipped.end());
  note_idle_choices();
}

void CaseSetups::add_point(const Grid::Point& point, std::vector<Result>& skipped) {
  const auto leave_out = [&](Status status, const std::string& reason) {
    for (const std::string& choice : split(point.setup.to_string(), ',')) {
      obeyed_[choice] = true;  // For all we know; the result gives the real reason.
    }
    if (seen_.insert(point.setup.to_string()).second) {
      skipped.push_back(blank_result(point.setup));
      skipped.back().status = status;
      skipped.back().reason = reason;
    }
  };
  try {
    if (const auto hung = context_.hangs.find(point.setup.family());
        hung != context_.hangs.end() && std::ssize(hung->second) >= kMostHangs &&
        !hung->second.contains(case_.name)) {
      throw Unavailable(
          fmt::format("{} hung in {} earlier cases", point.setup.family(), kMostHangs));
    }
    add_setups(point);
  } catch (const Unavailable& error) {
    leave_out(Status::kSkipped, error.what());
  } catch (const EngineFailure& error) {
    leave_out(Status::kFailed, error.what());
  } catch (const InputError& error) {
    if (!context_.bad_case_fails) {
      throw;
    }
    leave_out(Status::kFailed, error.what());
  }
}

void CaseSetups::add_setups(const Grid::Point& point) {
  const std::shared_ptr<Engine> engine = engines_.open(point.setup);
  if (!case_.has_model() || case_.has_gradients()) {
    engine->require(case_.has_model() ? Capability::kGradients : Capability::kOps);
  }
  const std::vector<std::string>& op_devices = engine->description().op_devices;
  if (!case_.has_model() && !std::get<OpCase>(case_.spec).stored && !op_devices.empty() &&
      point.setup.get("devices").empty()) {
    for (const std::string& device : op_devices) {
      add_setups({Setup(point.setup).set("devices", device), point.batches});
    }
    return;
  }
  const std::vector<std::string> idle = engine->idle_choices();
  for (const std::string& choice : split(point.setup.to_string(), ',')) {
    obeyed_[choice] = obeyed_[choice] || std::ranges::count(idle, choice) == 0;
  }
  for (const Kernel* kernel : engine->kernels()) {
    if (case_.has_model() || !fused::is_fused(kernel->op)) {
      offered_kernels_.insert(kernel->name);
    }
  }
  const std::map<std::string, Facts>& devices = engine->description().devices;
  outcome_.libraries.insert(devices.begin(), devices.end());

  const Setup in_effect = engine->setup_in_effect();
  for (const std::string& word : point.batches) {
    for (const int64_t batch : batches_for(word, *engine)) {
      if (batch > widest_) {
        note(case_.file.empty()
                 ? fmt::format("The input has only {0} tokens, so batch {1} ran as batch {0}.",
                               widest_, batch)
                 : "Some cases have fewer tokens than a batch asked for, and ran as one batch of "
                   "them all. Each result has the batch in effect.");
      }
      const Setup setup = (case_.has_model() ? Setup(in_effect) : in_effect.without_schedule())
                              .set("batch", std::to_string(batch))
                              .with_batch_cut(widest_, batch_multiple_);
      if (seen_.insert(setup.to_string()).second) {
        outcome_.results.push_back(blank_result(setup));
      }
    }
  }
}

/// "edges" has both sides of each tile and dispatch threshold that the engine tells.
std::vector<int64_t> CaseSetups::batches_for(const std::string& word, const Engine& engine) const {
  if (word != "edges") {
    return {parse_integer(word).value_or(widest_)};
  }
  std::set<int64_t> batches = {1, 2, 3, 4, 5, 6, 7, 8, 9, widest_};
  for (int64_t power = 16; power < widest_; power *= 2) {
    batches.insert(power);
  }
  for (const Kernel* kernel : engine.kernels()) {
    std::vector<int64_t> edges = kernel->token_tiles;
    edges.push_back(kernel->max_tokens);
    for (const int64_t edge : edges) {
      if ((case_.has_model() || case_.subject() == kernel->op) && edge <= widest_) {
        batches.insert({max64(edge - 1, 1), edge, edge + 1});
      }
    }
  }
  return {batches.begin(), batches.upper_bound(widest_)};
}

Result CaseSetups::blank_result(const Setup& setup) const {
  return {case_.name, case_.subject(), setup, setup.family()};
}

void CaseSetups::note_idle_choices() {
  const bool ran_only_programs = std::ranges::all_of(
      outcome_.results, [](const Result& result) { return result.setup.names_program(); });
  std::set<std::string> idle;
  for (const auto& [choice, obeyed] : obeyed_) {
    // A suite names instruction sets for our own engine, which the user may have left out.
    if (!obeyed && (!choice.starts_with("isa=") || case_.file.empty() || !ran_only_programs)) {
      idle.insert(choice + " had no effect: no backend that ran uses it.");
    }
  }
  for (const Setup& setup : case_.has_model() ? std::vector<Setup>{} : setups_of(case_)) {
    const Placement placement(setup.get("place"));
    for (const PlaceRule& rule : placement.rules()) {
      if (rule.first_layer != kNoLayer || std::ranges::count(op_names(), rule.selector) == 0) {
        idle.insert(fmt::format(
            "The rule {} had no effect on op cases, which have neither roles nor layers.",
            rule.text));
      }
    }
  }
  outcome_.notes.insert(outcome_.notes.end(), idle.begin(), idle.end());
}

void CaseSetups::skip_family(const std::string& family, bool hung, size_t first) {
  for (Result& result : std::span(outcome_.results).first(runnable_).subspan(first)) {
    if (result.family == family) {
      result.reason =
          fmt::format("another setup of {} {} in the same case", family, hung ? "hung" : "crashed");
    }
  }
}

void CaseSetups::attempt(size_t index, double share,
                         const std::function<void(const Side&)>& measure) {
  Result& result = (*this)[index];
  if (!alive(index)) {
    return;
  }
  if (context_.on_setup) {
    context_.on_setup(result.setup, share);
  }
  try {
    measure({result.setup, engines_.open(result.setup)});
  } catch (const InputError&) {
    throw;
  } catch (const Unsupported& error) {
    result.reason = error.what();
  } catch (const Unavailable& error) {
    result.reason = error.what();
    result.incomplete = true;
  } catch (const std::bad_alloc&) {
    result.reason = "the machine ran out of memory";
    result.incomplete = true;
  } catch (const std::exception& error) {
    result.status = Status::kFailed;
    result.reason = error.what();
    if (const auto* failure = dynamic_cast<const EngineFailure*>(&error);
        failure && failure->hung) {
      skip_family(result.family, true, index + 1);
    }
  }
}

void CaseSetups::record(size_t index, Measurements measured, const Description& engine) {
  if (!measured.exact() || !engine.capabilities.contains(Capability::kReferenceBits)) {
    outcome_.libraries[engine.environment] = engine.environment_facts;
    measured.environment = engine.environment;
    measured.state = engine.state;
  }
  (*this)[index].measured = std::move(measured);
}

Outcome CaseSetups::finish() && {
  check_exact(outcome_.results);
  check_plans(outcome_.results);
  outcome_.offered_kernels.assign(offered_kernels_.begin(), offered_kernels_.end());
  return std::move(outcome_);
}

}  // namespace lockstep
