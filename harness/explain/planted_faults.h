// For tests: the kinds of fault that ship in real engines, each planted at one node of a model by
// wrapping the kernels of `cpu`. The engine has no fault switch.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>

#include "engine/backends/attention_call.h"
#include "engine/backends/cpu/backend.h"
#include "engine/backends/cpu/device.h"
#include "engine/backends/registry.h"
#include "engine/base/thread_pool.h"
#include "engine/graph/graph.h"
#include "engine/math/random.h"
#include "engine/runtime/fused_ops.h"
#include "engine/tensor/half.h"
#include "engine/tensor/tensor.h"

namespace lockstep::planted {

using KernelRun = std::function<void(const KernelCall&)>;
/// Stands in for a kernel. `sound` is the op's scalar kernel, which takes any strides.
using Fault = std::function<void(const KernelRun& sound, KernelCall call)>;
using Trigger = std::function<bool(const KernelCall&)>;

/// With one more backend, "suspect": `cpu`, except where a call of `node` pulls the trigger.
inline BackendRegistry plant(const std::string& node, const Trigger& trigger, const Fault& fault,
                             Guarantee guarantee = Guarantee::kExact) {
  const auto make = [=](const RuntimeOptions& options) {
    Backend backend = cpu::make_backend(options);
    backend.name = "suspect";
    backend.guarantee = guarantee;
    backend.exact_sibling = "cpu";
    std::erase_if(backend.kernels, [](const Kernel& kernel) { return fused::is_fused(kernel.op); });
    const std::vector<Kernel> clean = backend.kernels;
    for (Kernel& kernel : backend.kernels) {
      const auto sound = std::find_if(clean.begin(), clean.end(), [&](const Kernel& other) {
        return other.op == kernel.op && other.name.starts_with("cpu.scalar") &&
               other.downcast == kernel.downcast;
      });
      kernel.guarantee = guarantee;
      kernel.scratch = [fast = kernel, slow = *sound](const KernelCall& call) {
        return max64(fast.scratch_bytes(call), slow.scratch_bytes(call));
      };
      kernel.run = [=, fast = kernel.run, slow = sound->run](const KernelCall& call) {
        call.node->name() == node&& trigger(call) ? fault(slow, call) : fast(call);
      };
    }
    return backend;
  };
  BackendRegistry registry;
  registry.add(standard_backends().find("cpu"));
  registry.add({"suspect", make});
  return registry;
}

inline Trigger from_tokens(int64_t fewest) {
  return [fewest](const KernelCall& call) { return call.tokens >= fewest; };
}

/// The same elements, with one axis running backwards.
inline void reverse(TensorView& view, int axis) {
  view.data += (view.shape[axis] - 1) * view.strides[axis];
  view.strides[axis] = -view.strides[axis];
}

inline float& last_output(const KernelCall& call) {
  const Row<float> row = call.output.row<float>(call.output.shape.rows() - 1);
  return row[row.size - 1];
}

/// Kinds 1 to 3, for an F32 product, a norm or attention: as right as the usual order.
inline void sum_backwards(const KernelRun& sound, KernelCall call) {
  reverse(call.inputs[0], call.inputs[0].shape.rank() - 1);
  if (call.input_count > 1) {
    reverse(call.inputs[1], call.inputs[1].shape.rank() - 1);
  } else {
    reverse(call.output, call.output.shape.rank() - 1);
  }
  sound(call);
}

/// Kinds 4 and 5: a product's activations go through `narrowed` first.
inline Fault narrow_activations(float (*narrowed)(float)) {
  return [narrowed](const KernelRun& sound, KernelCall call) {
    Tensor x(call.inputs[1]);
    std::ranges::transform(x.values<float>(), x.values<float>().begin(), narrowed);
    call.inputs[1] = x.view();
    sound(call);
  };
}

inline float through_f16(float value) {
  return widen(narrow<Half>(value));
}

inline float through_tf32(float value) {
  return bit_cast<float>(round_off_bits(bit_cast<uint32_t>(value), 13) << 13U);
}

/// Kind 5.
inline void rotate_by_f16_angles(const KernelRun& sound, KernelCall call) {
  sound(call);
  for (int64_t token = 0; token < call.tokens; ++token) {
    for (int64_t pair = 0; pair < call.output.shape.width(); ++pair) {
      float& cosine = call.output.at<float>(token, 0, pair);
      float& sine = call.output.at<float>(token, 1, pair);
      const float angle = through_f16(std::atan2(sine, cosine));
      cosine = std::cos(angle);
      sine = std::sin(angle);
    }
  }
}

/// Kind 6, for an F32 product.
inline void drop_last_term(const KernelRun& sound, KernelCall call) {
  for (TensorView& input : std::span(call.inputs).first(2)) {
    input = input.slice(1, 0, input.shape[1] - 1);
  }
  sound(call);
}

/// Kinds 6 and 14.
inline void skip_last_output(const KernelRun& sound, KernelCall call) {
  const float before = last_output(call);
  sound(call);
  last_output(call) = before;
}

/// Kind 9, for attention or a cache write whose rows are a window on wider ones.
inline void ignore_stride(const KernelRun& sound, KernelCall call) {
  TensorView& rows = call.inputs[std::holds_alternative<Attention>(*call.op) ? 0 : 1];
  rows.strides = contiguous_strides(rows.type());
  sound(call);
}

/// Kind 10.
inline void swap_kv_heads(const KernelRun& sound, KernelCall call) {
  reverse(call.inputs[Attention::kKeys], 1);
  reverse(call.inputs[Attention::kValues], 1);
  sound(call);
}

/// Kind 11: a token that sees no key of the batch's last block takes exp(-inf + inf) there.
inline void mishandle_empty_tile(const KernelRun& sound, KernelCall call) {
  sound(call);
  const AttentionCall attention(call);
  const int64_t blocks = ceil_div(attention.end_key(call.tokens - 1), kPageSize);
  for (int64_t token = 0; token < call.tokens; ++token) {
    if (ceil_div(attention.end_key(token), kPageSize) < blocks) {
      call.output.at<float>(token) = NAN;
    }
  }
}

/// Kind 12: a block of zeros has a scale of zero, and each of its values becomes 0 / 0.
inline void divide_by_zero_scale(const KernelRun& sound, KernelCall call) {
  Tensor x(call.inputs[1]);
  for (int64_t first = 0; first < x.shape().elements(); first += 32) {
    const std::span<float> block = x.values<float>().subspan(first, 32);
    if (std::ranges::count(block, 0.0F) == std::ssize(block)) {
      std::ranges::fill(block, NAN);
    }
  }
  call.inputs[1] = x.view();
  sound(call);
}

/// Kind 13: the batch's last token also takes `weight` of the value in the cell after its own.
inline Fault read_dead_cell(float weight) {
  return [weight](const KernelRun& sound, KernelCall call) {
    sound(call);
    const AttentionCall attention(call);
    const int64_t token = call.tokens - 1;
    const int64_t dead = attention.end_key(token);
    if (dead % kPageSize != 0) {
      const int64_t page = attention.page(token, dead / kPageSize);
      call.output.at<float>(token) +=
          weight * widen(attention.values.at<const Half>(page, 0, dead % kPageSize));
    }
  };
}

/// Kind 14: one call of each twenty, at a drawn place among them. Independent draws would leave 100
/// calls without one 6 times in 1,000, and a test would measure its luck.
inline Trigger one_call_in_twenty(uint64_t seed) {
  return [seed, calls = std::make_shared<int64_t>()](const KernelCall& /*call*/) {
    const int64_t call = (*calls)++;
    math::Random random(seed, "race");
    random.skip(call / 20);
    return random.below(20) == call % 20;
  };
}

/// Kind 18: a cache_write of `fewest` cells or more that copies or restores them. Its rows lie
/// where the last cache_read of that cache left its own.
inline Trigger copies_cells(int64_t fewest) {
  return [fewest, read = std::make_shared<KernelCall>()](const KernelCall& call) {
    if (std::holds_alternative<CacheRead>(*call.op)) {
      *read = call;
      return false;
    }
    return call.tokens >= fewest && call.output.data == read->inputs[0].data &&
           call.inputs[1].data == read->output.data;
  };
}

inline void drop_last_cell(const KernelRun& sound, KernelCall call) {
  --call.tokens;
  for (TensorView& input : std::span(call.inputs).subspan(1, 2)) {
    input = input.slice(0, 0, call.tokens);
  }
  if (call.tokens > 0) {
    sound(call);
  }
}

/// Kind 19, for the RoPE of keys: a shift that follows another with no evaluation between. A shift
/// turns all keys alike, and so has one row of the table for all.
inline Trigger second_shift_in_a_row() {
  return [shifts = std::make_shared<int64_t>()](const KernelCall& call) {
    *shifts = call.tokens > 1 && call.inputs[1].strides[0] == 0 ? *shifts + 1 : 0;
    return *shifts > 1;
  };
}

inline void do_nothing(const KernelRun& /*sound*/, const KernelCall& /*call*/) {}

/// Kind 20.
inline Fault widen_window(int64_t keys) {
  return [keys](const KernelRun& sound, KernelCall call) {
    Op op = *call.op;
    std::get<Attention>(op).window += keys;
    call.op = &op;
    sound(call);
  };
}

/// Kind 21, for the node that picks the outputs: it takes the batch's last rows, which is right
/// only if every token wants logits, or the last alone.
inline void take_last_rows(const KernelRun& sound, KernelCall call) {
  std::vector<int32_t> rows(call.tokens);
  std::iota(rows.begin(), rows.end(), call.inputs[0].shape[0] - call.tokens);
  call.inputs[1] = TensorView::contiguous(call.inputs[1].type(), rows.data());
  sound(call);
}

inline int32_t position_in(const KernelCall& call, int64_t token) {
  return call.inputs[call.input_count - 2].at<const int32_t>(token);
}

/// Kind 29, for a recurrent op: a sequence that starts with one token is taken for one that
/// decodes, and goes on from what its slot held. A slot that was never used holds zeros.
inline void keep_stale_state(const KernelRun& sound, KernelCall call) {
  const Tensor sequences(call.inputs[call.input_count - 1]);
  Tensor positions(call.inputs[call.input_count - 2]);
  for (int64_t token = 0; token < call.tokens; ++token) {
    const int32_t sequence = sequences.values<int32_t>()[token];
    const bool was_used = std::isnormal(call.inputs[0].at<float>(sequence));
    if (position_in(call, token) == 0 && was_used &&
        std::ranges::count(sequences.values<int32_t>(), sequence) == 1) {
      positions.values<int32_t>()[token] = 1;
    }
  }
  call.inputs[call.input_count - 2] = positions.view();
  sound(call);
}

/// Kind 29: every output is right, and the state stays as it was.
inline void lose_state(const KernelRun& sound, KernelCall call) {
  const Tensor copy(call.inputs[0]);
  call.inputs[0] = copy.view();
  sound(call);
}

/// Kind 29: the next sequence's state is changed too.
inline void touch_next_state(const KernelRun& sound, const KernelCall& call) {
  sound(call);
  const int32_t own = call.inputs[call.input_count - 1].at<const int32_t>(0);
  call.inputs[0].at<float>((own + 1) % call.inputs[0].shape[0]) +=
      own + 1 < call.inputs[0].shape[0] ? 1e-3F : 0;
}

}  // namespace lockstep::planted
