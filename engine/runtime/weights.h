// A model's weights on the devices that use them: one copy a device, shared by all plans.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "engine/runtime/plan.h"

namespace lockstep {

class Weights {
 public:
  /// The source of a weight, by the name that the graph gives it.
  using Lookup = std::function<const TensorSource&(const std::string&)>;
  /// Hears of the bytes loaded so far, and of those to be loaded.
  using Progress = std::function<void(int64_t done, int64_t total)>;

  explicit Weights(Lookup lookup) : lookup_(std::move(lookup)) {}

  void on_progress(Progress progress) { progress_ = std::move(progress); }

  /// Loads whatever `plan` needs that is not there yet, after checking that all of it will fit.
  void load(const Plan& plan, ThreadPool& pool);

  /// Loads the weight first, if the device lacks it.
  std::byte* address(Device& device, const std::string& name, ThreadPool& pool);

 private:
  Lookup lookup_;
  Progress progress_;
  std::map<std::pair<const Device*, std::string>, Buffer> loaded_;
};

}  // namespace lockstep
