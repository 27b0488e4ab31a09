#include "harness/setup/axes.h"

#include <algorithm>
#include <array>

#include "engine/backends/blas/core_types.h"
#include "engine/backends/cpu/isa.h"
#include "engine/base/strings.h"
#include "engine/runtime/downcast.h"
#include "engine/runtime/offload.h"
#include "engine/runtime/placement.h"
#include "harness/support/text.h"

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
  return parse_precision(text) == Downcast::kNone ? "" : lowercase(text);
}

std::string place_rules(std::string_view text) {
  const std::string rules = text == "none" ? "" : lowercase(text);
  return Placement(rules).rules().empty() ? "" : rules;
}

bool is_default(std::string_view text) {
  return text.empty() || lowercase(text) == "default";
}

/// The largest unit of K, M, G and T that divides it.
std::string size_text(int64_t bytes) {
  std::string unit;
  for (const char larger_unit : std::string_view("KMGT")) {
    if (bytes % 1024 == 0) {
      bytes /= 1024;
      unit = larger_unit;
    }
  }
  return std::to_string(bytes) + unit;
}

int64_t parse_size(std::string_view text) {
  constexpr int64_t kLargest = int64_t{1} << 50;
  const std::string word = lowercase(text);
  const size_t unit = word.empty() ? std::string::npos : std::string_view("kmgt").find(word.back());
  const bool scaled = unit != std::string::npos;
  const std::optional<int64_t> count =
      parse_integer(word.substr(0, word.size() - (scaled ? 1 : 0)));
  const int64_t scale = scaled ? int64_t{1} << (10 * (unit + 1)) : 1;
  if (!count || *count < 0 || *count > kLargest / scale) {
    refuse(R"(expected a size such as 0, 64M or 1G, got "{}")", printable(text));
  }
  return *count * scale;
}

std::string cache_size(std::string_view text) {
  return is_default(text) || parse_size(text) == 0 ? "" : size_text(parse_size(text));
}

std::string any_word(std::string_view text) {
  if (text.find_first_of(std::string_view(",\n\0", 3)) != std::string_view::npos) {
    refuse("expected a value without commas or line breaks");  // It may be a secret.
  }
  return is_default(text) ? "" : std::string(text);
}

std::string engine_name(std::string_view text) {
  if (text.starts_with(kProgramPrefix) && text.size() > kProgramPrefix.size()) {
    return any_word(text);
  }
  const std::string word = lowercase(text);
  if (word != "llama.cpp" && word != "lockstep" && !is_default(word)) {
    refuse_unknown("engine", text, {"lockstep", "llama.cpp", "exec:PATH"});
  }
  return word == "llama.cpp" ? word : "";
}

std::string on_off_or_auto(std::string_view text) {
  const std::string word = lowercase(text);
  if (word != "on" && word != "off" && word != "auto") {
    refuse(R"(expected "on", "off" or "auto", got "{}")", printable(text));
  }
  return word == "auto" ? "" : word;
}

/// ggml has further devices, such as Vulkan0 and BLAS, which our own engine refuses when it starts.
std::string device_list(std::string_view text) {
  const std::string list = lowercase(text) == "none" ? "cpu" : replaced(lowercase(text), ",", "/");
  const bool is_ggmls =
      !list.starts_with("cuda") && (!list.starts_with("cpu") || list.starts_with("cpu_")) &&
      list.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_/") == std::string::npos;
  if (is_default(list) || list == "auto") {
    return "";
  }
  return is_ggmls ? list : devices_text(parse_devices(list));
}

/// llama-bench parts the rules with semicolons, and llama.cpp's other programs with commas.
std::string tensor_overrides(std::string_view text) {
  const std::string rules = any_word(replaced(std::string(text), ",", ";"));
  if (!rules.empty() && std::ranges::any_of(split(rules, ';'), [](const std::string& rule) {
        return rule.find('=') == std::string::npos;
      })) {
    refuse(R"(expected PATTERN=BUFFER, as in exps=CPU, got "{}")", printable(text));
  }
  return rules;
}

/// llama.cpp also writes -1 for all.
std::string layer_count(std::string_view text) {
  const bool all = is_default(text) || lowercase(text) == "all" || text == "-1";
  return all ? "" : std::to_string(parse_count(text, 0, 1 << 24));
}

std::string first_layers(std::string_view text) {
  const int64_t layers = is_default(text) ? 0 : parse_count(text, 0, 1 << 24);
  return layers == 0 ? "" : std::to_string(layers);
}

std::string share_list(std::string_view text) {
  return is_default(text) ? "" : shares_text(parse_shares(text));
}

std::string split_mode_name(std::string_view text) {
  // Only llama.cpp has "tensor", and our own engine refuses it when it starts.
  return lowercase(text) != "tensor" && parse_split_mode(text) == SplitMode::kLayer
             ? ""
             : lowercase(text);
}

std::string device_place(std::string_view text) {
  const int64_t place = is_default(text) ? 0 : parse_count(text, 0, 1023);
  return place == 0 ? "" : std::to_string(place);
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

void set_dequant_cache(const std::string& value, RuntimeOptions& options) {
  options.dequant_cache = parse_size(value);
}

void set_gpu_layers(const std::string& value, RuntimeOptions& options) {
  options.gpu_layers = parse_integer(value);
}

void set_cpu_moe_layers(const std::string& value, RuntimeOptions& options) {
  options.cpu_moe_layers = std::stoll(value);
}

void set_main_gpu(const std::string& value, RuntimeOptions& options) {
  options.main_gpu = std::stoi(value);
}

constexpr std::array kAxes = {
    Axis{.name = "backend",
         .value_name = "NAME",
         .help = "Who computes; `lockstep info` lists them (default: cpu; in a case file, all)",
         .normalise = backend_name,
         .apply = set_text<&RuntimeOptions::backend>,
         .names_family = true},
    Axis{.name = "engine",
         .value_name = "NAME",
         .help = "lockstep (default), llama.cpp or exec:PATH. Another engine also takes "
                 "--env.NAME and its own --engine.NAME",
         .normalise = engine_name,
         .path = true,
         .names_family = true},
    Axis{.name = "llama-build",
         .value_name = "NAME",
         .help = "Another build of llama.cpp, by the --name that `lockstep adapter` gave it",
         .normalise = any_word,
         .path = true,
         .names_family = true,
         .reported = true},
    Axis{.name = "batch",
         .short_flag = "-b",
         .value_name = "N",
         .help = "Tokens in an evaluation",
         .normalise = count_up_to<(1 << 24)>,
         .numeric = true},
    Axis{.name = "context",
         .value_name = "N",
         .help = "Positions allocated for each sequence, at least (default: what the input needs)",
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
         .help = "scalar, avx2, avxvnni, avx512, amx or neon (default: the best here)",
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
    Axis{
        .name = "dequant-cache",
        .value_name = "SIZE",
        .help = "Keeps this much of the weights dequantised for a library, as in 512M (default: 0)",
        .normalise = cache_size,
        .apply = set_dequant_cache,
        .reported = true,
        .of_plan = true},
    Axis{.name = "devices",
         .short_flag = "-dev",
         .value_name = "LIST",
         .help = "Such as cuda:0/cuda:1 or cpu/cpu; one named twice acts as two",
         .normalise = device_list,
         .apply = set_text<&RuntimeOptions::devices>,
         .reported = true,
         .of_devices = true},
    Axis{.name = "gpu-layers",
         .short_flag = "-ngl",
         .value_name = "N",
         .help = "How many of the last layers leave the host (default: all)",
         .normalise = layer_count,
         .apply = set_gpu_layers,
         .numeric = true,
         .reported = true,
         .of_plan = true},
    Axis{.name = "tensor-split",
         .short_flag = "-ts",
         .value_name = "SHARES",
         .help = "Each device's share, as in 3/1 (default: by free memory)",
         .normalise = share_list,
         .apply = set_text<&RuntimeOptions::tensor_split>,
         .reported = true,
         .of_devices = true},
    Axis{.name = "split-mode",
         .short_flag = "-sm",
         .value_name = "MODE",
         .help = "What devices share: layer (default), row, none, or in llama.cpp tensor",
         .normalise = split_mode_name,
         .apply = set_text<&RuntimeOptions::split_mode>,
         .reported = true,
         .of_devices = true},
    Axis{.name = "main-gpu",
         .short_flag = "-mg",
         .value_name = "N",
         .help = "The device, from 0, that has all but the rows under split-mode row or none",
         .normalise = device_place,
         .apply = set_main_gpu,
         .reported = true,
         .of_devices = true},
    Axis{.name = "n-cpu-moe",
         .short_flag = "-ncmoe",
         .value_name = "N",
         .help = "How many of the first layers keep their experts on the host (default: 0)",
         .normalise = first_layers,
         .apply = set_cpu_moe_layers,
         .numeric = true,
         .reported = true,
         .of_plan = true},
    Axis{.name = "place",
         .value_name = "RULES",
         .help = "Pins nodes to backends, as in matmul:cpu/attention@0-3:blas, or `none`",
         .normalise = place_rules,
         .apply = set_text<&RuntimeOptions::place>,
         .names_family = true},
    Axis{.name = "flash-attention",
         .short_flag = "-fa",
         .value_name = "on|off|auto",
         .help = "Of llama.cpp (default: auto)",
         .normalise = on_off_or_auto,
         .names_family = true,
         .reported = true},
    Axis{.name = "override-tensor",
         .short_flag = "-ot",
         .value_name = "PATTERN=BUFFER",
         .help = "Of llama.cpp: where the weights that match are kept, as in exps=CPU",
         .normalise = tensor_overrides,
         .names_family = true,
         .reported = true},
    Axis{.name = "fusion",
         .value_name = "on|off",
         .help = "One kernel computes several nodes (default: on)",
         .normalise = on_or_off<true>,
         .apply = set_switch<&RuntimeOptions::fusion>,
         .reported = true,
         .of_plan = true},
    Axis{.name = "streams",
         .value_name = "on|off",
         .help = "Independent branches run on streams of their own (default: on)",
         .normalise = on_or_off<true>,
         .apply = set_switch<&RuntimeOptions::streams>,
         .reported = true,
         .of_plan = true},
    Axis{.name = "cuda-graphs",
         .value_name = "on|off",
         .help = "Decoding is recorded and replayed (default: on)",
         .normalise = on_or_off<true>,
         .apply = set_switch<&RuntimeOptions::cuda_graphs>,
         .reported = true,
         .of_plan = true},
    Axis{.name = "reuse",
         .value_name = "on|off",
         .help = "Dead values give up their memory (default: on)",
         .normalise = on_or_off<true>,
         .apply = set_switch<&RuntimeOptions::reuse>,
         .of_plan = true},
    Axis{.name = "poison",
         .value_name = "on|off",
         .help = "Fills memory with NaN before a kernel writes it (default: off)",
         .normalise = on_or_off<false>,
         .apply = set_switch<&RuntimeOptions::poison>,
         .of_plan = true},
};

constexpr Axis kOpenAxis{.normalise = any_word, .names_family = true, .reported = true};

}  // namespace

std::span<const Axis> axes() {
  return kAxes;
}

bool is_open_axis(std::string_view name) {
  const size_t dot = name.find('.');
  return (name.starts_with(kVariablePrefix) || name.starts_with(kOwnAxisPrefix)) &&
         dot + 1 < name.size() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-",
                                dot + 1) == std::string_view::npos;
}

const Axis& find_axis(std::string_view name) {
  if (is_open_axis(name)) {
    return kOpenAxis;
  }
  std::vector<std::string> known;
  for (const Axis& axis : kAxes) {
    if (axis.name == name) {
      return axis;
    }
    known.emplace_back(axis.name);
  }
  known.insert(known.end(), {"env.NAME", "engine.NAME"});
  refuse_unknown("axis", name, known);
}

std::string with_file_spelt(std::string_view axis, const std::string& value,
                            const std::filesystem::path& folder,
                            const std::function<std::string(const std::filesystem::path&)>& spell) {
  const std::string prefix(axis == "engine" ? kProgramPrefix : "");
  if (!find_axis(axis).path || !value.starts_with(prefix)) {
    return value;
  }
  std::error_code ignored;
  const std::filesystem::path file = folder / with_home_spelt(value.substr(prefix.size()));
  return std::filesystem::is_regular_file(file, ignored) ? prefix + spell(file) : value;
}

int64_t parse_count(std::string_view text, int64_t smallest, int64_t largest) {
  const std::optional<int64_t> count = parse_integer(text);
  if (!count || *count < smallest) {
    refuse("expected {}, got \"{}\"",
           smallest > 1 && count > 0 ? fmt::format("at least {}", smallest)
           : smallest > 0            ? "a positive integer"
                                     : "an integer that is not negative",
           printable(text));
  }
  if (*count > largest) {
    refuse("{} is over the limit of {}", with_commas(*count), with_commas(largest));
  }
  return *count;
}

}  // namespace lockstep
