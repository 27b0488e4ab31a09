// A model's weights on the devices that use them: one copy a device, shared by all plans.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "engine/runtime/plan.h"

namespace lockstep {

/// What a plan holds is never dropped. What none holds is kept for the next plan, but for shares of
/// rows and dequantised copies that it does not want, and until its device runs short.
class Weights {
 public:
  /// The source of a weight, by the name that the graph gives it.
  using Lookup = std::function<const TensorSource&(const std::string&)>;
  /// Hears of the bytes loaded so far, and of those to be loaded.
  using Progress = std::function<void(int64_t done, int64_t total)>;
  using Held = std::shared_ptr<const Buffer>;

  struct Holdings {
    std::map<size_t, Held> packed;       ///< By slot.
    std::map<size_t, Held> dequantised;  ///< By the slot of the packed weight.
  };

  explicit Weights(Lookup lookup) : lookup_(std::move(lookup)) {}

  void on_progress(Progress progress) { progress_ = std::move(progress); }

  /// Loads whatever `plan` needs that is not there yet, after checking that all of it will fit.
  Holdings load(const Plan& plan, Runtime& runtime);

  /// Loads the whole weight first, if the device lacks it. Valid until the next load.
  std::byte* address(Device& device, const std::string& name, ThreadPool& pool);

 private:
  struct Key {
    Device* device;
    std::string name;
    std::optional<RowRange> part;
    std::string form;  ///< Of a dequantised copy.

    auto operator<=>(const Key& other) const = default;
  };

  static Key key_of(const Plan& plan, size_t slot, const Step* dequantising = nullptr);
  /// `wanted` has the bytes of each; `besides` those that each device needs for other things.
  void make_room(const std::map<Key, int64_t>& wanted, const std::map<Device*, int64_t>& besides);
  const Held& packed(const Key& key, ThreadPool& pool);
  const Held& dequantised(const Plan& plan, const Step& step, Runtime& runtime);

  Lookup lookup_;
  Progress progress_;
  std::map<Key, Held> loaded_;
};

}  // namespace lockstep
