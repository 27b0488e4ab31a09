// What the copies of a public Model and their sessions share.
#pragma once

#include <mutex>
#include <utility>

#include "engine/api/lockstep/engine.h"
#include "engine/models/model.h"

namespace lockstep::engine {

struct Model::State {
  State(ModelSource source, DType kv_type) : model(std::move(source), kv_type) {}

  const Tokenizer& tokenizer() {
    const std::lock_guard lock(making_tokenizer);
    return model.tokenizer();
  }

  lockstep::Model model;
  // A model makes its tokenizer and loads its weights on first use.
  std::mutex making_tokenizer;
  std::mutex loading_weights;
};

}  // namespace lockstep::engine
