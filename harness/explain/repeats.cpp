#include <algorithm>
#include <cmath>

#include "engine/math/random.h"
#include "harness/explain/steps.h"
#include "harness/support/progress.h"

namespace lockstep {

double nominal_seconds(const Workload& workload, const Side& side) {
  constexpr double kMultiplicationsASecond = 5e10;
  constexpr double kGpuFactor = 100;
  const Description& engine = side.engine->description();
  const auto tokens = static_cast<double>(workload.tokens());
  const double batches = std::ceil(tokens / static_cast<double>(side.batch()));
  double weights =
      workload.op ? static_cast<double>(workload.op->width()) : workload.model->weights_per_token();
  if (workload.op && record_of(workload.op->op).value_cost != nullptr) {
    weights *= static_cast<double>(record_of(workload.op->op).value_cost(*workload.op));
  }
  // A batch reads all the weights, and another process takes time to ask.
  const double work = weights * (tokens + 16 * batches) / kMultiplicationsASecond;
  const bool is_here = side.can(Capability::kTransparent);
  const bool on_gpu =
      side.setup.get("backend").starts_with("cu") ||
      (!is_here && std::ranges::count(engine.switches, "gpu-layers", &Switch::axis) > 0);
  return work / (on_gpu ? kGpuFactor : 1) + (is_here ? 2e-4 * batches : 0.1 + 3e-3 * batches);
}

/// Returns its nominal seconds.
double Repeater::run_once(bool traced) {
  // The first run keeps the natural order, and so does the plain run that it is held to.
  const uint64_t shuffle = math::mix(traces_ ? runs_ / 2 : runs_);
  RecordedRun run =
      record(workload_, side_, {{traced ? Watch::Nodes::kAll : Watch::Nodes::kResults}, shuffle});
  const double seconds = run.summary.seconds;
  exact_ = exact_ && run.summary.exact;
  if (!traced && (fastest_ == 0 || seconds < fastest_)) {
    fastest_ = seconds;
  }
  std::vector<Variant>& variants = traced ? traced_ : plain_;
  auto known = std::ranges::find_if(variants, [&](const Variant& variant) {
    return variant.run.summary.digests == run.summary.digests &&
           !(traced && first_difference(variant.run.trace, run.trace));
  });
  if (known == variants.end()) {
    known = variants.insert(known, {std::move(run)});
  }
  ++known->runs;
  ++runs_;
  return nominal_seconds(workload_, side_);
}

Repeater& Repeater::repeat(const RepeatLimit& limit) {
  double spent = 0;
  double last = 0;
  while (runs_ < 2 ||
         (runs_ < limit.runs && spent + last < limit.seconds && count().odd < limit.odd_runs)) {
    spent += last = run_once(traces_ && runs_ % 2 == 0);
  }
  return *this;
}

/// Only a traced run can say where, and a single pair cannot tell a race from tracing's effect.
void Repeater::locate_race(double seconds) {
  constexpr int64_t kFewestRuns = 4;
  double spent = 0;
  for (int64_t extra = 0; count().odd > 0 && !race() && extra < 2 * kEnoughRepeats &&
                          (extra < kFewestRuns || spent < seconds);
       ++extra) {
    spent += run_once(!traces_ || extra % kFewestRuns != 1);
  }
}

const Repeater::Variant& Repeater::usual_variant() const {
  return *std::ranges::max_element(traces_ ? traced_ : plain_, {}, &Variant::runs);
}

/// Where tracing may change a side's bits, only its plain runs count.
RepeatCount Repeater::count() const {
  const Variant& usual = usual_variant();
  RepeatCount count;
  for (const Variant& variant : plain_) {
    count.runs += variant.runs;
    count.odd += variant.run.summary.digests != usual.run.summary.digests ? variant.runs : 0;
  }
  for (const Variant& variant : std::span(traced_).first(traces_ ? traced_.size() : 0)) {
    count.runs += variant.runs;
    count.odd += &variant != &usual ? variant.runs : 0;
  }
  return count;
}

std::optional<NodeDifference> Repeater::race() const {
  const auto usual = std::ranges::max_element(traced_, {}, &Variant::runs);
  std::optional<NodeDifference> first;
  for (const Variant& variant : traced_) {
    const std::optional<NodeDifference> node =
        &variant == &*usual ? std::nullopt : first_difference(usual->run.trace, variant.run.trace);
    first = node && (!first || node->node < first->node) ? node : first;
  }
  return first;
}

bool Repeater::tracing_changes_it() const {
  return traces_ && traced_.size() == 1 && std::ranges::all_of(plain_, [&](const Variant& variant) {
           return variant.run.summary.digests != usual_results();
         });
}

RepeatCount repeat_node(const Suspect& suspect, const Side& side, double seconds) {
  const BatchGroup batch = suspect.instance.batch_holding(suspect.element.row, side.batch());
  const Workload alone{.op = std::make_shared<OpInstance>(with_rows(suspect.instance, batch))};
  return Repeater(alone, side.with_batch(batch.batch), false)
      .repeat({kEnoughRepeats, seconds, kEnoughRepeats})
      .count();
}

}  // namespace lockstep
