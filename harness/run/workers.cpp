#include "harness/run/workers.h"

#include <cstdlib>

#include "harness/outside/engine.h"
#include "harness/results/json.h"
#include "harness/run/cases.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

/// A worker sends lines: one of these letters, then JSON.
enum Message : char { kSetup = 'S', kOutcome = 'O', kBadInput = 'B', kMissing = 'M' };

void send(int descriptor, Message kind, const Json& json) {
  write_line(descriptor, static_cast<char>(kind) + json_line(json));
}

Outcome single_result(const Case& subject, const Setup& setup, Status status,
                      const std::string& reason) {
  return {{{subject.name, subject.subject(), setup, setup.family(), status, reason}}};
}

std::string cause_of(const ExitStatus& status, int64_t patience) {
  return status.hung
             ? fmt::format("hang: the worker finished no step in {} s, and was killed", patience)
             : "crash: the worker ended with " + status.describe();
}

Setup first_setup(const Case& subject) {
  return subject.grids.front().points().front().setup;
}

Outcome run_case(const Case& subject, const RunContext& context) {
  try {
    if (const auto* op = std::get_if<OpCase>(&subject.question)) {
      return run_op_case(subject, *op, context);
    }
    const auto& question = std::get<ModelCase>(subject.question);
    if (question.backward) {
      return run_gradient_case(subject, question, context);
    }
    return question.is_scenario() ? run_scenario_case(subject, question, context)
                                  : run_model_case(subject, question, context);
  } catch (const InputError& error) {
    if (context.bad_case_fails) {
      return single_result(subject, first_setup(subject), Status::kFailed, error.what());
    }
    if (subject.file.empty()) {
      throw;
    }
    refuse("{}: case {}: {}", subject.file.string(), subject.name, error.what());
  } catch (const Unavailable& error) {
    return single_result(subject, first_setup(subject), Status::kSkipped, error.what());
  } catch (const std::bad_alloc&) {
    return single_result(subject, first_setup(subject), Status::kSkipped,
                         "the machine ran out of memory");
  } catch (const std::exception& error) {
    return single_result(subject, first_setup(subject), Status::kFailed, error.what());
  }
}

/// Throws Unavailable if the machine lacks it.
void require(const Setup& setup, const RunContext& context) {
  if (!setup.is_outside()) {
    const Runtime runtime(*context.registry, setup.runtime_options());
    return;
  }
  try {
    const Engine engine(setup, context.patience);
  } catch (const ProcessError&) {
    return;  // It is there, and its results will show this.
  }
}

int work(int descriptor, std::span<const Case> cases, RunContext context,
         const std::vector<Setup>& required) {
  context.on_setup = [&](const Setup& setup, double share) {
    send(descriptor, kSetup, {{"setup", setup.to_string()}, {"share", share}});
  };
  try {
    for (const Setup& setup : required) {
      try {
        require(setup, context);
      } catch (const Unavailable& error) {
        throw Unavailable(fmt::format("{} {} is required, but {}",
                                      setup.is_outside() ? "engine" : "backend", setup.family(),
                                      error.what()));
      }
    }
    for (const Case& subject : cases) {
      send(descriptor, kOutcome, pack_outcome(run_case(subject, context)));
    }
  } catch (const InputError& error) {
    send(descriptor, kBadInput, error.what());
  } catch (const Unavailable& error) {
    send(descriptor, kMissing, error.what());
  }
  return EXIT_SUCCESS;
}

}  // namespace

void run_in_workers(std::span<const Case> cases, RunContext context,
                    const std::vector<Setup>& required, const WorkerEvents& events) {
  std::string running;  // The setup.

  const auto finish_case = [&](Outcome outcome) {
    events.on_outcome(cases.front(), std::move(outcome));
    cases = cases.subspan(1);
    running.clear();
  };
  const auto receive = [&](const std::string& line) {
    if (line[0] == kOutcome) {
      finish_case(unpack_outcome(JsonValue::parse(line.substr(1), "a worker's results")));
      return;
    }
    const JsonValue message = JsonValue::parse(line.substr(1), "a worker's message");
    if (line[0] == kBadInput) {
      throw InputError(message.text());
    }
    if (line[0] == kMissing) {
      throw Unavailable(message.text());
    }
    running = message["setup"].text();
    events.on_setup(cases.front(), running, message["share"].real());
  };
  do {
    const ExitStatus status =
        run_forked([&](int descriptor) { return work(descriptor, cases, context, required); },
                   receive, context.patience);
    if (cases.empty()) {
      return;
    }
    const Setup setup = running.empty() ? first_setup(cases.front()) : Setup::parse(running);
    Outcome crash =
        single_result(cases.front(), setup, Status::kFailed, cause_of(status, context.patience));
    if (status.hung) {
      context.hangs[setup.family()].insert(cases.front().name);
    }
    if (running.empty()) {
      finish_case(std::move(crash));
    } else {
      context.crashes.push_back(crash.results.front());  // The case starts again without it.
      running.clear();
    }
  } while (!cases.empty());
}

}  // namespace lockstep
