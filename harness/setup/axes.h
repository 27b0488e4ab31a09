// The choices that should not change the answer. Each is declared once, in axes.cpp; flags, case
// files, sweeps and reports all derive from that table.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/runtime/options.h"

namespace lockstep {

struct Axis {
  std::string_view name;
  std::string_view short_flag;  ///< llama.cpp's spelling, if it has one.
  std::string_view value_name;
  std::string_view help;
  /// Checks a value, and gives its one spelling: empty for the value that goes without saying.
  std::string (*normalise)(std::string_view text);
  /// Null for `batch`, which is not the runtime's business.
  void (*apply)(const std::string& value, RuntimeOptions& options);
  bool numeric = false;
  /// In a case file, it may name a file beside that one.
  bool path = false;
  /// It chooses other arithmetic, so setups that differ in it are different families.
  bool names_family = false;
  /// Only some backends obey it; it is in effect only where one of them reports it.
  bool reported = false;
  /// It shapes a model's plan, and so means nothing to one op alone.
  bool of_plan = false;
  /// It says which devices there are, or means nothing without them.
  bool of_devices = false;
};

std::span<const Axis> axes();

/// Throws an InputError for an unknown name.
const Axis& find_axis(std::string_view name);

/// A whole number from `smallest` to `largest`, or an InputError.
int64_t parse_count(std::string_view text, int64_t smallest, int64_t largest);

}  // namespace lockstep
