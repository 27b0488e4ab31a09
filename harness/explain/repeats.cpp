#include "harness/explain/repeats.h"

#include <algorithm>
#include <map>

#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// A side's tasks start in another order for the life of this object.
class Shuffled {
 public:
  Shuffled(const Side& side, int64_t run) : pool_(side.runtime->pool()) {
    pool_.shuffle(math::mix(run));  // The first run keeps the natural order.
  }
  ~Shuffled() { pool_.shuffle(0); }
  Shuffled(const Shuffled&) = delete;
  Shuffled& operator=(const Shuffled&) = delete;

 private:
  ThreadPool& pool_;
};

}  // namespace

double Repeater::run_once(bool observe) {
  const Shuffled shuffled(side_, runs_ / 2);
  const Stopwatch stopwatch;
  TracedRun run = inquiry_->subject.run(side_, {.observe = observe});
  exact_ = exact_ && run.exact;
  if (!observe && (fastest_ == 0 || run.seconds < fastest_)) {
    fastest_ = run.seconds;
  }
  std::vector<Variant>& variants = observe ? traced_ : plain_;
  auto known = std::ranges::find_if(variants, [&](const Variant& variant) {
    return !first_difference(variant.trace, run.trace);
  });
  if (known == variants.end()) {
    known = variants.insert(known, {std::move(run.trace)});
  }
  ++known->runs;
  // The first run loads the weights, which says nothing about the next.
  return ++runs_ == 1 ? run.seconds : stopwatch.seconds();
}

void Repeater::repeat(double seconds) {
  constexpr int64_t kEnoughOddRuns = 10;
  constexpr double kSecondsToLocate = 30;
  const std::optional<int64_t> fixed = inquiry_->options.repeats;
  const int64_t wanted = max64(fixed.value_or(kEnoughRepeats), 2);
  double spent = 0;
  double last = 0;
  while (runs_ < 2 ||
         (runs_ < wanted && (fixed || spent + last < seconds) && tally().odd < kEnoughOddRuns)) {
    spent += last = run_once(runs_ % 2 == 0);
  }
  // Only a traced run can say where, and a single pair cannot tell a race from tracing's effect.
  for (int64_t extra = 0; tally().odd > 0 && !race() && extra < 2 * kEnoughRepeats &&
                          (extra < 4 || spent < seconds + kSecondsToLocate);
       ++extra) {
    spent += run_once(extra % 4 != 1);
  }
}

const Trace& Repeater::usual() const {
  return std::ranges::max_element(traced_, {}, &Variant::runs)->trace;
}

RepeatCount Repeater::tally() const {
  RepeatCount tally{runs_};
  for (const std::vector<Variant>* variants : {&traced_, &plain_}) {
    for (const Variant& variant : *variants) {
      tally.odd += first_difference(usual(), variant.trace) ? variant.runs : 0;
    }
  }
  return tally;
}

std::optional<Spot> Repeater::race() const {
  std::optional<Spot> first;
  for (const Variant& variant : traced_) {
    const std::optional<Spot> spot = first_difference(usual(), variant.trace);
    first = spot && (!first || spot->node < first->node) ? spot : first;
  }
  return first;
}

bool Repeater::tracing_changes_it() const {
  return traced_.size() == 1 && std::ranges::all_of(plain_, [&](const Variant& variant) {
           return first_difference(usual(), variant.trace).has_value();
         });
}

std::optional<Repeater> Repeater::steady_when_poisoned(size_t node, double seconds) const {
  if (side_.setup.runtime_options().poison || !inquiry_->subject.is_model()) {
    return std::nullopt;
  }
  Repeater poisoned(*inquiry_, inquiry_->side(Setup(side_.setup).set("poison", "on")));
  const Node* wanted = &inquiry_->subject.nodes()[node];
  const Trace trace =
      inquiry_->subject
          .run(poisoned.side(), {.keep = [&](const Node& other) { return &other == wanted; }})
          .trace;
  const std::optional<Tensor>& output = trace.nodes[node].values;
  if (!output ||
      std::ranges::none_of(output->values<float>(), [](float y) { return std::isnan(y); })) {
    return std::nullopt;
  }
  poisoned.repeat(seconds);
  const bool steady = poisoned.tally().odd == 0 && !first_difference(poisoned.usual(), trace);
  return steady ? std::optional(std::move(poisoned)) : std::nullopt;
}

RepeatCount repeat_node(const Site& site, const Side& side, int64_t row, double seconds) {
  Excerpt excerpt = batch_around(site, side, row);
  for (size_t index = 0; index < site.problem.operands.size(); ++index) {
    excerpt.site.problem.operands[index].resident = site.problem.operands[index].resident;
  }
  std::map<std::vector<uint64_t>, int64_t> counts;
  int64_t commonest = 0;
  int64_t run = 0;
  for (const Stopwatch stopwatch; run < kEnoughRepeats && stopwatch.seconds() < seconds; ++run) {
    const Shuffled shuffled(side, run);
    const Replay alone = replay(excerpt.site, side.with_batch(excerpt.batch));
    commonest = max64(commonest, ++counts[digests_of(alone.values.view(), side.runtime->pool())]);
  }
  return {run, run - commonest};
}

}  // namespace lockstep
