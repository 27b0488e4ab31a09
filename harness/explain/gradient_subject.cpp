// A model's forward and backward pass on padded sequences.
#include "harness/explain/graph_subject.h"
#include "harness/run/gradient_work.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

class GradientSubject final : public GraphSubject {
 public:
  GradientSubject(std::string name, Model& model, const GradientWork& work)
      : GraphSubject(std::move(name), model, work.graph().graph(), work.graph().model_inputs(),
                     work.graph().counts_for(std::ssize(work.sequences()))),
        work_(work),
        inputs_(work.graph().inputs_for(work.sequences(), work.scale())) {
    const ModelInputs& ids = work.graph().model_inputs();
    for (int64_t row = 0; row < work.tokens(); ++row) {
      const auto at = [&](ValueId id) { return inputs_.at(id).values<int32_t>()[row]; };
      all_.tokens.push_back({at(ids.tokens), at(ids.sequences), false});
    }
  }

  int64_t grain() const override { return work_.grain(); }
  bool ends_in_logits() const override { return false; }

  TracedRun run(const Side& side, const TraceRequest& request) override {
    TracedRun run{blank_trace(graph(), {all_}, request, std::ssize(work_.sequences()))};
    const auto evaluate = [&](GradientPass& pass, std::span<const Sequence> sequences) {
      const std::unique_ptr<TraceTap> tap =
          request.observe ? make_trace_tap(pass.plan(), *side.runtime, run, request.keep) : nullptr;
      pass.set_tap(tap.get());
      const Stopwatch stopwatch;
      pass.run(sequences, work_.scale());
      run.seconds += stopwatch.seconds();
      pass.set_tap(nullptr);
      if (tap) {
        tap->collect(pass.plan().capacity.tokens, 0);
      } else {
        add_outputs(pass, side.runtime->pool(), run.trace);
      }
      return !request.proceed || request.proceed(run.trace);
    };
    work_.for_each_batch(*side.runtime, side.batch(), request.keep, evaluate);
    return run;
  }

 private:
  /// The digests that an evaluation shows with nothing observing it.
  void add_outputs(const GradientPass& pass, ThreadPool& pool, Trace& trace) const {
    for (size_t index = 0; index < nodes().size(); ++index) {
      if (const ValueId output = nodes()[index].output; pass.plan().outputs.contains(output)) {
        auto* bytes = reinterpret_cast<std::byte*>(const_cast<float*>(pass.values(output).data()));
        std::ranges::copy(digests_of(graph().view(output, pass.plan().capacity, bytes), pool),
                          std::back_inserter(trace.nodes[index].digests));
      }
    }
  }

  Tensor input(ValueId id) const override { return inputs_.at(id); }

  std::vector<Stretch> stretches(const Node& node, int64_t batch) const override {
    const auto rows_of = [&](int64_t sequences) {
      return graph().count_rows(node, work_.graph().counts_for(sequences));
    };
    return {{0, rows_of(std::ssize(work_.sequences())), rows_of(work_.sequences_per_batch(batch))}};
  }

  const GradientWork& work_;
  std::map<ValueId, Tensor> inputs_;
  Pass all_;
};

}  // namespace

std::unique_ptr<Subject> gradient_subject(std::string name, Model& model,
                                          const GradientWork& work) {
  return std::make_unique<GradientSubject>(std::move(name), model, work);
}

}  // namespace lockstep
