#include "engine/models/model.h"

#include <cmath>
#include <set>
#include <utility>

#include "engine/base/strings.h"
#include "engine/models/architecture.h"
#include "engine/models/input_limits.h"
#include "engine/models/open.h"
#include "engine/tensor/tensor.h"

namespace lockstep {
namespace {

/// Any other divisor would make every logit NaN, or turn a pair backwards.
void check_divisors(const ModelSource& source) {
  const auto found = source.tensors.find("rope_freqs.weight");
  if (found == source.tensors.end()) {
    return;
  }
  Tensor divisors(found->second.type);
  found->second.read_rows(0, 1, divisors.data());
  for (const float divisor : divisors.to_floats()) {
    if (!std::isnormal(divisor) || divisor < 0) {
      refuse("{}: tensor rope_freqs.weight must hold positive numbers, but has {}", source.name,
             divisor);
    }
  }
}

}  // namespace

Model::Model(ModelSource source, DType kv_type, const Architecture* architecture)
    : source_(std::move(source)),
      kv_type_(kv_type),
      weights_([this](const std::string& name) -> const TensorSource& {
        return source_.tensors.at(name);
      }) {
  with_context(source_.name, [&] {
    config_ = read_config(source_);
    kv_type_ = config_.is_encoder() ? DType::kF32 : kv_type;
    architecture_ =
        architecture != nullptr ? architecture : &find_architecture(config_.architecture);
    build_graph();
  });
  check_divisors(source_);
}

void Model::build_graph() {
  std::set<std::string> used;
  const auto has = [&](const std::string& name) { return source_.tensors.contains(name); };
  const auto require = [&](const std::string& name, const Shape& shape) {
    if (!has(name)) {
      refuse("tensor {} is missing", name);
    }
    const TensorType& type = source_.tensors.at(name).type;
    if (type.shape != shape) {
      refuse("tensor {} is {}, but the model's sizes call for {}", name, type.shape.to_string(),
             shape.to_string());
    }
    used.insert(name);
    return type.dtype;
  };
  Forward pass(*architecture_, config_, kv_type_, {has, require});
  const ValueId result = architecture_->forward(pass, config_);
  inputs_ = pass.inputs();
  layers_ = pass.layers();
  state_ = pass.state_spec();
  graph_ = std::move(pass).finish({result});

  // To run without a tensor would be to give other numbers than the model's, in silence.
  for (const auto& [name, tensor] : source_.tensors) {
    if (!used.contains(name)) {
      if (name.starts_with("blk.") &&
          parse_integer(split(name, '.')[1]).value_or(0) >= config_.layers) {
        refuse("tensor {} lies past the {} layers that the model says it has", printable(name),
               config_.layers);
      }
      refuse("tensor {} is not supported in a {} model", printable(name), config_.architecture);
    }
  }
}

const Tokenizer& Model::tokenizer() {
  if (!tokenizer_) {
    if (source_.add_tokenizer) {
      std::exchange(source_.add_tokenizer, nullptr)(source_.metadata);
    }
    return with_context(source_.name,
                        [&]() -> const Tokenizer& { return tokenizer_.emplace(source_.metadata); });
  }
  return *tokenizer_;
}

const std::string& Model::weights_digest(ThreadPool& pool) const {
  const std::lock_guard lock(digest_mutex_);
  if (weights_digest_.empty()) {
    Digest digest;
    add_tensors(source_, pool, digest);
    weights_digest_ = digest.hex();
  }
  return weights_digest_;
}

void Model::check_tokens(std::span<const Token> tokens) const {
  check_in_vocabulary(tokens, config_.vocabulary, source_.name);
}

void Model::check_length(int64_t tokens) const {
  check_in_context(tokens, config_.context, source_.name);
}

}  // namespace lockstep
