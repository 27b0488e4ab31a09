#include "engine/runtime/offload.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "engine/base/portable.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr int kMostDevices = 16;

/// llama.cpp separates with commas, which a setup's text cannot hold.
std::vector<std::string> items_of(std::string_view text) {
  std::string list = lowercase(text);
  std::ranges::replace(list, ',', '/');
  std::vector<std::string> items = list.empty() ? std::vector<std::string>{} : split(list, '/');
  if (std::ssize(items) > kMostDevices) {
    refuse("{} devices are more than the limit of {}", items.size(), kMostDevices);
  }
  return items;
}

DeviceName parse_device(const std::string& word) {
  if (word == "cpu" || word == "cuda") {
    return {word};
  }
  const size_t start = word.starts_with("cuda:") ? 5 : 4;  // llama.cpp calls it CUDA0.
  const std::optional<int64_t> ordinal =
      word.starts_with("cuda") ? parse_integer(word.substr(start)) : std::nullopt;
  if (!ordinal || *ordinal < 0 || *ordinal > 1023) {
    refuse(R"(expected cpu or cuda:N, as in cuda:0/cuda:1, got "{}")", printable(word));
  }
  return {"cuda", static_cast<int>(*ordinal)};
}

/// Where none are named, a GPU backend takes as many GPUs as the other options speak of.
std::vector<DeviceName> implied_devices(const RuntimeOptions& options, const Backend& backend) {
  const std::string kind(backend.device->kind());
  size_t count = parse_shares(options.tensor_split).size();
  if (count == 0 && parse_split_mode(options.split_mode) == SplitMode::kRow) {
    count = backend.device_count;
  }
  if (count == 0) {
    return {{kind, options.main_gpu}};
  }
  std::vector<DeviceName> names(count, {kind});
  for (size_t index = 0; index < count; ++index) {
    names[index].ordinal = static_cast<int>(index);
  }
  return names;
}

/// In whole percents, so that a result's setup can be given again.
std::vector<double> shares_by_free_memory(const std::vector<DeviceName>& names,
                                          const std::vector<std::shared_ptr<Device>>& devices) {
  std::vector<double> free;
  for (size_t index = 0; index < names.size(); ++index) {
    const size_t first = std::ranges::find(names, names[index]) - names.begin();
    const auto namesakes = static_cast<double>(std::ranges::count(names, names[index]));
    free.push_back(first < index ? free[first]
                                 : static_cast<double>(devices[index]->free_bytes()) / namesakes);
  }
  const double total = std::max(1.0, std::accumulate(free.begin(), free.end(), 0.0));
  int64_t divisor = 0;
  for (double& share : free) {
    share = std::max(1.0, std::round(100 * share / total));
    divisor = std::gcd(divisor, static_cast<int64_t>(share));
  }
  for (double& share : free) {
    share /= static_cast<double>(divisor);
  }
  return free;
}

}  // namespace

std::string DeviceName::to_string() const {
  return kind == "cpu" ? kind : fmt::format("{}:{}", kind, ordinal);
}

std::vector<DeviceName> parse_devices(std::string_view text) {
  std::vector<DeviceName> names;
  for (const std::string& word : items_of(text)) {
    names.push_back(parse_device(word));
    if (names.back().kind != names.front().kind) {
      refuse("the devices must be of one kind; gpu-layers shares a model between CPU and GPU");
    }
  }
  return names;
}

std::vector<double> parse_shares(std::string_view text) {
  constexpr double kLargest = 1e15;
  std::vector<double> shares;
  for (const std::string& word : items_of(text)) {
    double share = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), share);
    if (error != std::errc() || end != word.data() + word.size() || std::signbit(share) ||
        !(share <= kLargest)) {
      refuse(R"(expected a share for each device, as in 3/1, got "{}")", printable(text));
    }
    shares.push_back(share);
  }
  if (shares.size() == 1) {
    refuse(R"(expected two shares or more, as in 3/1 (in a list, commas part setups), got "{}")",
           printable(text));
  }
  if (!shares.empty() && *std::ranges::max_element(shares) == 0) {
    refuse("every share is zero");
  }
  return shares;
}

SplitMode parse_split_mode(std::string_view text) {
  const std::vector<std::string> names = {"layer", "row", "none"};
  const auto found = text.empty() ? names.begin() : std::ranges::find(names, lowercase(text));
  if (found == names.end()) {
    refuse_unknown("split mode", text, names);
  }
  return static_cast<SplitMode>(found - names.begin());
}

std::string devices_text(const std::vector<DeviceName>& names) {
  std::vector<std::string> words(names.size());
  std::ranges::transform(names, words.begin(), &DeviceName::to_string);
  return join(words, "/");
}

std::string shares_text(const std::vector<double>& shares) {
  std::vector<std::string> words(shares.size());
  std::ranges::transform(shares, words.begin(), [](double x) { return fmt::format("{}", x); });
  return join(words, "/");
}

Offload::Offload(const RuntimeOptions& options, const Backend& backend)
    : layers_(options.gpu_layers), cpu_moe_layers_(options.cpu_moe_layers) {
  const std::vector<DeviceName> names = parse_devices(options.devices);
  if (!backend.open_device) {
    return;
  }
  if (names.empty() ? backend.device->queues() : names.front().kind == backend.device->kind()) {
    open(names, options, backend);
  } else if (backend.device->queues()) {
    devices_ = {backend.device};  // The list, and all that goes with it, is for another backend.
  } else if (names.empty()) {
    settings_["devices"] = "";
  }
  if (!devices_.empty()) {
    settings_["gpu-layers"] = layers_ ? std::to_string(*layers_) : "";
    settings_["n-cpu-moe"] = std::to_string(cpu_moe_layers_);
  }
}

void Offload::open(std::vector<DeviceName> names, const RuntimeOptions& options,
                   const Backend& backend) {
  const bool named = !names.empty();
  names = named ? names : implied_devices(options, backend);
  shares_ = parse_shares(options.tensor_split);
  mode_ = parse_split_mode(options.split_mode);
  main_ = named || names.size() > 1 ? options.main_gpu : 0;
  if (main_ >= names.size()) {
    refuse("main-gpu: expected 0 to {} for the devices {}, got {}", names.size() - 1,
           devices_text(names), main_);
  }
  if (!shares_.empty() && shares_.size() != names.size()) {
    refuse("tensor-split: {} has {} shares, but the devices are {}", options.tensor_split,
           shares_.size(), devices_text(names));
  }
  if (names.size() > 1) {
    settings_["split-mode"] = mode_ == SplitMode::kRow ? "row" : "layer";
  }
  if (mode_ != SplitMode::kLayer || !named) {
    settings_["main-gpu"] = std::to_string(mode_ == SplitMode::kRow ? main_ : 0);
  }
  if (mode_ == SplitMode::kNone || names.size() == 1) {
    mode_ = SplitMode::kNone;
    names = {names[main_]};
  }
  main_ = mode_ == SplitMode::kRow ? main_ : 0;
  for (auto name = names.begin(); name != names.end(); ++name) {
    const auto copy = static_cast<int>(std::count(names.begin(), name, *name));
    devices_.push_back(backend.open_device(name->ordinal, copy));
  }

  const bool usual = devices_.size() == 1 && devices_.front() == backend.device;
  settings_["devices"] = usual ? "" : devices_text(names);
  if (devices_.size() > 1) {
    shares_ = shares_.empty() ? shares_by_free_memory(names, devices_) : shares_;
    settings_["tensor-split"] = shares_text(shares_);
  }
}

int64_t Offload::end_of_share(size_t index, int64_t count) const {
  const auto sum = [&](size_t shares) {
    return std::accumulate(shares_.begin(), shares_.begin() + static_cast<int64_t>(shares), 0.0);
  };
  return std::llround(sum(index + 1) / sum(shares_.size()) * static_cast<double>(count));
}

Device* Offload::device_for(const Node& node) const {
  const Depth depth = node.depth;
  const int64_t offloaded = min64(layers_.value_or(depth.layers), depth.layers);
  const int64_t place = depth.layer - (depth.layers - offloaded);
  if (devices_.empty() || place < 0 || (node.serves_experts() && depth.layer < cpu_moe_layers_)) {
    return nullptr;
  }
  if (mode_ != SplitMode::kLayer) {
    return main_device();
  }
  size_t index = 0;
  while (place >= end_of_share(index, offloaded)) {
    ++index;
  }
  return devices_[index].get();
}

std::vector<std::pair<Device*, RowRange>> Offload::split_rows(const Op& op, const Device& home,
                                                              int64_t rows) const {
  if (mode_ != SplitMode::kRow || !std::holds_alternative<Matmul>(op) || &home != main_device()) {
    return {};
  }
  std::vector<std::pair<Device*, RowRange>> parts;
  int64_t first = 0;
  for (size_t index = 0; index < devices_.size(); ++index) {
    const int64_t end =
        min64(rows, kRowMultiple * end_of_share(index, ceil_div(rows, kRowMultiple)));
    if (end > first) {
      parts.emplace_back(devices_[index].get(), RowRange{first, end - first});
    }
    first = end;
  }
  return parts;
}

}  // namespace lockstep
