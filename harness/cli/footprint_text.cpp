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

Json footprint_json(const Footprint& footprint) {
  Json devices = Json::object();
  for (const auto& [name, device] : footprint.devices) {
    devices[name] = {{"layers", device.layers},     {"bytes", device.bytes()},
                     {"weights", device.weights},   {"dequantised", device.dequantised},
                     {"kv_cache", device.kv_cache}, {"scratch", device.scratch}};
  }
  Json fallbacks = Json::object();
  for (const auto& [backend, ops] : footprint.fallbacks) {
    fallbacks[backend->name] = ops;
  }
  return {{"devices", devices},
          {"kernel_calls", footprint.kernel_calls},
          {"transfers", footprint.transfers},
          {"transferred_bytes", footprint.transferred_bytes},
          {"fallbacks", fallbacks}};
}

}  // namespace lockstep::cli
