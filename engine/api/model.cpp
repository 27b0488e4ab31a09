#include <optional>

#include "engine/api/boundary.h"
#include "engine/api/model_state.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"

namespace lockstep::engine {

Model::Model(const std::string& name, const ModelOptions& options) {
  state_ = enter([&] {
    if (name.starts_with("hf:")) {
      refuse("{}: the library downloads nothing; name the model's folder", printable(name));
    }
    std::optional<DType> type;
    if (!options.type.empty()) {
      type = parse_weight_type(options.type);
    }
    const DType kv_type = parse_cache_type(options.kv_type);
    return std::make_shared<State>(open_model(name, type), kv_type);
  });
}

Model::Model(const Model& other) = default;
Model& Model::operator=(const Model& other) = default;
Model::~Model() = default;

int64_t Model::vocabulary() const {
  return state_->model.config().vocabulary;
}

int64_t Model::context() const {
  return state_->model.config().context;
}

std::vector<Token> Model::tokenize(std::string_view text, const TokenizeOptions& options) const {
  return enter([&] {
    return state_->tokenizer().encode(
        text, {.add_special = options.add_special, .parse_special = options.parse_special});
  });
}

std::string Model::detokenize(const std::vector<Token>& tokens) const {
  return enter([&] {
    state_->model.check_tokens(tokens);
    return state_->tokenizer().decode(tokens);
  });
}

bool Model::ends_text(Token token) const {
  return enter([&] { return state_->tokenizer().ends_text(token); });
}

}  // namespace lockstep::engine
