// A model on a schedule of tokens.
#include "harness/explain/arrangement.h"
#include "harness/explain/graph_subject.h"

namespace lockstep {
namespace {

class ModelSubject final : public GraphSubject {
 public:
  ModelSubject(std::string name, Model& model, Arrangement arrangement)
      : GraphSubject(std::move(name), model, model.graph(), model.inputs(), arrangement.counts()),
        arrangement_(std::move(arrangement)) {}

  TracedRun run(const Side& side, const TraceRequest& request) override {
    return record_trace(model(), *side.runtime, arrangement_.passes(side.batch()), side.batch(),
                        request);
  }

  std::optional<std::string> token_text(Token token) override {
    try {
      return model().tokenizer().decode({&token, 1});
    } catch (const InputError&) {
      return std::nullopt;  // A model whose tokenizer we refuse still runs on token ids.
    }
  }

 private:
  Tensor input(ValueId id) const override { return arrangement_.input(model().inputs(), id); }

  std::vector<Stretch> stretches(const Node& node, int64_t batch) const override {
    const bool paged =
        std::holds_alternative<Attention>(node.op) || std::holds_alternative<CacheWrite>(node.op);
    return arrangement_.stretches(batch, graph().rows_of(node), paged);
  }

  Arrangement arrangement_;
};

}  // namespace

std::unique_ptr<Subject> model_subject(std::string name, Model& model,
                                       std::vector<BatchToken> schedule,
                                       SequenceGrouping grouping) {
  return std::make_unique<ModelSubject>(std::move(name), model,
                                        Arrangement(std::move(schedule), std::move(grouping)));
}

}  // namespace lockstep
