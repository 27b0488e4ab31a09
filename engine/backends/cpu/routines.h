// The inner loops of the vector kernels, compiled once for each instruction set. They take plain
// pointers to dense rows; the kernels cut the work and share it out.
//
// Files built for an instruction set include this one, so it must define no function.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/backends/cpu/panels.h"
#include "engine/math/partition.h"

namespace lockstep::cpu {

/// Rows of a weight matrix times some tokens.
struct MatmulArgs {
  static constexpr int64_t kMaxRows = 4 * kLanes;
  static constexpr int64_t kMaxTokens = 96;
  static constexpr int64_t kScratchFloats = (256 + kMaxTokens) * kMaxRows;

  const std::byte* weights;  ///< The first panel, or for F32 the first row.
  int64_t weight_stride;     ///< Bytes to the next one.
  int64_t rows;
  int64_t width;
  const std::byte* x;  ///< Floats, or ActivationBlocks for quantised weights.
  int64_t x_stride;    ///< Bytes from token to token.
  int64_t tokens;
  float* y;
  int64_t y_stride;  ///< Floats from token to token.
  float* scratch;    ///< For float weights only.
};

/// y[r][16 v + lane] = the chain over k, from zero, of a[r][k] * b[k][v][lane]. Strides are in
/// elements.
template <typename Element>
struct Chains {
  const float* a;
  int64_t a_stride;
  int64_t rows;
  const Element* b;
  int64_t b_step;    ///< From k to k + 1.
  int64_t b_stride;  ///< From vector v to v + 1.
  int64_t vectors;
  int64_t length;
  float* y;
  int64_t y_stride;
  bool add_to_y;  ///< Whether each finished chain is added to y, or replaces it.
  int64_t ahead;  ///< Bytes from a part of b to the address to prefetch.
};

/// Queries that share a sequence and a KV head.
struct AttentionTile {
  static constexpr int64_t kMaxRows = 12;
  static constexpr int64_t kExtraSums = 2;  ///< A block's largest score, and its weight.

  /// One KV head of a cache. Keys lie side by side in a line, a line for each dimension; a value's
  /// dimensions lie side by side, a line for each key.
  struct Cache {
    const std::byte* data;
    int64_t page_stride;  ///< Bytes.
    int64_t line_stride;  ///< Elements.
  };

  int64_t rows;
  const float* queries[kMaxRows];
  float* outputs[kMaxRows];
  // Each query sees the keys from its first to before its end.
  int64_t first_keys[kMaxRows];
  int64_t end_keys[kMaxRows];
  Cache keys;
  Cache values;
  const int32_t* pages;
  int64_t head_dim;   ///< A multiple of 16.
  int64_t value_dim;  ///< Likewise.
  bool has_sinks;
  float sinks[kMaxRows];
  float scale;
};

struct AttentionRoutines {
  void (*attend)(const AttentionTile& tile);
  /// The same in two steps, so that threads can share a tile's keys. Each block has its own place
  /// in `sums`, of AttentionTile::kExtraSums more floats for each query than a value has.
  void (*sum_blocks)(const AttentionTile& tile, int64_t first, int64_t end, float* sums);
  void (*fold_blocks)(const AttentionTile& tile, const float* sums);
};

struct WeightRoutines {
  void (*multiply)(const MatmulArgs& args);
  /// One panel to 16 rows of `width` floats. Null for F32.
  void (*unpack)(const std::byte* panel, int64_t width, float* rows);
  /// For quantised weights: a row of floats to the activations of their format, and their size.
  void (*quantise)(const float* x, std::byte* y, int64_t width);
  int64_t (*activation_bytes)(int64_t width);
  int64_t tile;  ///< Tokens that share one pass over a panel, if not the usual number.
};

/// `y` may be `gradient`, or `logits`.
struct GradientRoutines {
  void (*silu)(const float* gradient, const float* x, float* y, int64_t count);
  void (*rms_norm)(const float* gradient, const float* x, float* y, int64_t width, float epsilon);
  void (*softmax)(const float* gradient, const float* p, float* y, int64_t width, float scale);
  /// Of one chunk.
  math::Partition (*partition)(const float* logits, int64_t count);
  /// y = factor times each logit's probability.
  void (*probabilities)(const float* logits, math::Partition row, float factor, float* y,
                        int64_t width);
};

/// One head of one sequence, for a gated delta net. The pointers are those of the batch's row 0.
struct DeltaHead {
  static constexpr int64_t kMaxKeyDim = 256;

  struct Operand {
    const float* data;
    int64_t stride;  ///< Floats from token to token.
  };

  float* state;     ///< Contiguous.
  bool starts;      ///< Whether it counts as zeros.
  int64_t key_dim;  ///< A multiple of kDeltaLanes.
  int64_t value_dim;
  Operand queries;
  Operand keys;
  Operand values;
  Operand log_decays;
  Operand betas;
  float* y;
  int64_t y_stride;
  float scale;
  /// Its tokens are those of rows [first, end) that have the sequence of the first.
  const int32_t* sequences;
  int64_t first;
  int64_t end;
};

/// In the row routines, `y` may be the first input.
struct Routines {
  using Unary = void (*)(const float* x, float* y, int64_t count);
  using Binary = void (*)(const float* a, const float* b, float* y, int64_t count);
  using Norm = void (*)(const float* x, float* y, int64_t width, float epsilon);
  /// The sines are multiplied by `direction`, which is 1 or -1.
  using Rotate = void (*)(const float* x, const float* cos, const float* sin, float direction,
                          float* y, int64_t pairs);

  const char* isa;
  /// Whether this set repeats the one below it, except for the `multiply` of some types. For the
  /// other types `multiply` is then null.
  bool only_matmuls;
  int64_t quantised_tile;  ///< Tokens that share one pass over a panel.
  int64_t float_tile;

  Binary add;
  Binary mul;
  /// y = fma(x, factor, y).
  void (*add_scaled)(const float* x, float factor, float* y, int64_t count);
  Unary silu;
  Unary gelu;
  Unary gelu_erf;
  Unary sigmoid;
  void (*scale)(const float* x, float* y, int64_t count, float factor);
  void (*softcap)(const float* x, float* y, int64_t count, float cap);
  void (*clamped_swiglu)(const float* gate, const float* up, float* y, int64_t count, float alpha,
                         float limit);
  Norm rms_norm;
  Norm layer_norm;
  /// `mask` may be null.
  void (*softmax)(const float* x, const float* mask, float* y, int64_t width, float scale,
                  float slope);
  Rotate rotate_adjacent;
  Rotate rotate_half_split;
  void (*to_halves)(const float* x, Half* y, int64_t count);
  void (*from_halves)(const Half* x, float* y, int64_t count);
  /// to[column][row] = from[row][column]. Strides are in floats.
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride);
  void (*run_chains)(const Chains<float>& job);
  /// y = the chain over t, from zero, of x[t] * weights[t], whose rows are `width` apart.
  void (*convolve)(const float* const* x, const float* weights, int64_t taps, float* y,
                   int64_t width);
  void (*delta_rule)(const DeltaHead& head);
  GradientRoutines gradients;

  uint64_t (*digest)(const float* x, int64_t count);
  WeightRoutines weights[static_cast<int>(DType::kI32)];  ///< By DType.

  AttentionRoutines attention_f32;
  AttentionRoutines attention_f16;
};

/// Instructions for integer dot products take over the quantised matmuls of a set of vector
/// routines, and nothing else.
struct MatmulRoutines {
  int64_t quantised_tile;
  void (*multiply[static_cast<int>(DType::kI32)])(const MatmulArgs& args);  ///< By DType, or null.
};

// Data, so that looking at a table runs none of its instructions.
extern const Routines kAvx2Routines;
extern const MatmulRoutines kAvxVnniRoutines;
extern const Routines kAvx512Routines;
extern const MatmulRoutines kAmxRoutines;
extern const Routines kNeonRoutines;

}  // namespace lockstep::cpu
