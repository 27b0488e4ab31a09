// A command as data: its flags, and a function of their values. Only main.cpp knows the parser.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/error.h"

namespace lockstep::cli {

/// The exit statuses.
enum Exit : uint8_t { kSuccess = 0, kCheckFailed = 1, kBadInput = 2, kMachineLacks = 3 };

struct Flag {
  std::string name;        ///< "--model"; without dashes, the words that follow the command.
  std::string short_flag;  ///< "-m", or llama.cpp's longer "-ub".
  std::string value_name;  ///< Empty for a switch.
  std::string help;
  bool required = false;
  bool repeatable = false;
};

using Flags = std::vector<Flag>;

inline Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The values that were given, by the flag's name. Each complaint about one names its flag.
class Arguments {
 public:
  Arguments(std::string program, std::map<std::string, std::vector<std::string>> values)
      : program_(std::move(program)), values_(std::move(values)) {}

  /// As the user typed it.
  const std::string& program() const { return program_; }

  bool has(const std::string& flag) const { return values_.contains(flag); }
  std::vector<std::string> flags() const;
  std::vector<std::string> all(const std::string& flag) const {
    return has(flag) ? values_.at(flag) : std::vector<std::string>{};
  }
  std::string text(const std::string& flag, const std::string& fallback = "") const {
    return has(flag) ? values_.at(flag).back() : fallback;
  }
  int64_t count(const std::string& flag, int64_t fallback, int64_t smallest = 1,
                int64_t largest = int64_t{1} << 24) const;

  /// `parse` of a flag's value, if it has one.
  template <typename Parse>
  auto parsed(const std::string& flag, const Parse& parse) const
      -> std::optional<decltype(parse(flag))> {
    if (!has(flag)) {
      return std::nullopt;
    }
    return with_context(flag, [&] { return parse(text(flag)); });
  }

  Arguments with(const std::string& flag, const std::string& value) const;
  Arguments without(const std::vector<std::string>& flags) const;

  /// These flags with their values, as words of a command.
  std::vector<std::string> repeat(const std::vector<std::string>& flags) const;

 private:
  std::string program_;
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;  ///< "golden update" is a command within "golden".
  std::string summary;
  std::string example;
  Flags flags;
  Exit (*run)(const Arguments& arguments);
};

Command adapter_command();
Command bench_command();
Command compare_command();
Command convert_command();
Command diff_command();
Command embed_command();
Command explain_command();
Command generate_command();
Command golden_diff_command();
Command golden_update_command();
Command gradients_command();
Command info_command();
Command logits_command();
Command merge_command();
Command nightly_command();
Command perplexity_command();
Command probe_command();
Command report_command();
Command run_command();
Command serve_command();
Command sweep_command();
Command tokenize_command();
Command trace_command();

}  // namespace lockstep::cli
