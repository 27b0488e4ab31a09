#include "harness/run/gradient_work.h"

#include "engine/base/portable.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

std::vector<Sequence> sequences_of(const Workload& workload) {
  std::vector<Sequence> sequences;
  for (const BatchToken& entry : workload.schedule(0, workload.units())) {
    sequences.resize(max64(std::ssize(sequences), entry.sequence + 1));
    sequences[entry.sequence].push_back(entry.token);
  }
  return sequences;
}

}  // namespace

GradientWork::GradientWork(Model& model, const Workload& workload, GradientsOf wanted)
    : model_(model),
      wanted_(wanted),
      sequences_(sequences_of(workload)),
      graph_(model, longest_of(sequences_), wanted) {}

int64_t GradientWork::sequences_per_batch(int64_t batch) const {
  return min64(max64(batch, grain()), tokens()) / graph_.length();
}

void GradientWork::for_each_batch(Runtime& runtime, int64_t batch, const NodeFilter& kept,
                                  const Visit& visit) const {
  std::unique_ptr<GradientPass> pass;
  for (std::span left(sequences_); !left.empty();) {
    const int64_t count = min64(sequences_per_batch(batch), std::ssize(left));
    if (!pass || pass->plan().capacity.sequences != count) {
      pass.reset();
      pass = std::make_unique<GradientPass>(graph_, model_.weights(), runtime, count, kept);
    }
    if (!visit(*pass, left.first(count))) {
      return;
    }
    heartbeat();
    left = left.subspan(count);
  }
}

}  // namespace lockstep
