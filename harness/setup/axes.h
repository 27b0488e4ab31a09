// The choices that should not change the answer. Each is declared once, in axes.cpp; flags, case
// files, sweeps and reports all derive from that table.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "engine/runtime/options.h"

namespace lockstep {

/// Beside the table's axes there are two open kinds, for an external engine: its environment, and
/// the axes that it declares itself.
inline constexpr std::string_view kVariablePrefix = "env.";
inline constexpr std::string_view kOwnAxisPrefix = "engine.";
/// Of the value of `engine` that names a program.
inline constexpr std::string_view kProgramPrefix = "exec:";

struct Axis {
  std::string_view name;
  std::string_view short_flag;  ///< llama.cpp's spelling, if it has one.
  std::string_view value_name;
  std::string_view help;
  /// Checks a value, and gives its one spelling: empty for the value that goes without saying.
  std::string (*normalise)(std::string_view text);
  /// Null for an axis that is not the runtime's business.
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

/// Whether it is of an open kind.
bool is_open_axis(std::string_view name);

/// Throws an InputError for an unknown name. All of an open kind share one.
const Axis& find_axis(std::string_view name);

/// `value`, or if it names a file in `folder`, the same with that file as `spell` has it.
std::string with_file_spelt(std::string_view axis, const std::string& value,
                            const std::filesystem::path& folder,
                            const std::function<std::string(const std::filesystem::path&)>& spell);

/// A whole number from `smallest` to `largest`, or an InputError.
int64_t parse_count(std::string_view text, int64_t smallest, int64_t largest);

}  // namespace lockstep
