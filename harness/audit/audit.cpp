#include "harness/audit/audit.h"

#include "harness/audit/auditor.h"
#include "harness/audit/causes.h"
#include "harness/run/workload.h"

namespace lockstep {
namespace {

/// One evaluation of tokens that are numbered from `first_row`, and sequences from `first_request`.
Script script_of(const std::vector<BatchToken>& schedule, int64_t first_row,
                 int64_t first_request) {
  const SessionLimits limits = limits_for(schedule, 1);
  Script script{{Action{}}, limits.sequences, limits.context};
  for (const BatchToken& entry : schedule) {
    script.actions.front().tokens.push_back(
        {.slot = entry.sequence,
         .request = static_cast<int32_t>(first_request + entry.sequence),
         .token = entry.token,
         .output = entry.output,
         .row = static_cast<int32_t>(first_row++)});
  }
  return script;
}

/// Units [first, first + count), which each batch size packs in its own way.
Matter window_matter(const std::string& name, const Workload& workload, int64_t first,
                     int64_t count) {
  const int64_t tokens = std::ssize(workload.schedule(first, count));
  const int64_t last = min64(first + count, workload.units());
  Matter matter{workload.label(name, first, count), tokens, tokens};
  matter.scripts = [&workload, first, last](size_t /*side*/, int64_t batch) {
    std::vector<Script> scripts;
    const int64_t group = workload.units_per_batch(batch);
    for (int64_t unit = first, row = 0; unit < last; unit += group) {
      scripts.push_back(
          script_of(workload.schedule(unit, min64(group, last - unit)), row, unit - first));
      row += scripts.back().tokens();
    }
    return scripts;
  };
  return matter;
}

bool runs_alike(Performer& performer, const Matter& matter, const Both<Setup>& setups) {
  try {
    return sides_agree(performer, matter, setups);
  } catch (const PartFailure&) {
    return false;
  }
}

Explanation audit_workload(Performer& performer, const Workload& workload,
                           const Question& question) {
  const Both<Setup>& setups = question.setups;
  const int64_t units = workload.units_per_batch(max64(setups[0].batch(), setups[1].batch()));
  for (int64_t first = 0; workload.units() > units && first < workload.units(); first += units) {
    const Matter matter = window_matter(question.subject.name, workload, first, units);
    if (!runs_alike(performer, matter, setups)) {
      return audit_matter(performer, matter, setups);
    }
  }
  return audit_matter(performer, window_matter(question.subject.name, workload, 0, units), setups);
}

}  // namespace

Explanation audit(const std::string& name, SharedModel& model,
                  const std::vector<BatchToken>& schedule, const Both<Setup>& setups,
                  const ExplainOptions& options) {
  Performer performer(model, options);
  Matter matter{name, std::ssize(schedule), std::ssize(schedule)};
  matter.scripts = [&](size_t /*side*/, int64_t /*batch*/) {
    return std::vector{script_of(schedule, 0, 0)};
  };
  return audit_matter(performer, matter, setups);
}

Explanation audit_case(const Question& question, const ExplainOptions& options) {
  const Case& subject = question.subject;
  if (!subject.has_model() || subject.has_gradients()) {
    refuse("an outside engine runs only the forward pass of whole models");
  }
  const auto& asked = std::get<ModelCase>(subject.question);
  SharedModel model(asked, {question.setups[0], question.setups[1]}, options.timeout);
  Performer performer(model, options);
  const math::Random random(question.seed, subject.name);
  const auto* scenario = std::get_if<Scenario>(&asked.input);
  if (scenario == nullptr) {
    return audit_workload(performer, Workload(model.lexicon(), asked, random), question);
  }
  const Scripts scripts = write_scripts(model.lexicon(), *scenario, random);
  Matter matter{subject.name, scripts.eventful.tokens(), scripts.eventful.widest(),
                scenario->name()};
  matter.scripts = [&](size_t side, int64_t /*batch*/) {
    return side == 0 ? scripts.plain : std::vector{scripts.eventful};
  };
  return audit_matter(performer, matter, question.setups);
}

}  // namespace lockstep
