#include "harness/cli/footprint_text.h"

#include "engine/base/strings.h"
#include "harness/support/ranges.h"

namespace lockstep::cli {

std::string footprint_text(const Footprint& footprint) {
  std::string text;
  for (const auto& [name, device] : footprint.devices) {
    std::vector<std::string> parts;
    for (const auto& [what, bytes] :
         {std::pair("weights", device.weights), std::pair("dequantised", device.dequantised),
          std::pair("KV cache", device.kv_cache), std::pair("scratch", device.scratch)}) {
      if (bytes > 0) {
        parts.push_back(fmt::format("{} {}", what, human_bytes(bytes)));
      }
    }
    const std::vector<int64_t> layers(device.layers.begin(), device.layers.end());
    text += fmt::format("  {:<8} {}{}\n", name, join(parts),
                        layers.empty() ? ""
                                       : fmt::format("; layer{} {}", layers.size() > 1 ? "s" : "",
                                                     join(ranges_of(layers))));
  }
  text += fmt::format("  a full batch takes {} kernel calls and {} transfers ({})\n",
                      footprint.kernel_calls, footprint.transfers,
                      human_bytes(footprint.transferred_bytes));
  for (const auto& [backend, ops] : footprint.fallbacks) {
    text += fmt::format("  {} leaves to {}: {}\n", backend->name, backend->exact_sibling,
                        join({ops.begin(), ops.end()}));
  }
  return text;
}

JsonObject footprint_json(const Footprint& footprint) {
  JsonObject devices;
  for (const auto& [name, device] : footprint.devices) {
    JsonObject entry;
    entry.add("layers", std::vector<int64_t>(device.layers.begin(), device.layers.end()))
        .add("bytes", device.bytes())
        .add("weights", device.weights)
        .add("dequantised", device.dequantised)
        .add("kv_cache", device.kv_cache)
        .add("scratch", device.scratch);
    devices.add(name, entry);
  }
  JsonObject fallbacks;
  for (const auto& [backend, ops] : footprint.fallbacks) {
    fallbacks.add(backend->name, std::vector<std::string>(ops.begin(), ops.end()));
  }
  JsonObject object;
  object.add("devices", devices)
      .add("kernel_calls", footprint.kernel_calls)
      .add("transfers", footprint.transfers)
      .add("transferred_bytes", footprint.transferred_bytes)
      .add("fallbacks", fallbacks);
  return object;
}

}  // namespace lockstep::cli
