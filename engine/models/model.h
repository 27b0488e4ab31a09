// A model that is ready to run: its source, its one graph, and its weights on each device.
#pragma once

#include <mutex>
#include <optional>

#include "engine/base/thread_pool.h"
#include "engine/formats/model_source.h"
#include "engine/models/forward.h"
#include "engine/runtime/weights.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

class Model {
 public:
  /// Checks every key and tensor shape, and reads no weights yet.
  /// `architecture`, which outlives the model, replaces the one that the source names.
  explicit Model(ModelSource source, DType kv_type = DType::kF16,
                 const Architecture* architecture = nullptr);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSource& source() const { return source_; }
  const ModelConfig& config() const { return config_; }
  const Architecture& architecture() const { return *architecture_; }
  const std::vector<LayerConfig>& layers() const { return layers_; }
  const StateSpec& state_spec() const { return state_; }
  /// F32 in an encoder, whose keys and values outlast no evaluation.
  DType kv_type() const { return kv_type_; }
  const Graph& graph() const { return graph_; }
  /// Of an output: its logits, or its embedding.
  int64_t output_width() const { return graph_.value(graph_.outputs().front()).type.shape.width(); }
  const ModelInputs& inputs() const { return inputs_; }
  Weights& weights() { return weights_; }

  /// Made on first use.
  const Tokenizer& tokenizer();

  /// Of every weight. The first call reads them all.
  const std::string& weights_digest(ThreadPool& pool) const;

  /// Throws an InputError for a token outside the vocabulary.
  void check_tokens(std::span<const Token> tokens) const;
  /// Throws an InputError if a sequence of this length passes the model's context.
  void check_length(int64_t tokens) const;

 private:
  void build_graph();

  ModelSource source_;
  DType kv_type_;
  ModelConfig config_;
  const Architecture* architecture_ = nullptr;
  std::vector<LayerConfig> layers_;
  StateSpec state_;
  Graph graph_;
  ModelInputs inputs_{};
  Weights weights_;
  std::optional<Tokenizer> tokenizer_;
  mutable std::mutex digest_mutex_;
  mutable std::string weights_digest_;
};

}  // namespace lockstep
