// Which device has which layers, and which rows of a matmul.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/runtime/backend.h"

namespace lockstep {

struct DeviceName {
  std::string kind;  ///< "cpu" or "cuda".
  int ordinal = 0;

  std::string to_string() const;
  bool operator==(const DeviceName& other) const = default;
};

enum class SplitMode : uint8_t {
  kLayer,  ///< Each device has a run of layers, with their KV cache.
  kRow,    ///< Each has some rows of every matmul, and the main one does all else.
  kNone,   ///< The main one does everything.
};

// These throw an InputError for malformed text, and take none for the default.

/// "cuda:0/cuda:1" or "cpu/cpu".
std::vector<DeviceName> parse_devices(std::string_view text);
/// "3/1".
std::vector<double> parse_shares(std::string_view text);
SplitMode parse_split_mode(std::string_view text);

std::string devices_text(const std::vector<DeviceName>& names);
std::string shares_text(const std::vector<double>& shares);

/// Rows [first, first + count) of a weight, and so those columns of its matmul.
struct RowRange {
  int64_t first = 0;
  int64_t count = 0;

  auto operator<=>(const RowRange& other) const = default;
};

class Offload {
 public:
  /// Every device's panels of rows divide this, so a share of a weight is packed as the whole is.
  static constexpr int64_t kRowMultiple = 32;

  /// Opens the devices that `options` name, if they are of the backend's kind.
  Offload(const RuntimeOptions& options, const Backend& backend);

  /// Empty if the backend stays on the host.
  const std::vector<std::shared_ptr<Device>>& devices() const { return devices_; }
  Device* main_device() const { return devices_.empty() ? nullptr : devices_[main_].get(); }

  /// Null for a node that stays on the host, with its layer or as an expert's.
  Device* device_for(const Node& node) const;

  /// Who has which of the `rows` of a weight that `op` reads on `home`, or nothing if it stays
  /// whole.
  std::vector<std::pair<Device*, RowRange>> split_rows(const Op& op, const Device& home,
                                                       int64_t rows) const;

  /// The setup axes that it obeys, with the values in effect.
  const Facts& settings() const { return settings_; }

 private:
  /// With no `names`, the devices that the other options imply.
  void open(std::vector<DeviceName> names, const RuntimeOptions& options, const Backend& backend);

  /// Where the share of device `index` ends, among `count` things.
  int64_t end_of_share(size_t index, int64_t count) const;

  std::vector<std::shared_ptr<Device>> devices_;
  std::vector<double> shares_;
  SplitMode mode_ = SplitMode::kNone;
  size_t main_ = 0;
  std::optional<int64_t> layers_;
  int64_t cpu_moe_layers_;
  Facts settings_;
};

}  // namespace lockstep
