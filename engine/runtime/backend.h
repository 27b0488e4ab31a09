// A backend is a table of kernels for one kind of device, and a registry makes backends by name.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/runtime/kernel.h"
#include "engine/runtime/options.h"

namespace lockstep {

using Facts = std::map<std::string, std::string>;

/// "OpenBLAS 0.3.21 Zen", from a backend's environment. Empty if it has no library.
std::string library_words(const Facts& environment);

struct Backend {
  std::string name;
  Guarantee guarantee = Guarantee::kExact;
  std::string exact_sibling;       ///< Of a bounded backend: the exact one on the same device.
  std::string host_sibling;        ///< Of a GPU backend: the one for layers that stay on the host.
  std::shared_ptr<Device> device;  ///< Where it runs unless told otherwise.
  /// Other devices of that kind: the `copy`th, from 0, that a list names with this `ordinal`. It
  /// throws Unavailable for one that the machine lacks. Absent: the backend stays where it is.
  std::function<std::shared_ptr<Device>(int ordinal, int copy)> open_device;
  int device_count = 1;  ///< The ordinals that there are.
  /// In order of preference. A bounded backend ends with the kernels of its exact sibling.
  std::vector<Kernel> kernels;
  /// The setup axes that it obeys, with the values in effect.
  Facts settings;
  /// What else its bits may depend on: library, version, processor.
  Facts environment;
  /// What its library made of the settings, such as the threads that it really uses.
  Facts state;

  const std::string& on_host() const { return host_sibling.empty() ? name : host_sibling; }

  /// Makes the kernel called `kernel`, if there is one, the choice for every call that it accepts.
  void force(const std::string& kernel);
};

/// The kernels that serve one call site, from its fewest tokens to its most.
class Dispatch {
 public:
  Dispatch() = default;
  /// For calls like `largest` with up to as many tokens. Throws an InputError if no kernel accepts.
  Dispatch(const Backend& backend, const KernelCall& largest);

  /// The same for any op, fused ones included; nothing if no kernel accepts.
  static std::optional<Dispatch> find(const Backend& backend, std::string_view op,
                                      const KernelCall& largest);

  const Kernel& select(int64_t tokens) const;
  const std::vector<const Kernel*>& kernels() const { return kernels_; }

 private:
  std::vector<const Kernel*> kernels_;
};

class BackendRegistry {
 public:
  /// Throws Unavailable, with the reason, when the machine cannot run the backend.
  using Factory = std::function<Backend(const RuntimeOptions&)>;

  struct Entry {
    std::string name;
    Factory make;
    bool built = true;  ///< False if this program was compiled without it.
  };

  /// Replaces any entry of the same name.
  void add(Entry entry);
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<std::string> names() const;
  /// Throws an InputError for an unknown name.
  const Entry& find(const std::string& name) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace lockstep
