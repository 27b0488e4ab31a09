// A tap that adds each layer's output to a recording, and notes the kernels that ran.
#pragma once

#include <set>

#include "harness/measure/recording.h"
#include "harness/run/trials.h"
#include "harness/trace/value_tap.h"

namespace lockstep {

bool is_layer_output(const Node& node);

class LayerRecorder final : public Tap {
 public:
  /// `plan` keeps the layers' outputs. It and `recording` outlive the tap.
  LayerRecorder(const Plan& plan, Recording& recording)
      : plan_(plan), values_(plan, is_layer_output), recording_(recording) {}

  void after(const Node& node, const KernelCall& call) override;

  /// To be called after each evaluation, with its counts.
  void collect(int64_t tokens, int64_t outputs);

  KernelSet kernels() const;

 private:
  const Plan& plan_;
  ValueTap values_;
  Recording& recording_;
  std::set<const Kernel*> kernels_;
};

}  // namespace lockstep
