// Attention over Lockstep's paged cache, as llama.cpp would ask ggml for it.
#pragma once

#include <cmath>

#include "harness/adapters/llama.cpp/op_call.h"

namespace adapter {

/// The cells that a batch's sequences have, one sequence after another, as in a unified cache. So a
/// key keeps its cell from batch to batch.
class GatheredCache {
 public:
  explicit GatheredCache(const OpBatch& batch) : batch_(batch), page_(batch.in[kKeys].ne[1]) {
    constexpr int64_t kPadding = 256;  // As llama.cpp's.
    for (int64_t token = 0; token < tokens(); ++token) {
      int64_t& end = ends_[sequence(token)];
      end = std::max(end, position(token) + 1);
      cells_ = std::max(cells_, start(sequence(token)) + end);
    }
    cells_ = (cells_ + kPadding - 1) / kPadding * kPadding;
  }

  /// [width, cells, kv_heads], with each cell's heads together; or `transposed`, [cells, width,
  /// kv_heads]. Other cells hold zeros.
  View gather(int input, bool transposed) const {
    const View& paged = batch_.in[input];
    const size_t size = ggml_type_size(paged.type);
    const Bytes zeros(size * paged.ne[0] * paged.ne[2] * cells_);
    View cache = transposed
                     ? View(paged.type, {cells_, paged.ne[0], paged.ne[2], 1}, zeros).swapped(0, 1)
                     : View(paged.type, {paged.ne[0], paged.ne[2], cells_, 1}, zeros).swapped(1, 2);
    for (const auto& [of, end] : ends_) {
      for (int64_t key = 0; key < end; ++key) {
        const int64_t page = batch_.at<int32_t>(batch_.in[kPageTable], key / page_, of);
        for (int64_t head = 0; head < paged.ne[2]; ++head) {
          char* cell = &cache.own[(start(of) + key) * cache.nb[1] + head * cache.nb[2]];
          for (int64_t column = 0; column < paged.ne[0]; ++column) {
            std::copy_n(&batch_.at<char>(paged, column, key % page_, head, page), size,
                        cell + column * cache.nb[0]);
          }
        }
      }
    }
    return transposed ? cache.swapped(0, 1) : cache;
  }

  template <typename Element>
  View mask(ggml_type type, Element hidden) const {
    const int64_t window = batch_.request.at("parameters").at("window");
    std::vector<Element> biases(cells_ * tokens(), hidden);
    for (int64_t token = 0; token < tokens(); ++token) {
      const int64_t end = position(token) + 1;
      const int64_t seen = window > 0 ? std::min(window, end) : end;
      std::fill_n(biases.begin() + token * cells_ + start(sequence(token)) + end - seen, seen,
                  Element{});
    }
    return {type, {cells_, tokens(), 1, 1}, biases};
  }

  enum Input : uint8_t { kQueries, kKeys, kValues, kPositions, kSequences, kPageTable, kSinks };

 private:
  int64_t tokens() const { return batch_.in[kPositions].ne[0]; }
  int64_t position(int64_t token) const { return batch_.at<int32_t>(batch_.in[kPositions], token); }
  int64_t sequence(int64_t token) const { return batch_.at<int32_t>(batch_.in[kSequences], token); }
  int64_t start(int64_t of) const { return of * batch_.in[kPageTable].ne[0] * page_; }

  const OpBatch& batch_;
  int64_t page_;
  int64_t cells_ = 1;
  std::map<int64_t, int64_t> ends_;  ///< By sequence, past its last key that the batch sees.
};

inline OpCall attention_call(const OpBatch& batch) {
  const GatheredCache cache(batch);
  const bool is_flash = batch.request.at("setup").at("flash-attention") != "off";
  std::vector<View> inputs = {batch.in[GatheredCache::kQueries].swapped(1, 2),
                              cache.gather(GatheredCache::kKeys, false),
                              cache.gather(GatheredCache::kValues, !is_flash),
                              is_flash ? cache.mask(GGML_TYPE_F16, ggml_fp32_to_fp16(-INFINITY))
                                       : cache.mask(GGML_TYPE_F32, -INFINITY)};
  inputs.insert(inputs.end(), batch.in.begin() + GatheredCache::kSinks, batch.in.end());
  if (is_flash) {
    return {ADAPTER_EXPRESSION(with_sinks(
                with_f32_sums(ggml_flash_attn_ext(ctx, in[0], in[1], in[2], in[3], f[0], 0, 0)),
                in[4])),
            inputs,
            {batch.real("scale")}};
  }
  return {
      ADAPTER_EXPRESSION(ggml_cont(
          ctx, ggml_permute(
                   ctx,
                   ggml_mul_mat(ctx, in[2],
                                with_sinks(ggml_soft_max_ext(
                                               ctx, with_f32_sums(ggml_mul_mat(ctx, in[1], in[0])),
                                               in[3], f[0], 0),
                                           in[4])),
                   0, 2, 1, 3))),
      inputs,
      {batch.real("scale")}};
}

}  // namespace adapter
