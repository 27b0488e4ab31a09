#include "harness/audit/audit.h"
#include "harness/explain/question.h"
#include "harness/explain/scenario.h"
#include "harness/run/gradient_work.h"
#include "harness/support/hub.h"

namespace lockstep {
namespace {

std::unique_ptr<Subject> window_subject(const std::string& name, Model& model,
                                        const Workload& workload, int64_t first, int64_t units) {
  const std::string label = workload.label(name, first, units);
  // Random sequences are one unit, and always share the cache.
  const SequenceGrouping grouping = [&workload](int64_t batch) {
    return workload.units_per_batch(batch);
  };
  return model_subject(label, model, workload.schedule(first, units),
                       workload.units() > 1 ? grouping : nullptr);
}

bool logits_differ(Subject& subject, const Both<Setup>& setups, const ExplainOptions& options) {
  Both<Side> sides = {make_side(setups[0], subject.tokens(), options),
                      make_side(setups[1], subject.tokens(), options)};
  if (sides[0].batch() < sides[1].batch()) {
    std::swap(sides[0], sides[1]);  // The slower one can then stop early.
  }
  const Trace first = subject.run(sides[0], {.observe = false}).trace;
  const auto agrees = [&](const Trace& trace) { return !first_difference(first, trace); };
  return !agrees(subject.run(sides[1], {.observe = false, .proceed = agrees}).trace);
}

Explanation explain_model(const Question& question, const ModelCase& asked,
                          const ExplainOptions& options) {
  Model model(open_or_download(asked.model, asked.type), asked.kv_type);
  if (asked.is_scenario()) {
    return explain_scenario(question, model, options);
  }
  const std::string& name = question.subject.name;
  const Workload workload(lexicon_of(model), asked, math::Random(question.seed, name));
  const Both<Setup>& setups = question.setups;
  if (const std::optional<Backward>& backward = asked.backward) {
    const GradientWork work(model, workload, backward->gradients);
    Explanation explanation = explain(*gradient_subject(name, model, work), setups, options);
    if (backward->steps > 0) {
      explanation.notes.emplace_back("These are the gradients of the first step alone.");
    }
    return explanation;
  }
  const int64_t units = workload.units_per_batch(max64(setups[0].batch(), setups[1].batch()));
  for (int64_t first = 0; workload.units() > units && first < workload.units(); first += units) {
    const std::unique_ptr<Subject> subject = window_subject(name, model, workload, first, units);
    if (options.on_progress) {
      options.on_progress(0, "comparing " + subject->name());
    }
    if (logits_differ(*subject, setups, options)) {
      return explain(*subject, setups, options);
    }
  }
  return explain(*window_subject(name, model, workload, 0, units), setups, options);
}

Explanation explain_op(const Question& question, const OpCase& asked,
                       const ExplainOptions& options) {
  const std::string& name = question.subject.name;
  Site site{make_problem(name, asked, question.seed), asked.layout, asked.random_inputs()};
  return explain(*op_subject(name, std::move(site)), question.setups, options);
}

}  // namespace

Explanation explain_case(const Question& question, const ExplainOptions& options) {
  const auto* op = std::get_if<OpCase>(&question.subject.question);
  Explanation explanation;
  if (question.setups[0].is_outside() || question.setups[1].is_outside()) {
    explanation = audit_case(question, options);
  } else if (op != nullptr) {
    explanation = explain_op(question, *op, options);
  } else {
    explanation = explain_model(question, std::get<ModelCase>(question.subject.question), options);
  }
  std::ranges::copy(question.notes, std::back_inserter(explanation.notes));
  return explanation;
}

}  // namespace lockstep
