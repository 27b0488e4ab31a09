// A flag for each setup axis.
#include <algorithm>
#include <functional>

#include "engine/backends/registry.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/setup/axes.h"
#include "harness/setup/secrets.h"
#include "harness/support/text.h"

namespace lockstep::cli {
namespace {

Flags axis_flags(bool lists) {
  Flags flags;
  for (const Axis& axis : axes()) {
    flags.push_back({fmt::format("--{}", axis.name), std::string(axis.short_flag),
                     fmt::format("{}{}", axis.value_name, lists ? ",..." : ""),
                     std::string(axis.help)});
  }
  flags.push_back({"--ubatch", "-ub", lists ? "N,..." : "N",
                   "llama.cpp's name for --batch, which it overrides"});
  return flags;
}

std::string flag_of(const Arguments& arguments, const Axis& axis) {
  // llama.cpp takes the smaller of the two.
  const bool is_capped = arguments.text("--engine") == "llama.cpp" &&
                         parse_integer(arguments.text("--batch")).value_or(INT64_MAX) <
                             parse_integer(arguments.text("--ubatch")).value_or(0);
  return axis.name == "batch" && arguments.has("--ubatch") && !is_capped
             ? "--ubatch"
             : fmt::format("--{}", axis.name);
}

/// As llama.cpp's users expect of -ngl 20. `text(axis)` is a value or a list of them, or empty.
bool asks_for_gpu(const std::function<std::string(const std::string&)>& text) {
  if (!text("devices").empty()) {
    return lowercase(text("devices")).find("cuda") != std::string::npos;
  }
  if (!text("gpu-layers").empty()) {
    return text("gpu-layers") != "0";
  }
  return !text("tensor-split").empty() || !(text("n-cpu-moe").empty() || text("n-cpu-moe") == "0");
}

bool flags_ask_for_gpu(const Arguments& arguments) {
  return !arguments.has("--backend") && asks_for_gpu([&](const std::string& axis) {
    return arguments.has("--" + axis) ? arguments.text("--" + axis) : "";
  });
}

/// Those of the table that have a flag among the arguments, and those of the open kinds.
std::vector<std::pair<std::string, std::string>> given_axes(const Arguments& arguments) {
  std::vector<std::pair<std::string, std::string>> given;
  for (const Axis& axis : axes()) {
    if (arguments.has(flag_of(arguments, axis))) {
      given.emplace_back(axis.name, flag_of(arguments, axis));
    }
  }
  for (const std::string& flag : arguments.flags()) {
    if (flag.starts_with("--") && is_open_axis(flag.substr(2))) {
      given.emplace_back(flag.substr(2), flag);
    }
  }
  return given;
}

/// Whether a backend that nothing names is still open to being implied.
bool is_plain_cpu(const Setup& setup) {
  return setup.get("backend") == "cpu" && !setup.get("devices").starts_with("cpu");
}

/// One setup. Its batch may be "all", to which only a case gives a size.
Grid single_setup(const std::string& text) {
  std::vector<std::string> choices = split(text, ',');
  bool all_at_once = false;
  for (std::string& choice : choices) {
    if (choice.starts_with("batch=")) {
      all_at_once = choice == "batch=all";
      choice = all_at_once ? "batch=1" : choice;
    }
  }
  Grid grid = Grid::of(parse_setup(join(choices, ","), {}), registry());
  if (all_at_once) {
    grid.set("batch", {"all"}, registry());
  }
  return grid;
}

}  // namespace

const BackendRegistry& registry() {
  static const BackendRegistry kRegistry = standard_backends();
  return kRegistry;
}

std::vector<std::string> listed_values(const std::string& axis, const std::string& text) {
  // As llama-perplexity has them, these have commas within one value.
  const bool is_one = axis == "override-tensor"
                          ? text.find("default") == std::string::npos
                          : axis == "tensor-split" && text.find_first_of("/d") == std::string::npos;
  return is_one ? std::vector{replaced(text, ",", axis == "tensor-split" ? "/" : ";")}
                : list_words(text, find_axis(axis).numeric);
}

Flags setup_flags() {
  return axis_flags(false);
}

Setup parse_setup(const std::string& text, const Setup& base) {
  Setup setup = hidden(Setup::parse(text, base));
  Grid::of(setup, registry());
  const Setup named = Setup::parse(text);
  const bool implies = text.find("backend=") == std::string::npos && is_plain_cpu(setup) &&
                       asks_for_gpu([&](const std::string& axis) { return named.get(axis); });
  return implies ? setup.set("backend", "cuda") : setup;
}

Setup read_setup(const Arguments& arguments, Setup setup) {
  if (arguments.has("--backend")) {
    setup.set("engine", "lockstep");
  }
  for (const auto& given : given_axes(arguments)) {
    arguments.parsed(given.second, [&](const std::string& value) {
      return Grid::of(setup.set(given.first, hidden(given.first, value)), registry());
    });
  }
  if (arguments.has("--backend") && setup.names_program()) {
    refuse("--backend is one of our own engine's, so it does not go with --engine {}",
           setup.get("engine"));
  }
  return is_plain_cpu(setup) && flags_ask_for_gpu(arguments) ? setup.set("backend", "cuda") : setup;
}

void warn_of_idle_choices(const std::vector<std::string>& idle, const Setup& in_effect,
                          SharedModel& model) {
  for (const std::string& choice : idle) {
    fmt::print(stderr, "{} has no effect: nothing in this setup uses it.\n", choice);
  }
  const std::string layers = in_effect.get("n-cpu-moe");
  if (!layers.empty() && layers != "0" && model.is_readable() &&
      model.model().config().experts == 0) {
    fmt::print(stderr, "n-cpu-moe={} has no effect: the model has no experts.\n", layers);
  }
}

Flags grid_flags() {
  return axis_flags(true) +
         Flags{{"--setup", "", "SETUP",
                "Runs only this setup, such as backend=blas,batch=8; may be repeated", false,
                true}};
}

std::vector<Grid> read_grids(const Arguments& arguments, const std::vector<Grid>& usual) {
  Grid lists;
  for (const auto& given : given_axes(arguments)) {
    arguments.parsed(given.second, [&](const std::string& words) {
      lists.set(given.first, listed_values(given.first, words), registry());
      return true;
    });
  }
  // Backends are ours, so naming some asks for our engine too.
  if (arguments.has("--backend") && (!lists.has("engine") || !lists.has_our_engine())) {
    const std::string others = lists.has("engine") ? "," + arguments.text("--engine") : "";
    if (!others.empty() || std::ranges::any_of(usual, std::not_fn(&Grid::has_our_engine))) {
      lists.set("engine", split("lockstep" + others, ','), registry());
    }
  }
  if (flags_ask_for_gpu(arguments) && !arguments.has("--setup")) {
    lists.set("backend", {"cuda"}, registry());
  }
  std::vector<Grid> grids;
  for (const std::string& text : arguments.all("--setup")) {
    grids.push_back(with_context("--setup", [&] { return single_setup(text); }));
  }
  if (grids.empty()) {
    grids = usual;
  }
  for (Grid& grid : grids) {
    grid = grid.overridden_by(lists);
  }
  return grids;
}

}  // namespace lockstep::cli
