#include "engine/models/rope_import.h"

#include <algorithm>

#include "engine/base/portable.h"

namespace lockstep {
namespace {

/// The RoPE settings of config.json. Transformers 5 has them in `rope_parameters`; before, the base
/// stood apart from `rope_scaling`.
class RopeKeys {
 public:
  RopeKeys(const Checkpoint& checkpoint, const std::string& parameters)
      : checkpoint_(checkpoint),
        parameters_(parameters),
        group_(checkpoint.has_members("rope_scaling") ? "rope_scaling" : parameters) {}

  std::string operator()(const std::string& name) const { return group_ + "/" + name; }

  /// For a setting that is no part of a scaling, and so outlasts one that a user has added.
  std::string anywhere(const std::string& name) const {
    for (const std::string& key : {(*this)(name), parameters_ + "/" + name, name}) {
      if (checkpoint_.has_value(key)) {
        return key;
      }
    }
    return (*this)(name);
  }

  std::string type() const {
    // A scaling that a user has added stands beside the saved type, which is "default".
    const bool has_old_name =
        checkpoint_.has_value(group_ + "/type") && !checkpoint_.has_value(group_ + "/rope_type");
    const std::string key = group_ + (has_old_name ? "/type" : "/rope_type");
    if (checkpoint_.has_members(group_) && !checkpoint_.has_value(key) &&
        (!checkpoint_.has_value(group_ + "/rope_theta") ||
         checkpoint_.has_value((*this)("factor")))) {
      checkpoint_.refuse_value(group_, "an object with a rope_type");
    }
    checkpoint_.expect(key, {R"("default")", R"("linear")", R"("llama3")", R"("yarn")"});
    return checkpoint_.text(key, "default");
  }

  /// For this one key, transformers prefers the top level.
  int64_t original_context(int64_t fallback) const {
    const std::string name = "original_max_position_embeddings";
    return checkpoint_.size(name, checkpoint_.size((*this)(name), fallback));
  }

 private:
  const Checkpoint& checkpoint_;
  std::string parameters_;
  std::string group_;
};

void import_yarn(const Checkpoint& checkpoint, const RopeKeys& key, ModelConfig& config) {
  RopeScaling& scaling = config.rope_scaling;
  // Transformers reads a null as false.
  scaling.truncate = checkpoint.flag(key("truncate"), !checkpoint.mentions(key("truncate")));
  scaling.kind = RopeScaling::Kind::kYarn;
  scaling.original_context = key.original_context(config.context);
  const auto original = static_cast<float>(scaling.original_context);
  scaling.factor =
      checkpoint.positive(key("factor"), static_cast<float>(config.context) / original);
  scaling.beta_fast = checkpoint.positive(key("beta_fast"), scaling.beta_fast);
  scaling.beta_slow = checkpoint.positive(key("beta_slow"), scaling.beta_slow);

  const float above = checkpoint.real(key("mscale"), 0);
  const float below = checkpoint.real(key("mscale_all_dim"), 0);
  double magnitude = yarn_magnitude(scaling.factor);
  if (checkpoint.has_value(key("attention_factor"))) {
    magnitude = checkpoint.positive(key("attention_factor"));
  } else if (above != 0 && below != 0) {
    magnitude = yarn_magnitude(scaling.factor, above) / yarn_magnitude(scaling.factor, below);
  }
  if (config.latent.rank > 0) {
    scaling.log_multiplier =
        static_cast<float>(0.1 * checkpoint.exact_real(key("mscale_all_dim"), 0));
  }
  scaling.attention_factor = static_cast<float>(
      scaling.log_multiplier != 0 ? magnitude : magnitude / yarn_magnitude(scaling.factor));
  // Model cards have their users add the scaling, and leave the stated context as it was.
  config.context =
      max64(config.context, static_cast<int64_t>(std::min(original * scaling.factor, 0x1p30F)));
}

}  // namespace

void import_rope(Checkpoint& checkpoint, ModelConfig& config, const std::string& parameters,
                 double usual_share) {
  const RopeKeys key(checkpoint, parameters);
  const std::string type = key.type();
  const std::string share_key = key.anywhere("partial_rotary_factor");
  if (usual_share == 1) {
    checkpoint.expect(share_key, {"1", "1.0"});
  }
  const double share = checkpoint.exact_real(share_key, usual_share);
  if (share <= 0 || share > 1) {
    checkpoint.refuse_value(share_key, "a number above 0 and up to 1");
  }
  config.rotary_dim =
      static_cast<int64_t>(static_cast<double>(config.head_dim - config.latent.rank) * share);
  const std::string base_key = key.anywhere("rope_theta");
  const float top_level_base =
      base_key == key("rope_theta") ? 0 : checkpoint.positive("rope_theta", config.rope_base);
  config.rope_base = checkpoint.positive(base_key, config.rope_base);
  if (parameters == kRopeParameters && top_level_base != 0 && top_level_base != config.rope_base) {
    checkpoint.warn(
        fmt::format("the RoPE base is {}, as in rope_parameters; transformers 5 takes {} instead, "
                    "unless rope_theta is in rope_scaling too",
                    config.rope_base, top_level_base));
  }

  if (config.latent.rank > 0 && (type == "linear" || type == "llama3")) {
    checkpoint.expect(key("mscale_all_dim"), {"0", "0.0"});
  }
  if (type == "linear") {
    config.rope_scaling = {RopeScaling::Kind::kLinear, checkpoint.positive(key("factor"))};
  } else if (type == "yarn") {
    import_yarn(checkpoint, key, config);
  } else if (type == "llama3") {
    const Llama3Scaling scaling{
        .factor = checkpoint.positive(key("factor")),
        .original_context = static_cast<double>(key.original_context(config.context)),
        .beta_fast = checkpoint.positive(key("high_freq_factor")),
        .beta_slow = checkpoint.positive(key("low_freq_factor"))};
    checkpoint.add("rope_freqs.weight", frequency_divisors(rope_table_of(config), scaling));
  }
}

}  // namespace lockstep
