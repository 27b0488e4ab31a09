// Turns llama.cpp's evaluation callback into a trace of one evaluation, and the operands of some of
// its tokens.
#pragma once

#include <algorithm>
#include <set>

#include "elementwise.h"
#include "engine/math/row_digest.h"
#include "harness/adapters/llama.cpp/operands.h"

namespace adapter {

struct Wishes {
  bool layers = false;         ///< The values of each layer's output.
  bool all = false;            ///< A digest of every node.
  std::set<std::string> keep;  ///< Those nodes' values too.
  std::vector<int64_t> operand_rows;
  int64_t chosen_experts = 0;  ///< Of the model: a router sorts all, and only these count.
};

class Watcher {
 public:
  Watcher(const std::vector<Row>& rows, Wishes wishes, TensorFile& trace)
      : rows_(rows),
        wishes_(std::move(wishes)),
        trace_(trace),
        operands_(wishes_.operand_rows.size(), TensorFile("lockstep-operands")) {}

  /// The scheduler asks this before it runs a node. Once it has been told yes for every node, a
  /// node's inputs are ready when it asks.
  bool wants(const ggml_tensor* node) {
    current_ = is_computed(node) ? lineage_.identify(node) : std::nullopt;
    capture_.reset();
    elementwise_.reset();
    if (current_ && node->op == GGML_OP_GET_ROWS &&
        original_name(node->src[0]) == "token_embd.weight") {
      in_order_ = in_order_ && are_our_tokens(node->src[1]);
    }
    if (!in_order_) {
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
    if (!operands_.empty() && Capture::knows(node, identity)) {
      capture_.emplace(node, identity);
    } else if (!operands_.empty() && identity.kind == Kind::kPlain) {
      if (std::optional<Json> keys = elementwise_keys(node, identity.op)) {
        elementwise_.emplace(node, std::move(*keys), wishes_.chosen_experts);
      }
    }
    return everything || keeps(identity);
  }

  /// After it has run.
  void see(const ggml_tensor* node) {
    if (!current_) {
      return;
    }
    const char* buffer = ggml_backend_buffer_name(node->buffer);
    Seen seen{*current_,
              std::string(ggml_op_desc(node)) + " in " + buffer,
              current_->token_axis(node, count_rows(*current_)),
              Snapshot(node),
              std::move(capture_),
              std::move(elementwise_)};
    if (seen.identity.kind == Kind::kScores) {
      scores_ = std::move(seen);  // Its mask comes with the softmax.
    } else {
      record(seen);
    }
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
  };

  /// Of a token among a node's rows; -1 if the node has none for it.
  int64_t row_of(const Identity& identity, int64_t token) const {
    if (!identity.per_output) {
      return token;
    }
    const auto before = std::span(rows_).first(token);
    return rows_[token].output ? std::ranges::count(before, true, &Row::output) : -1;
  }

  int64_t count_rows(const Identity& identity) const {
    return identity.per_output ? std::ranges::count(rows_, true, &Row::output) : std::ssize(rows_);
  }

  /// They are not if llama.cpp cuts or sorts the batch again, as it does for recurrent models.
  bool are_our_tokens(const ggml_tensor* tensor) const {
    const Snapshot ids(tensor);
    bool same = ids.extent(0) == std::ssize(rows_);
    for (int64_t row = 0; row < std::ssize(rows_) && same; ++row) {
      same = std::lround(ids.at(row, 0)) == rows_[row].id;
    }
    return same;
  }

  bool has_rows(const ggml_tensor* node, const Identity& identity) const {
    const int64_t count = count_rows(identity);
    return is_readable(node) && !ggml_is_empty(node) && node->ne[3] == 1 &&
           node->ne[identity.token_axis(node, count)] == count;
  }

  bool keeps(const Identity& identity) const {
    return wishes_.keep.contains(identity.name) ||
           (wishes_.layers && identity.name.ends_with(".layer_output"));
  }

  void unmask(const Snapshot& mask) {
    cells_.clear();
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      cells_.push_back(visible_cells(mask, row).value_or(Cells{}));
    }
    if (scores_) {
      record(*scores_);
      scores_.reset();
    }
  }

  Cells cells_of(int64_t row) const { return row < std::ssize(cells_) ? cells_[row] : Cells{}; }

  void record(const Seen& seen) {
    for (size_t index = 0; index < operands_.size(); ++index) {
      const int64_t row = row_of(seen.identity, wishes_.operand_rows[index]);
      if (seen.capture && row >= 0) {
        seen.capture->add_to(operands_[index], seen.output, seen.axis, row, cells_of(row));
      } else if (seen.elementwise && row >= 0) {
        seen.elementwise->add_to(operands_[index], entry_of(seen.identity), seen.output, seen.axis,
                                 row);
      }
    }
    if (wishes_.all || keeps(seen.identity)) {
      add_to_trace(seen);
    }
  }

  /// Scores of masked cells differ harmlessly, and so does the order of the cells.
  uint64_t digest_of_scores(const Snapshot& scores, int64_t row) const {
    const Cells cells = cells_of(row);
    const Floats values = visible_scores(scores, row, cells);
    uint64_t digest = 0;
    for (size_t index = 0; index < values.size(); ++index) {
      digest += lockstep::math::digest_term(index / cells.size(), values[index]);
    }
    return digest;
  }

  void add_to_trace(const Seen& seen) {
    const Identity& identity = seen.identity;
    const bool masked = identity.kind == Kind::kScores || identity.kind == Kind::kProbabilities;
    const int64_t count = count_rows(identity);
    std::vector<uint64_t> digests;
    Floats kept;
    for (int64_t row = 0; row < count; ++row) {
      const Floats values = masked ? Floats{} : seen.output.slice(seen.axis, row);
      digests.push_back(masked ? digest_of_scores(seen.output, row)
                               : lockstep::math::row_digest(values));
      if (keeps(identity)) {
        kept.insert(kept.end(), values.begin(), values.end());
      }
    }
    trace_.add_node({{"name", identity.name},
                     {"op", identity.op},
                     {"layer", identity.layer < 0 ? Json() : Json(identity.layer)},
                     {"rows", identity.per_output ? "outputs" : "tokens"},
                     {"kernels", Json::array({{{"name", seen.kernel}, {"first_row", 0}}})}});
    trace_.add<uint64_t>("digests/" + identity.name, "U64", {count}, digests);
    if (!kept.empty()) {
      trace_.add<float>("values/" + identity.name, "F32", {count, std::ssize(kept) / count}, kept);
    }
  }

  const std::vector<Row>& rows_;
  Wishes wishes_;
  TensorFile& trace_;
  std::vector<TensorFile> operands_;
  Lineage lineage_;
  bool in_order_ = true;
  std::optional<Identity> current_;  ///< Of the node that was last asked about.
  std::optional<Capture> capture_;
  std::optional<ElementwiseCapture> elementwise_;
  std::optional<Seen> scores_;
  std::vector<Cells> cells_;  ///< That each token sees, by the last mask.
};

}  // namespace adapter
