// ggml's devices, and the CPU's further buffer types, by the words of the axis `devices`.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <ggml-backend.h>

#include "harness/adapters/llama.cpp/files.h"

namespace adapter {

inline std::vector<ggml_backend_dev_t> devices_of(enum ggml_backend_dev_type type) {
  std::vector<ggml_backend_dev_t> devices;
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    if (ggml_backend_dev_type(ggml_backend_dev_get(index)) == type) {
      devices.push_back(ggml_backend_dev_get(index));
    }
  }
  return devices;
}

inline std::vector<ggml_backend_dev_t> gpus() {
  const std::vector<ggml_backend_dev_t> discrete = devices_of(GGML_BACKEND_DEVICE_TYPE_GPU);
  return discrete.empty() ? devices_of(GGML_BACKEND_DEVICE_TYPE_IGPU) : discrete;
}

inline ggml_backend_dev_t cpu() {
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

/// Null if the device's backend has no such function.
template <typename Function>
Function function_of(ggml_backend_dev_t device, const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name));
}

/// Where an op runs, and how its weight is stored.
struct Target {
  ggml_backend_dev_t device;
  ggml_backend_buffer_type_t weights = ggml_backend_dev_buffer_type(device);

  bool repacks() const { return weights != ggml_backend_dev_buffer_type(device); }
  bool is_gpu() const {
    return ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU &&
           ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_ACCEL;
  }
  std::string name() const {
    return repacks() ? ggml_backend_buft_name(weights) : ggml_backend_dev_name(device);
  }

  /// Lockstep spells CUDA0 as cuda:0.
  std::string word() const {
    const std::string lower = lowercase(name());
    return lower.starts_with("cuda") ? "cuda:" + lower.substr(4) : lower;
  }
};

/// In the order in which llama.cpp offers them an op: GPUs, the CPU's repacked kernels,
/// accelerators such as BLAS, and the CPU.
inline std::vector<Target> all_targets() {
  std::vector<Target> targets;
  for (ggml_backend_dev_t device : gpus()) {
    targets.push_back({device});
  }
  const auto extra =
      function_of<ggml_backend_dev_get_extra_bufts_t>(cpu(), "ggml_backend_dev_get_extra_bufts");
  for (auto* type = extra != nullptr ? extra(cpu()) : nullptr; type != nullptr && *type != nullptr;
       ++type) {
    targets.push_back({cpu(), *type});
  }
  for (ggml_backend_dev_t device : devices_of(GGML_BACKEND_DEVICE_TYPE_ACCEL)) {
    targets.push_back({device});
  }
  targets.push_back({cpu()});
  return targets;
}

inline Target find_target(const std::string& word) {
  std::string known;
  for (const Target& target : all_targets()) {
    if (target.word() == word || target.word() == word + ":0" || target.name() == word) {
      return target;
    }
    known += (known.empty() ? "" : ", ") + target.word();
  }
  throw Unavailable("this build has no device " + word + "; it has " + known);
}

}  // namespace adapter
