// What every step of an explanation works with.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "engine/base/machine.h"
#include "harness/explain/subject.h"

namespace lockstep {

struct ExplainOptions {
  const BackendRegistry* registry = nullptr;
  std::string forced_kernel;
  /// Whole runs of each side. Absent: as many as time allows, up to kEnoughRepeats.
  std::optional<int64_t> repeats;
  bool every_node = false;  ///< Whether the oracle judges every value, and not a sample.
  int64_t timeout = 0;      ///< Seconds that an outside engine may take to answer. Zero: any.
  /// Where the reproducer goes. Absent: none is made.
  std::optional<std::filesystem::path> folder;
  std::string program = "lockstep";  ///< For the commands that are proposed.
  std::function<void(double share, const std::string& step)> on_progress;
};

/// A race of one run in twenty escapes this many 6 times in 1,000.
inline constexpr int64_t kEnoughRepeats = 100;

/// Throws Unavailable if the machine lacks the setup.
inline Side make_side(const Setup& setup, int64_t tokens, const ExplainOptions& options,
                      int64_t grain = 1) {
  RuntimeOptions wanted = setup.runtime_options();
  wanted.forced_kernel = options.forced_kernel;
  wanted.zero_memory = true;  // Or a read of stale memory would pass for a race.
  auto runtime = std::make_shared<Runtime>(*options.registry, wanted);
  return {setup.in_effect(*runtime, tokens, grain), runtime};
}

struct Inquiry {
  Subject& subject;
  const ExplainOptions& options;
  ThreadPool pool{available_cores()};  ///< For the oracle and the comparisons.

  Side side(const Setup& setup) const {
    return make_side(setup, subject.tokens(), options, subject.grain());
  }

  void progress(double share, const std::string& step) const {
    if (options.on_progress) {
      options.on_progress(share, step);
    }
  }
};

/// A row of a node.
struct Spot {
  size_t node = 0;
  int64_t row = 0;
};

/// The first spot at which two traces of one subject differ, as far as both have got.
inline std::optional<Spot> first_difference(const Trace& a, const Trace& b) {
  for (size_t node = 0; node < a.nodes.size(); ++node) {
    const std::vector<uint64_t>& ours = a.nodes[node].digests;
    const std::vector<uint64_t>& theirs = b.nodes[node].digests;
    const auto [here, there] = std::ranges::mismatch(ours, theirs);
    if (here != ours.end() && there != theirs.end()) {
      return Spot{node, here - ours.begin()};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
