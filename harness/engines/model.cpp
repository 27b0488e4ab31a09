#include "harness/engines/model.h"

#include <algorithm>
#include <regex>

#include <fcntl.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/formats/gguf.h"
#include "engine/formats/gguf_shards.h"
#include "engine/models/input_limits.h"
#include "engine/models/open.h"
#include "harness/engines/engine.h"
#include "harness/support/files.h"
#include "harness/support/hub.h"
#include "harness/support/process.h"

namespace lockstep {

namespace fs = std::filesystem;

namespace {

std::string_view obstacle_for_llama_cpp(const Model& model) {
  const ModelConfig& config = model.config();
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(model.source().tensors,
                               [&](const auto& entry) { return entry.first.ends_with(ending); });
  };
  if (config.architecture == "qwen3moe" && has(".ffn_up.weight")) {
    return "layers without experts";
  }
  if (config.architecture.starts_with("qwen3") && has(".attn_output.bias")) {
    return "biases in attention";
  }
  if (const Recurrence& sizes = config.recurrence; sizes.key_dim != sizes.value_dim) {
    return "delta nets whose keys and values differ in width";
  }
  if (config.architecture == "lfm2moe" && !has(".exp_probs_b.bias")) {
    return "routers without a bias";
  }
  const bool has_own_head_dim = config.heads * config.head_dim != config.hidden_size;
  return config.architecture == "qwen2" && has_own_head_dim ? "head dim of its own" : "";
}

}  // namespace

void ModelInfo::check_tokens(std::span<const Token> tokens) const {
  check_in_vocabulary(tokens, vocabulary, name);
}

void ModelInfo::check_length(int64_t tokens) const {
  check_in_context(tokens, context, name);
}

void ModelInfo::cut(std::vector<Token>& tokens, int64_t length) const {
  if (std::ssize(tokens) > length) {
    const int64_t closing = embeds ? 1 : 0;
    tokens.erase(tokens.begin() + length - closing, tokens.end() - closing);
  }
}

ModelInfo info_of(Model& model) {
  return {model.source().name, model.config().vocabulary, model.config().context,
          [&model](const std::string& text, bool parse_special) {
            const Tokenizer& tokenizer = model.tokenizer();
            return EncodedText{tokenizer.encode(text, {.parse_special = parse_special}),
                               tokenizer.adds_bos() ? tokenizer.bos() : std::nullopt};
          },
          model.config().is_encoder()};
}

void warn_of_ignored_keys(const Model& model) {
  const ModelConfig& config = model.config();
  if (const std::string_view obstacle = obstacle_for_llama_cpp(model); !obstacle.empty()) {
    fmt::print(stderr, "llama.cpp will not load this file: its {} has no {}.\n",
               config.architecture, obstacle);
  }
  const auto warn = [](const std::string& instead) {
    fmt::print(stderr, "llama.cpp will compute another model from this file: it {}.\n", instead);
  };
  if (config.attention_scale > 0) {
    warn(fmt::format("ignores the attention scale of {}", config.attention_scale));
  }
  if (config.window > 0 && config.window < config.context && config.global_period == 0) {
    warn(fmt::format("ignores the sliding window of {}, and attends to the whole context",
                     config.window));
  }
  const RopeScaling& scaling = config.rope_scaling;
  const RopeScaling usual;
  if (scaling.kind == RopeScaling::Kind::kYarn &&
      (scaling.beta_fast != usual.beta_fast || scaling.beta_slow != usual.beta_slow)) {
    warn(
        fmt::format("takes YaRN's betas as {} and {}, unless given --yarn-beta-fast {} "
                    "--yarn-beta-slow {}",
                    usual.beta_fast, usual.beta_slow, scaling.beta_fast, scaling.beta_slow));
  }
  if (!scaling.truncate) {
    warn("rounds the ends of YaRN's ramp to whole pairs, which this model does not");
  }
  if (config.latent.rank > 0 && scaling.kind == RopeScaling::Kind::kYarn && scaling.factor > 1 &&
      (scaling.log_multiplier == 0 || scaling.attention_factor != 1)) {
    warn("scales the whole of a score by YaRN's factor, and this model only its rotated part");
  }
  if (const auto own = static_cast<int>(config.layers - config.shared_kv_layers);
      own < config.layers && (own < 2 || !config.is_global(own - 1) || config.is_global(own - 2))) {
    warn("shares the caches of the last two layers that have one, whatever their kind");
  }
  if (config.latent.epsilon > 0) {
    warn(fmt::format("norms the latent vectors with an epsilon of {}, and not {}", config.epsilon,
                     config.latent.epsilon));
  }
  if (config.architecture == "lfm2moe" && config.mixture.scale != 1) {
    warn(fmt::format("ignores the experts' scale of {}", config.mixture.scale));
  }
  if (config.mixture.groups > 1 && !config.mixture.sigmoid) {
    warn("scores a group of experts by its best two, and this model by its best one");
  }
  if (config.experts > 0 && !config.normalise_routes && config.latent.rank == 0) {
    warn("normalises the chosen experts' weights, which this model does not");
  }
}

SharedModel::SharedModel(ModelName name, bool may_read) : name_(std::move(name)) {
  if (may_read && !name_.model.starts_with("synth:")) {
    path_ = find_or_download(name_.model);
  }
  try {
    model_ = std::make_unique<Model>(open_or_download(name_.model, name_.type), name_.kv_type);
    name_.kv_type = model_->kv_type();
    model_->weights().on_progress([](int64_t /*done*/, int64_t /*total*/) { heartbeat(); });
  } catch (const InputError& error) {
    if (std::error_code ignored; !fs::exists(path_, ignored) || name_.type) {
      throw;
    }
    refusal_ = error.what();
  }
}

SharedModel::~SharedModel() {
  ::close(converted_);
}

Model& SharedModel::model() {
  if (!is_readable()) {
    throw Unsupported("our engine refuses the model: " + refusal_);
  }
  return *model_;
}

const GradientGraph& SharedModel::gradient_graph(int64_t length, GradientsOf wanted) {
  return gradient_graphs_.try_emplace({length, wanted}, model(), length, wanted).first->second;
}

std::optional<std::string> SharedModel::token_text(Token token) {
  try {
    return is_readable() ? std::optional(model_->tokenizer().decode({&token, 1})) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // A model whose tokenizer we refuse still runs on token ids.
  }
}

fs::path SharedModel::file_for(const std::string& engine, bool needs_gguf) {
  if (engine == "llama.cpp" && is_readable() && !std::exchange(has_warned_, true)) {
    warn_of_ignored_keys(*model_);
  }
  std::error_code ignored;
  if (!path_.empty() && !name_.type && !(needs_gguf && fs::is_directory(path_, ignored))) {
    return path_;
  }
  if (!is_readable()) {
    refuse("{} needs a GGUF file, and we cannot convert this model: {}", engine, refusal_);
  }
  const fs::path file = (scratch_ ? *scratch_ : scratch_.emplace()) / "model.gguf";
  if (converted_ < 0) {
    ModelSource source = model_->source();
    complete_metadata(source);
    write_gguf(source, file, [](int64_t /*done*/, int64_t /*total*/) { heartbeat(); });
    // Held open and without a name, so that a kill leaves no gigabytes behind.
    converted_ = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
    fs::remove(file);
    fs::create_symlink(fmt::format("/proc/{}/fd/{}", ::getpid(), converted_), file);
  }
  return file;
}

const std::shared_ptr<const ModelSource>& SharedModel::gguf_in(const fs::path& file) {
  const auto [entry, added] = files_.try_emplace(file, std::make_shared<ModelSource>());
  try {
    if (added && is_file(file)) {
      entry->second = std::make_shared<ModelSource>(read_known_tensors(file));
    }
  } catch (const InputError&) {
    return entry->second;  // Another engine may have a format of its own.
  }
  return entry->second;
}

std::shared_ptr<const TensorSource> SharedModel::weight_in(const fs::path& file,
                                                           const std::string& name) {
  const std::shared_ptr<const ModelSource>& source = gguf_in(file);
  return source->tensors.contains(name)
             ? std::shared_ptr<const TensorSource>(source, &source->tensors.at(name))
             : nullptr;
}

bool SharedModel::embeds() {
  if (is_readable()) {
    return model_->config().is_encoder();
  }
  const Metadata& metadata = gguf_in(path_)->metadata;
  const std::string prefix = metadata.text("general.architecture").value_or("") + ".";
  // A diffusion model attends in both directions too, and has logits.
  const bool is_encoder = !metadata.flag(prefix + "attention.causal").value_or(true) &&
                          !gguf_in(path_)->tensors.contains("output.weight");
  return is_encoder || metadata.integer(prefix + "pooling_type").value_or(0) > 0;
}

void SharedModel::expect_logits(std::string_view use) {
  if (embeds()) {
    refuse("{} is an embedding model, and {} needs logits; embed, sweep, explain and trace take it",
           name_.model, use);
  }
}

bool SharedModel::has_experts() {
  if (is_readable()) {
    return model_->config().experts > 0;
  }
  if (is_file(path_ / "config.json")) {
    static const std::regex kSeveral(R"(experts"\s*:\s*([2-9]|[1-9][0-9]))");
    return std::regex_search(read_file(path_ / "config.json"), kSeveral);
  }
  return std::ranges::any_of(gguf_in(path_)->tensors, [](const auto& tensor) {
    return tensor.first.find("ffn_gate_inp") != std::string::npos;
  });
}

double SharedModel::file_bytes() const {
  std::error_code ignored;
  std::vector<fs::path> files = gguf_shard_paths(path_);
  files.insert(files.end(), fs::directory_iterator(path_, ignored), {});
  double bytes = 0;
  for (const fs::path& file : files) {
    bytes += is_file(file) ? static_cast<double>(fs::file_size(file, ignored)) : 0;
  }
  return bytes;
}

oracle::Precision SharedModel::usual_precision() {
  using enum oracle::Precision;
  oracle::Precision coarsest = kF16;
  double known_bytes = 0;
  for (const auto& [name, tensor] :
       is_readable() ? model_->source().tensors : gguf_in(path_)->tensors) {
    const DType type = tensor.type.dtype;
    coarsest = std::max(coarsest, downcast_for(type) == Downcast::kInt8Activations ? kInt8
                                  : type == DType::kBf16                           ? kBf16
                                                                                   : kF16);
    known_bytes += static_cast<double>(tensor.type.bytes());
  }
  return is_readable() || 2 * known_bytes > file_bytes() ? coarsest : kInt8;
}

double SharedModel::weights_per_token() {
  if (!is_readable()) {
    return file_bytes();  // A byte for each, which lies between the usual types.
  }
  const ModelConfig& config = model_->config();
  double weights = 0;
  for (const auto& [name, tensor] : model_->source().tensors) {
    const int64_t count = tensor.type.shape.elements();
    if (name != "per_layer_token_embd.weight") {
      weights += static_cast<double>(
          name.ends_with("_exps.weight") ? count / config.experts * config.chosen_experts : count);
    }
  }
  return weights;
}

}  // namespace lockstep
