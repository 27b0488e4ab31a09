#include "harness/run/trials.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "engine/runtime/fused_ops.h"
#include "harness/measure/fingerprint.h"

namespace lockstep {
namespace {

/// 1 to 9, the powers of two, both sides of each tile and dispatch threshold, and all the tokens.
std::vector<int64_t> edge_batches(const Runtime& runtime, const Case& subject, int64_t tokens) {
  std::set<int64_t> batches = {1, 2, 3, 4, 5, 6, 7, 8, 9, tokens};
  for (int64_t power = 16; power < tokens; power *= 2) {
    batches.insert(power);
  }
  for (const auto& [name, backend] : runtime.backends()) {
    for (const Kernel& kernel : backend.kernels) {
      std::vector<int64_t> edges = kernel.token_tiles;
      edges.push_back(kernel.max_tokens);
      for (const int64_t edge : edges) {
        if ((subject.has_model() || subject.subject() == kernel.op) && edge <= tokens) {
          batches.insert({std::max<int64_t>(edge - 1, 1), edge, edge + 1});
        }
      }
    }
  }
  return {batches.begin(), batches.upper_bound(tokens)};
}

std::vector<int64_t> batches_for(const std::string& word, const Runtime& runtime,
                                 const Case& subject, int64_t tokens) {
  if (word == "edges") {
    return edge_batches(runtime, subject, tokens);
  }
  return {parse_integer(word).value_or(tokens)};
}

/// "blas-openblas-0.3.21-zen-amd-epyc-family-25-model-1", which also names a file.
std::string environment_key(const Backend& backend) {
  std::string words = backend.name;
  for (const char* fact : {"library", "version", "links", "core", "hardware"}) {
    words += backend.environment.contains(fact) ? " " + backend.environment.at(fact) : "";
  }
  std::string key;
  for (const char letter : lowercase(words)) {
    const bool plain =
        (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '.';
    if (plain || !key.ends_with('-')) {
      key += plain ? letter : '-';
    }
  }
  constexpr size_t kLongestKey = 120;
  key = key.substr(0, key.find_last_not_of('-') + 1);
  return key.size() <= kLongestKey
             ? key
             : key.substr(0, kLongestKey) + short_digest(Digest().add(key).hex());
}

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
      result.check("plan", digest == measured->digest
                               ? ""
                               : "the bits are not those of " + setup.to_string());
    }
  }
}

}  // namespace

Trials::Trials(const Case& subject, const RunContext& context, int64_t tokens, int64_t grain)
    : case_(subject), context_(context), grain_(grain) {
  std::vector<Result> skipped;
  for (const Grid& grid : subject.grids) {
    for (const Grid::Point& point : grid.points()) {
      add_point(point, tokens, skipped);
    }
  }
  for (const Result& crash : context.crashes) {
    mark_crash(crash);
  }
  sort_into_families(outcome_.results);
  runnable_ = outcome_.results.size();
  outcome_.results.insert(outcome_.results.end(), skipped.begin(), skipped.end());
  note_idle_choices();
}

void Trials::add_point(const Grid::Point& point, int64_t tokens, std::vector<Result>& skipped) {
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
  std::optional<Runtime> runtime;
  try {
    if (const auto hung = context_.hangs.find(point.setup.family());
        hung != context_.hangs.end() && std::ssize(hung->second) >= kMostHangs &&
        !hung->second.contains(case_.name)) {
      throw Unavailable(
          fmt::format("{} hung in {} earlier cases", point.setup.family(), kMostHangs));
    }
    runtime.emplace(*context_.registry, options_for(point.setup));
  } catch (const Unavailable& error) {
    leave_out(Status::kSkipped, error.what());
    return;
  } catch (const InputError& error) {
    if (!context_.bad_case_fails) {
      throw;
    }
    leave_out(Status::kFailed, error.what());
    return;
  }
  const std::vector<std::string> idle = point.setup.idle_choices(*runtime);
  for (const std::string& choice : split(point.setup.to_string(), ',')) {
    obeyed_[choice] = obeyed_[choice] || std::ranges::count(idle, choice) == 0;
  }
  for (const auto& [name, backend] : runtime->backends()) {
    for (const Kernel& kernel : backend.kernels) {
      if (case_.has_model() || !fused::is_fused(kernel.op)) {
        offered_.insert(kernel.name);
      }
    }
    // An exact backend's bits do not depend on its hardware, but its results are evidence about it.
    if (backend.promise == Promise::kExact && !backend.environment.empty()) {
      outcome_.libraries[environment_key(backend)] = backend.environment;
    }
  }
  for (const std::string& word : point.batches) {
    for (const int64_t batch : batches_for(word, *runtime, case_, tokens)) {
      Setup setup = Setup(point.setup)
                        .set("batch", std::to_string(batch))
                        .in_effect(*runtime, tokens, grain_);
      setup = case_.has_model() ? setup : setup.without_schedule();
      if (batch > tokens) {
        outcome_.notes.push_back(
            case_.file.empty()
                ? fmt::format("The input has only {0} tokens, so batch {1} ran as batch {0}.",
                              tokens, batch)
                : "Some cases have fewer tokens than a batch asked for, and ran as one batch of "
                  "them all. Each result has the batch in effect.");
      }
      if (seen_.insert(setup.to_string()).second) {
        outcome_.results.push_back(blank_result(setup));
      }
    }
  }
}

Result Trials::blank_result(const Setup& setup) const {
  return {.case_name = case_.name,
          .subject = case_.subject(),
          .setup = setup,
          .family = setup.family()};
}

void Trials::note_idle_choices() {
  std::set<std::string> idle;
  for (const auto& [choice, obeyed] : obeyed_) {
    if (!obeyed) {
      idle.insert(choice + " had no effect: no backend that ran uses it.");
    }
  }
  for (const Grid& grid : case_.grids) {
    for (const Grid::Point& point : grid.points()) {
      const Placement placement(point.setup.get("place"));
      for (const PlaceRule& rule : placement.rules()) {
        if (!case_.has_model() &&
            (rule.first_layer != kNoLayer || std::ranges::count(op_names(), rule.selector) == 0)) {
          idle.insert(fmt::format(
              "The rule {} had no effect on op cases, which have neither roles nor layers.",
              rule.text));
        }
      }
    }
  }
  outcome_.notes.insert(outcome_.notes.end(), idle.begin(), idle.end());
}

void Trials::mark_crash(const Result& crash) {
  for (Result& result : outcome_.results) {
    if (result.case_name == crash.case_name && result.family == crash.family) {
      const bool hung = crash.reason.value_or("").starts_with("hang:");
      result.reason = fmt::format("another setup of {} {} in the same case", crash.family,
                                  hung ? "hung" : "crashed");
      result = result.setup == crash.setup ? crash : result;
    }
  }
}

RuntimeOptions Trials::options_for(const Setup& setup) const {
  RuntimeOptions options = setup.runtime_options();
  options.forced_kernel = context_.forced_kernel;
  return options;
}

void Trials::attempt(size_t index, double share, const std::function<void(Runtime&)>& measure) {
  Result& result = (*this)[index];
  if (!alive(index)) {
    return;
  }
  if (context_.on_setup) {
    context_.on_setup(result.setup, share);
  }
  try {
    Runtime runtime(*context_.registry, options_for(result.setup));
    measure(runtime);
  } catch (const InputError&) {
    throw;
  } catch (const Unavailable& error) {
    result.reason = error.what();
  } catch (const std::bad_alloc&) {
    result.reason = "the machine ran out of memory";
  } catch (const std::exception& error) {
    result.status = Status::kFailed;
    result.reason = error.what();
  }
}

void Trials::record(size_t index, Measurements measured, const KernelSet& kernels) {
  Result& result = (*this)[index];
  measured.promise = "exact";
  for (const auto& [name, promise] : kernels) {
    measured.kernels.push_back(name);
    measured.promise = promise == Promise::kBounded ? "bounded" : measured.promise;
  }
  if (!measured.exact()) {
    const Runtime runtime(*context_.registry, options_for(result.setup));
    std::vector<std::string> keys;
    Facts facts;
    Facts state;
    for (const auto& [name, backend] : runtime.backends()) {
      if (backend.promise == Promise::kBounded) {
        keys.push_back(environment_key(backend));
        facts.insert(backend.environment.begin(), backend.environment.end());
        state.insert(backend.state.begin(), backend.state.end());
      }
    }
    outcome_.libraries[join(keys, "+")] = facts;
    measured.environment = join(keys, "+");
    measured.state = state;
  }
  result.measured = std::move(measured);
}

Outcome Trials::finish() && {
  const Measurements* first = nullptr;
  Setup first_setup;
  for (Result& result : outcome_.results) {
    if (!result.measured || !result.measured->exact()) {
      continue;
    }
    const Measurements& measured = *result.measured;
    if (first == nullptr) {
      first = &measured;
      first_setup = result.setup;
      continue;
    }
    const bool same =
        measured.digest == first->digest && measured.layer_digests == first->layer_digests;
    result.check("exact", same ? "" : inexactness(measured, first_setup));
  }
  check_plans(outcome_.results);
  outcome_.offered_kernels.assign(offered_.begin(), offered_.end());
  return std::move(outcome_);
}

}  // namespace lockstep
