// Turns llama.cpp's evaluation callback into a trace of one evaluation, and the operands of some of
// its tokens.
#pragma once

#include <algorithm>
#include <set>

#include <llama.h>

#include "engine/math/row_digest.h"
#include "harness/adapters/llama.cpp/elementwise.h"
#include "harness/adapters/llama.cpp/operands.h"
#include "harness/adapters/llama.cpp/ubatches.h"

namespace adapter {

struct Wishes {
  bool layers = false;         ///< The values of each layer's output.
  bool all = false;            ///< A digest of every node.
  std::set<std::string> keep;  ///< Those nodes' values too.
  std::vector<int64_t> operand_rows;
  int64_t chosen_experts = 0;  ///< Of the model: a router sorts all, and only these count.
  Ubatches::Memory memory;
  bool embeds = false;       ///< Then the last layer drops no token.
  std::string operand_node;  ///< The only one whose operands are wanted, unless this is empty.
};

class Watcher {
 public:
  Watcher(const std::vector<Row>& rows, Wishes wishes)
      : rows_(rows),
        wishes_(std::move(wishes)),
        ubatches_(rows, wishes_.memory),
        operands_(wishes_.operand_rows.size(), TensorFile("lockstep-operands")) {}

  /// The scheduler asks this before it runs a node. Once it has been told yes for every node, a
  /// node's inputs are ready when it asks.
  bool wants(const ggml_tensor* node) {
    if (node->op == GGML_OP_GET_ROWS && is_computed(node) &&
        original_name(node->src[0]) == "token_embd.weight") {
      start_graph(Snapshot(node->src[1]));
    }
    if (wishes_.embeds && !operands_.empty() &&
        std::string_view(node->name) == "result_embd_pooled") {
      before_pooling_ = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_GET_ROWS
                            ? std::optional(Snapshot(node->src[0]))
                            : std::nullopt;
    }
    current_ = is_computed(node) ? lineage_.identify(node) : std::nullopt;
    if (current_ && wishes_.embeds) {
      current_->per_output = false;
    }
    capture_.reset();
    elementwise_.reset();
    recurrent_.reset();
    if (tokens_.empty()) {
      current_.reset();
      return false;
    }
    const bool everything = wishes_.all || !operands_.empty();
    if (!current_ || current_->name.empty() || !has_rows(node, *current_)) {
      current_.reset();
      return everything && !is_view(node);
    }
    const Identity identity = *current_;
    if (everything && identity.kind == Kind::kProbabilities && node->src[1] != nullptr) {
      unmask(Snapshot(node->src[1]));
    }
    if (!operands_.empty() &&
        (wishes_.operand_node.empty() || wishes_.operand_node == identity.name)) {
      capture_inputs(node, identity);
    }
    return everything || keeps(identity);
  }

  /// After it has run.
  void see(const ggml_tensor* node) {
    if (!current_) {
      return;
    }
    const char* buffer = ggml_backend_buffer_name(node->buffer);
    const int64_t count = std::ssize(tokens_of(*current_));
    const Snapshot output = is_delta_net(node)
                                ? delta_net_output(node)
                                : Snapshot(node).merged(current_->split_axis(node, count));
    Seen seen{*current_,
              std::string(ggml_op_desc(node)) + " in " + buffer,
              current_->token_axis(output.extent(2), count / output.extent(3)),
              output,
              std::move(capture_),
              std::move(elementwise_),
              std::move(recurrent_)};
    if (seen.identity.kind == Kind::kScores) {
      scores_ = std::move(seen);  // Its mask comes with the softmax.
    } else {
      record(seen);
    }
  }

  /// The nodes that every graph of the batch had.
  void add_nodes(TensorFile& trace) const {
    for (const Gathered& node : nodes_) {
      const int64_t count =
          node.per_output ? std::ranges::count(rows_, true, &Row::output) : std::ssize(rows_);
      std::vector<uint64_t> digests;
      Floats kept;
      for (const auto& [token, row] : node.rows) {
        digests.push_back(row.first);
        kept.insert(kept.end(), row.second.begin(), row.second.end());
      }
      if (std::ssize(digests) == count) {
        const std::string name = node.entry.at("name");
        trace.add_node(node.entry);
        trace.add<uint64_t>("digests/" + name, "U64", {count}, digests);
        if (!kept.empty()) {
          trace.add<float>("values/" + name, "F32", {count, std::ssize(kept) / count}, kept);
        }
      }
    }
  }

  /// Pooling is a weighted sum of the tokens' states, as attention's is of its values.
  void add_pooling(size_t index, enum llama_pooling_type pooling,
                   std::span<const float> embedding) {
    const Row& last = rows_[wishes_.operand_rows[index]];
    const bool is_mean = pooling == LLAMA_POOLING_TYPE_MEAN;  // Whose operand is transposed.
    const int64_t width = std::ssize(embedding);
    if (!before_pooling_ || pooling == LLAMA_POOLING_TYPE_RANK ||
        before_pooling_->extent(is_mean ? 1 : 0) != width) {
      return;
    }
    Floats states;
    for (int64_t token = 0; token < std::ssize(tokens_); ++token) {
      for (int64_t i = 0; i < width && rows_[tokens_[token]].sequence == last.sequence; ++i) {
        states.push_back(is_mean ? before_pooling_->at(token, i) : before_pooling_->at(i, token));
      }
    }
    const int64_t count = std::ssize(states) / width;
    if (count == 0) {
      return;
    }
    Floats weights(count, is_mean ? 1 / static_cast<float>(count) : 0);
    (pooling == LLAMA_POOLING_TYPE_CLS ? weights.front() : weights.back()) += is_mean ? 0 : 1;
    TensorFile& file = operands_[index];
    file.add_node({{"name", "embeddings"}, {"op", "values"}, {"type", "f32"}});
    file.add<float>("embeddings/x", "F32", {1, count}, weights);
    file.add<float>("embeddings/values", "F32", {1, count, width}, states);
    file.add<float>("embeddings/y", "F32", {1, width}, embedding);
  }

  std::vector<TensorFile>& operands() { return operands_; }

 private:
  using Kind = Identity::Kind;

  struct Seen {
    Identity identity;
    std::string kernel;
    int axis = 1;
    Snapshot output;
    std::optional<Capture> capture;
    std::optional<ElementwiseCapture> elementwise;
    std::optional<RecurrentCapture> recurrent;
  };

  struct Gathered {
    Json entry;
    bool per_output = false;
    std::map<int64_t, std::pair<uint64_t, Floats>>
        rows;  ///< By token: a digest, and values if kept.
  };

  void start_graph(const Snapshot& ids) {
    lineage_ = {};
    tokens_ = ubatches_.next(ids);
    outputs_ = tokens_;
    std::erase_if(outputs_, [&](int64_t token) { return !rows_[token].output; });
  }

  void capture_inputs(const ggml_tensor* node, const Identity& identity) {
    const int split_axis = identity.split_axis(node, std::ssize(tokens_of(identity)));
    if (RecurrentCapture::knows(node)) {
      recurrent_.emplace(node);
    } else if (Capture::knows(node, identity, split_axis)) {
      capture_.emplace(node, identity, split_axis);
    } else if (identity.kind == Kind::kPlain) {
      if (std::optional<Json> keys = elementwise_keys(node, identity.op, split_axis)) {
        elementwise_.emplace(node, std::move(*keys), wishes_.chosen_experts, split_axis);
      }
    }
  }

  /// The token of the batch that each of a node's rows stands for.
  const Ubatches::Indices& tokens_of(const Identity& identity) const {
    return identity.per_output ? outputs_ : tokens_;
  }

  /// The stream of a node's row, and its place in that stream.
  std::pair<int64_t, int64_t> place_of(const Seen& seen, int64_t row) const {
    const int64_t each = std::ssize(tokens_of(seen.identity)) / seen.output.extent(3);
    return {row / each, row % each};
  }

  bool has_rows(const ggml_tensor* node, const Identity& identity) const {
    const int64_t count = std::ssize(tokens_of(identity));
    if (is_delta_net(node)) {
      return node->src[2]->ne[2] * node->src[2]->ne[3] == count;
    }
    if (identity.split_axis(node, count) != 0) {
      return is_readable(node) && !ggml_is_empty(node);
    }
    const bool has_streams = identity.kind != Kind::kPlain || node->op == GGML_OP_FLASH_ATTN_EXT;
    return is_readable(node) && !ggml_is_empty(node) && (has_streams || node->ne[3] == 1) &&
           node->ne[identity.token_axis(node->ne[2], count / node->ne[3])] * node->ne[3] == count;
  }

  bool keeps(const Identity& identity) const {
    return wishes_.keep.contains(identity.name) ||
           (wishes_.layers && identity.name.ends_with(".layer_output"));
  }

  void unmask(const Snapshot& mask) {
    cells_.clear();
    const int64_t each = std::ssize(tokens_) / mask.extent(3);
    for (int64_t row = 0; row < std::ssize(tokens_); ++row) {
      cells_.push_back(visible_cells(mask.of_stream(row / each), row % each).value_or(Cells{}));
    }
    if (scores_) {
      record(*scores_);
      scores_.reset();
    }
  }

  Cells cells_of(int64_t row) const { return row < std::ssize(cells_) ? cells_[row] : Cells{}; }

  void record(const Seen& seen) {
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Ubatches::Indices& tokens = tokens_of(seen.identity);
      const int64_t row = std::ranges::find(tokens, wishes_.operand_rows[index]) - tokens.begin();
      if (seen.capture && row < std::ssize(tokens)) {
        const auto [stream, place] = place_of(seen, row);
        seen.capture->of_stream(stream).add_to(operands_[index], seen.output.of_stream(stream),
                                               seen.axis, place, cells_of(row));
      } else if (seen.elementwise && row < std::ssize(tokens)) {
        seen.elementwise->add_to(operands_[index], entry_of(seen.identity), seen.output, seen.axis,
                                 row);
      } else if (seen.recurrent && row < std::ssize(tokens)) {
        seen.recurrent->add_to(operands_[index], entry_of(seen.identity), seen.output, seen.axis,
                               row, rows_[tokens[row]].position);
      }
    }
    if (wishes_.all || keeps(seen.identity)) {
      gather(seen);
    }
  }

  /// Scores of masked cells differ harmlessly, and so does the order of the cells.
  static uint64_t digest_of_scores(const Snapshot& scores, int64_t row, const Cells& cells) {
    const Floats values = visible_scores(scores, row, cells);
    uint64_t digest = 0;
    for (size_t index = 0; index < values.size(); ++index) {
      digest += lockstep::math::digest_term(index / cells.size(), values[index]);
    }
    return digest;
  }

  void gather(const Seen& seen) {
    const Identity& identity = seen.identity;
    const auto [known, is_new] = by_name_.try_emplace(identity.name);
    if (is_new) {
      const Json entry = {{"name", identity.name},
                          {"op", identity.op},
                          {"layer", identity.layer < 0 ? Json() : Json(identity.layer)},
                          {"rows", identity.per_output ? "outputs" : "tokens"},
                          {"kernels", Json::array({{{"name", seen.kernel}, {"first_row", 0}}})}};
      known->second = nodes_.size();
      nodes_.push_back({entry, identity.per_output});
    }
    const bool masked = identity.kind == Kind::kScores || identity.kind == Kind::kProbabilities;
    const Ubatches::Indices& tokens = tokens_of(identity);
    for (int64_t row = 0; row < std::ssize(tokens); ++row) {
      const auto [stream, place] = place_of(seen, row);
      const Snapshot output = seen.output.of_stream(stream);
      const Floats values = masked ? Floats{} : output.slice(seen.axis, place);
      nodes_[known->second].rows[tokens[row]] = {
          masked ? digest_of_scores(output, place, cells_of(row))
                 : lockstep::math::row_digest(values),
          keeps(identity) ? values : Floats{}};
    }
  }

  const std::vector<Row>& rows_;
  Wishes wishes_;
  Ubatches ubatches_;
  std::vector<TensorFile> operands_;
  std::vector<Gathered> nodes_;
  std::map<std::string, size_t> by_name_;

  // Of the current graph.
  Ubatches::Indices tokens_;
  Ubatches::Indices outputs_;
  Lineage lineage_;
  std::optional<Identity> current_;  ///< Of the node that was last asked about.
  std::optional<Capture> capture_;
  std::optional<ElementwiseCapture> elementwise_;
  std::optional<RecurrentCapture> recurrent_;
  std::optional<Seen> scores_;
  std::optional<Snapshot> before_pooling_;
  std::vector<Cells> cells_;  ///< That each token sees, by the last mask.
};

}  // namespace adapter
