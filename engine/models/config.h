// The sizes of a transformer, and their GGUF keys.
#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

struct ModelSource;
class Metadata;

struct ModelConfig {
  std::string architecture;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t hidden_width = 0;  ///< Of the feed-forward network.
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;  ///< The positions that it was trained on.
  float epsilon = 1e-5F;
  int64_t rotary_width = 0;  ///< The values of a head that RoPE turns; zero without RoPE.
  float rope_base = 10000;
};

/// Reads and checks the keys. The vocabulary is the rows of the embedding.
ModelConfig read_config(const ModelSource& source);

void write_config(const ModelConfig& config, Metadata& metadata);

}  // namespace lockstep
