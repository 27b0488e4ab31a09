// A model on a schedule of tokens. A node's site is made from the rows of the nodes that it reads.
#include <algorithm>
#include <cmath>
#include <map>

#include "engine/base/machine.h"
#include "harness/explain/arrangement.h"
#include "harness/explain/subject.h"
#include "harness/trace/cache_rows.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

class ModelSubject final : public Subject {
 public:
  ModelSubject(std::string name, Model& model, Arrangement arrangement)
      : name_(std::move(name)),
        model_(model),
        graph_(model.graph()),
        arrangement_(std::move(arrangement)),
        pool_(available_cores()) {
    for (size_t index = 0; index < nodes().size(); ++index) {
      producers_[graph_.value(nodes()[index].output).root] = index;
    }
  }

  std::string name() const override { return name_; }
  int64_t tokens() const override { return arrangement_.counts().tokens; }
  const std::vector<Node>& nodes() const override { return graph_.nodes(); }
  bool is_model() const override { return true; }

  TracedRun run(const Side& side, const TraceRequest& request) override {
    return record_trace(model_, *side.runtime, arrangement_.passes(side.batch()), side.batch(),
                        request);
  }

  std::vector<size_t> reads(size_t node) const override {
    std::vector<size_t> earlier;
    for (const ValueId input : nodes()[node].inputs) {
      const auto producer = producers_.find(graph_.value(input).root);
      if (producer != producers_.end() && producer->second != node) {
        earlier.push_back(producer->second);
      }
    }
    return earlier;
  }

  Site site(size_t index, const NodeValues& values) override {
    const Node& node = nodes()[index];
    Site site{{.op = node.op, .role = node.role, .layer = node.layer, .depth = node.depth}};
    for (const ValueId input : node.inputs) {
      site.problem.operands.push_back(operand(index, input, values));
    }
    site.stretches = [this, rows = graph_.rows_of(node),
                      paged = site.is<Attention>() || site.is<CacheWrite>()](int64_t batch) {
      return arrangement_.stretches(batch, rows, paged);
    };
    return site;
  }

  std::optional<std::string> token_text(Token token) override {
    try {
      return model_.tokenizer().decode({&token, 1});
    } catch (const InputError&) {
      return std::nullopt;  // A model whose tokenizer we refuse still runs on token ids.
    }
  }

 private:
  Operand operand(size_t node, ValueId id, const NodeValues& values) {
    const Value& root = graph_.root_of(id);
    if (root.origin == Origin::kWeight) {
      return weight(root.name);
    }
    const bool per_token = graph_.value(id).type.shape[0] == graph_.rows_of(nodes()[node]);
    if (root.origin == Origin::kInput) {
      return {per_token ? kPerToken : kShared, arrangement_.input(model_.inputs(), id)};
    }
    const size_t producer = producers_.at(root.root);
    if (root.origin == Origin::kState) {
      return cache(id, producer == node ? nullptr : values[producer].get());
    }
    const TensorView view = graph_.view(id, arrangement_.counts(), values[producer]->view().data);
    return {per_token ? kPerToken : kShared, Tensor(view),
            view.is_contiguous() ? 0 : view.strides[0]};
  }

  /// Kernels read the device's own copy, as in the model. The bytes are for the oracle.
  Operand weight(const std::string& name) {
    const TensorSource& source = model_.source().tensors.at(name);
    if (name != weight_name_) {
      weight_name_ = name;
      weight_ = Tensor(source.type);
      const int64_t rows = source.type.shape.rows();
      const int64_t step = source.rows_per_piece();
      pool_.for_each(ceil_div(rows, step), [&](int64_t piece, int /*worker*/) {
        source.read_rows(piece * step, smaller(step, rows - piece * step),
                         weight_.data() + piece * step * source.type.row_bytes());
      });
    }
    return {kWeight, weight_, 0, [this, name](Device& device, ThreadPool& pool) {
              return model_.weights().address(device, name, pool);
            }};
  }

  /// With NaN in every cell but those of `rows`, which may be null.
  Operand cache(ValueId id, const Tensor* rows) const {
    const TensorView view = graph_.view(id, arrangement_.counts(), nullptr);
    const Shape& shape = view.shape;
    Tensor cache(view.type());
    std::fill_n(cache.data(), cache.bytes().size(), kPoison);
    for (int64_t line = 0; rows != nullptr && line < tokens() * shape[1]; ++line) {
      const int64_t offset =
          cell_offset(shape, arrangement_.cells()[line / shape[1]], line % shape[1]);
      info(view.dtype)
          .encode(&rows->values<float>()[line * shape.width()], shape.width(),
                  cache.data() + bytes_of(view.dtype, offset));
    }
    return {view.has_dense_rows() ? kShared : kKeyCache, std::move(cache)};
  }

  std::string name_;
  Model& model_;
  const Graph& graph_;
  Arrangement arrangement_;
  std::map<ValueId, size_t> producers_;  ///< The node that writes each root.
  ThreadPool pool_;
  std::string weight_name_;  ///< Of the last one read, which the other side wants next.
  Tensor weight_;
};

}  // namespace

std::unique_ptr<Subject> model_subject(std::string name, Model& model,
                                       std::vector<BatchToken> schedule,
                                       SequenceGrouping grouping) {
  return std::make_unique<ModelSubject>(std::move(name), model,
                                        Arrangement(std::move(schedule), std::move(grouping)));
}

}  // namespace lockstep
