#include "harness/setup/axes.h"

#include <algorithm>
#include <array>

#include "engine/backends/blas/core_types.h"
#include "engine/backends/cpu/isa.h"
#include "engine/base/strings.h"
#include "engine/runtime/narrowing.h"
#include "engine/runtime/placement.h"

namespace lockstep {
namespace {

template <int64_t Largest>
std::string count_up_to(std::string_view text) {
  return std::to_string(parse_count(text, 1, Largest));
}

/// The registry that a run is given decides which names exist.
std::string backend_name(std::string_view text) {
  if (text.empty()) {
    refuse("expected the name of a backend");
  }
  return lowercase(text);
}

std::string isa_name(std::string_view text) {
  const std::vector<std::string> names = cpu::isa_names();
  if (std::ranges::find(names, lowercase(text)) == names.end()) {
    refuse_unknown("instruction set", text, names);
  }
  return lowercase(text);
}

std::string library_path(std::string_view text) {
  return text == "default" ? "" : std::string(text);
}

std::string core_type(std::string_view text) {
  const std::vector<std::string> names = blas::core_type_names();
  if (text.empty() || text == "default") {
    return "";
  }
  if (std::ranges::find(names, lowercase(text)) == names.end()) {
    refuse_unknown("core type", text, names);
  }
  return lowercase(text);
}

std::string precision_name(std::string_view text) {
  return parse_precision(text) == Narrowing::kNone ? "" : lowercase(text);
}

std::string place_rules(std::string_view text) {
  const std::string rules = text == "none" ? "" : lowercase(text);
  return Placement(rules).rules().empty() ? "" : rules;
}

template <bool Default>
std::string on_or_off(std::string_view text) {
  const std::string word = lowercase(text);
  if (word != "on" && word != "off") {
    refuse(R"(expected "on" or "off", got "{}")", printable(text));
  }
  return (word == "on") == Default ? "" : word;
}

template <std::string RuntimeOptions::*Field>
void set_text(const std::string& value, RuntimeOptions& options) {
  options.*Field = value;
}

template <bool RuntimeOptions::*Field>
void set_switch(const std::string& value, RuntimeOptions& options) {
  options.*Field = value == "on";
}

void set_threads(const std::string& value, RuntimeOptions& options) {
  options.threads = std::stoi(value);
}

constexpr std::array kAxes = {
    Axis{.name = "backend",
         .value_name = "NAME",
         .help = "Who computes; `lockstep info` lists them (default: cpu)",
         .normalise = backend_name,
         .apply = set_text<&RuntimeOptions::backend>,
         .names_family = true},
    Axis{.name = "batch",
         .short_flag = "-b",
         .value_name = "N",
         .help = "Tokens in an evaluation",
         .normalise = count_up_to<(1 << 24)>,
         .numeric = true},
    Axis{.name = "threads",
         .short_flag = "-t",
         .value_name = "N",
         .help = "CPU threads (default: one a core)",
         .normalise = count_up_to<1024>,
         .apply = set_threads,
         .numeric = true,
         .reported = true},
    Axis{.name = "isa",
         .value_name = "NAME",
         .help = "scalar, avx2 or avx512 (default: the best here)",
         .normalise = isa_name,
         .apply = set_text<&RuntimeOptions::isa>,
         .reported = true},
    Axis{.name = "blas-library",
         .value_name = "PATH",
         .help = "A library that exports cblas_sgemm, or `default` for OpenBLAS",
         .normalise = library_path,
         .apply = set_text<&RuntimeOptions::blas_library>,
         .path = true,
         .names_family = true,
         .reported = true},
    Axis{.name = "blas-core",
         .value_name = "NAME",
         .help = "Forces OpenBLAS's kernels for a processor, such as haswell, or `default`",
         .normalise = core_type,
         .apply = set_text<&RuntimeOptions::blas_core>,
         .names_family = true,
         .reported = true},
    Axis{.name = "precision",
         .value_name = "NAME",
         .help = "What cuBLAS multiplies: f32 (default), tf32, f16 or bf16",
         .normalise = precision_name,
         .apply = set_text<&RuntimeOptions::precision>,
         .names_family = true,
         .reported = true},
    Axis{.name = "place",
         .value_name = "RULES",
         .help = "Pins nodes to backends, as in matmul:cpu/attention@0-3:blas, or `none`",
         .normalise = place_rules,
         .apply = set_text<&RuntimeOptions::place>,
         .names_family = true},
    Axis{.name = "reuse",
         .value_name = "on|off",
         .help = "Dead values give up their memory (default: on)",
         .normalise = on_or_off<true>,
         .apply = set_switch<&RuntimeOptions::reuse>},
    Axis{.name = "poison",
         .value_name = "on|off",
         .help = "Fills memory with NaN before a kernel writes it (default: off)",
         .normalise = on_or_off<false>,
         .apply = set_switch<&RuntimeOptions::poison>},
};

}  // namespace

std::span<const Axis> axes() {
  return kAxes;
}

const Axis& find_axis(std::string_view name) {
  std::vector<std::string> known;
  for (const Axis& axis : kAxes) {
    if (axis.name == name) {
      return axis;
    }
    known.emplace_back(axis.name);
  }
  refuse_unknown("axis", name, known);
}

int64_t parse_count(std::string_view text, int64_t smallest, int64_t largest) {
  const std::optional<int64_t> count = parse_integer(text);
  if (!count || *count < smallest) {
    refuse("expected {}, got \"{}\"",
           smallest > 0 ? "a positive integer" : "an integer that is not negative",
           printable(text));
  }
  if (*count > largest) {
    refuse("{} is over the limit of {}", with_commas(*count), with_commas(largest));
  }
  return *count;
}

}  // namespace lockstep
