#include "harness/run/trials.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "engine/runtime/fused_ops.h"
#include "harness/measure/fingerprint.h"
#include "harness/outside/engines.h"
#include "harness/run/batch_sizes.h"
#include "harness/run/promises.h"

namespace lockstep {
namespace {

/// "blas-openblas-0.3.21-zen-amd-epyc-family-25-model-1", which also names a file.
std::string environment_key(const std::string& name, const Facts& facts) {
  std::string words = name;
  for (const char* fact : {"library", "version", "links", "core", "hardware"}) {
    words += facts.contains(fact) ? " " + facts.at(fact) : "";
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
  key.erase(0, key.find_first_not_of("-."));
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

}  // namespace

Trials::Trials(const Case& subject, const RunContext& context, int64_t tokens, int64_t grain,
               Engines* engines)
    : case_(subject), context_(context), grain_(grain), engines_(engines) {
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
  try {
    if (const auto hung = context_.hangs.find(point.setup.family());
        hung != context_.hangs.end() && std::ssize(hung->second) >= kMostHangs &&
        !hung->second.contains(case_.name)) {
      throw Unavailable(
          fmt::format("{} hung in {} earlier cases", point.setup.family(), kMostHangs));
    }
    point.setup.is_outside() ? add_outside_point(point, tokens) : add_own_point(point, tokens);
  } catch (const Unavailable& error) {
    leave_out(Status::kSkipped, error.what());
  } catch (const ProcessError& error) {
    leave_out(Status::kFailed, error.what());
  } catch (const InputError& error) {
    if (!context_.bad_case_fails) {
      throw;
    }
    leave_out(Status::kFailed, error.what());
  }
}

void Trials::add_own_point(const Grid::Point& point, int64_t tokens) {
  const Runtime runtime(*context_.registry, options_for(point.setup));
  note_obeyed(point.setup, point.setup.idle_choices(runtime));
  for (const auto& [name, backend] : runtime.backends()) {
    for (const Kernel& kernel : backend.kernels) {
      if (case_.has_model() || !fused::is_fused(kernel.op)) {
        offered_.insert(kernel.name);
      }
    }
    // An exact backend's bits do not depend on its hardware, but its results are evidence about it.
    if (backend.guarantee == Guarantee::kExact && !backend.environment.empty()) {
      outcome_.libraries[environment_key(backend.name, backend.environment)] = backend.environment;
    }
  }
  for (const std::string& word : point.batches) {
    for (const int64_t batch : batches_for(word, &runtime, case_, tokens)) {
      const Setup setup =
          Setup(point.setup).set("batch", std::to_string(batch)).in_effect(runtime, tokens, grain_);
      add_setup(case_.has_model() ? setup : setup.without_schedule(), batch, tokens);
    }
  }
}

void Trials::add_outside_point(const Grid::Point& point, int64_t tokens) {
  if (engines_ == nullptr) {
    throw Unavailable("an outside engine runs only the forward pass of whole models");
  }
  const Description& engine = engines_->describe(point.setup);
  note_obeyed(point.setup, engine.idle_choices(point.setup));
  for (const std::string& word : point.batches) {
    for (const int64_t batch : batches_for(word, nullptr, case_, tokens)) {
      add_setup(engine.in_effect(Setup(point.setup).set("batch", std::to_string(batch)), tokens),
                batch, tokens);
    }
  }
}

void Trials::add_setup(const Setup& setup, int64_t batch, int64_t tokens) {
  if (batch > tokens) {
    note(case_.file.empty()
             ? fmt::format("The input has only {0} tokens, so batch {1} ran as batch {0}.", tokens,
                           batch)
             : "Some cases have fewer tokens than a batch asked for, and ran as one batch of "
               "them all. Each result has the batch in effect.");
  }
  if (seen_.insert(setup.to_string()).second) {
    outcome_.results.push_back(blank_result(setup));
  }
}

void Trials::note_obeyed(const Setup& setup, const std::vector<std::string>& idle) {
  for (const std::string& choice : split(setup.to_string(), ',')) {
    obeyed_[choice] = obeyed_[choice] || std::ranges::count(idle, choice) == 0;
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
  guard(index, share, [&] {
    if (engines_ != nullptr) {
      engines_->stop();
    }
    Runtime runtime(*context_.registry, options_for((*this)[index].setup));
    measure(runtime);
  });
}

void Trials::attempt_outside(size_t index, double share, const std::function<void()>& measure) {
  guard(index, share, [&] {
    try {
      measure();
    } catch (const ProcessError& failure) {
      const std::string& family = (*this)[index].family;
      for (size_t later = index + 1; later < size() && failure.hung(); ++later) {
        if ((*this)[later].family == family) {
          (*this)[later].reason = fmt::format("another setup of {} hung in the same case", family);
        }
      }
      throw;
    }
  });
}

void Trials::guard(size_t index, double share, const std::function<void()>& measure) {
  Result& result = (*this)[index];
  if (!alive(index)) {
    return;
  }
  if (context_.on_setup) {
    context_.on_setup(result.setup, share);
  }
  try {
    measure();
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
  measured.guarantee = Guarantee::kExact;
  for (const auto& [name, guarantee] : kernels) {
    measured.kernels.push_back(name);
    measured.guarantee = guarantee == Guarantee::kBounded ? Guarantee::kBounded : measured.guarantee;
  }
  if (result.setup.is_outside()) {
    describe_engine(result.setup, measured);
  } else if (!measured.exact()) {
    describe_libraries(result.setup, measured);
  }
  result.measured = std::move(measured);
}

void Trials::describe_libraries(const Setup& setup, Measurements& measured) {
  const Runtime runtime(*context_.registry, options_for(setup));
  std::vector<std::string> keys;
  Facts facts;
  Facts state;
  for (const auto& [name, backend] : runtime.backends()) {
    if (backend.guarantee == Guarantee::kBounded) {
      keys.push_back(environment_key(backend.name, backend.environment));
      facts.insert(backend.environment.begin(), backend.environment.end());
      state.insert(backend.state.begin(), backend.state.end());
    }
  }
  outcome_.libraries[join(keys, "+")] = facts;
  measured.environment = join(keys, "+");
  measured.state = state;
}

void Trials::describe_engine(const Setup& setup, Measurements& measured) {
  const Description& engine = engines_->describe(setup);
  const std::string key = environment_key("", engine.facts);
  outcome_.libraries[key] = engine.facts;
  measured.guarantee = engine.exact ? Guarantee::kExact : Guarantee::kBounded;
  measured.environment = key;
  if (!measured.bound) {
    note(fmt::format("{} showed no node that could be judged, so no error bound was checked.",
                     setup.engine_name()));
  }
}

Outcome Trials::finish() && {
  check_promises(outcome_.results);
  outcome_.offered_kernels.assign(offered_.begin(), offered_.end());
  return std::move(outcome_);
}

}  // namespace lockstep
