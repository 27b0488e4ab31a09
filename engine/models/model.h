// A model that is ready to run: its source, its one graph, and its weights on each device.
#pragma once

#include <optional>

#include "engine/formats/model_source.h"
#include "engine/models/forward.h"
#include "engine/runtime/weights.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

class Model {
 public:
  /// Checks every key and tensor shape, and reads no weights yet.
  explicit Model(ModelSource source, DType kv_type = DType::kF16);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSource& source() const { return source_; }
  const ModelConfig& config() const { return config_; }
  DType kv_type() const { return kv_type_; }
  const Graph& graph() const { return graph_; }
  const ModelInputs& inputs() const { return inputs_; }
  Weights& weights() { return weights_; }

  /// Made on first use.
  const Tokenizer& tokenizer();

  /// Throws an InputError for a token outside the vocabulary.
  void check_tokens(std::span<const Token> tokens) const;
  /// Throws an InputError if a sequence of this length passes the model's context.
  void check_length(int64_t tokens) const;

 private:
  void build_graph();

  ModelSource source_;
  DType kv_type_;
  ModelConfig config_;
  Graph graph_;
  ModelInputs inputs_{};
  Weights weights_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace lockstep
