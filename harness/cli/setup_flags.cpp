#include "harness/cli/setup_flags.h"

#include "engine/backends/registry.h"
#include "engine/base/strings.h"
#include "harness/setup/axes.h"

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
  return axis.name == "batch" && arguments.has("--ubatch") ? "--ubatch"
                                                           : fmt::format("--{}", axis.name);
}

/// As llama.cpp's users expect of -ngl 20.
bool asks_for_gpu(const Arguments& arguments, const Setup& setup) {
  if (!setup.get("devices").empty()) {
    return arguments.has("--devices") && setup.get("devices").starts_with("cuda");
  }
  return arguments.has("--gpu-layers") ? setup.get("gpu-layers") != "0"
                                       : arguments.has("--tensor-split");
}

}  // namespace

const BackendRegistry& registry() {
  static const BackendRegistry kRegistry = standard_backends();
  return kRegistry;
}

Flags setup_flags() {
  return axis_flags(false);
}

Setup parse_setup(const std::string& text, const Setup& base) {
  Setup setup = Setup::parse(text, base);
  Grid::of(setup, registry());
  return setup;
}

Setup read_setup(const Arguments& arguments, Setup setup) {
  for (const Axis& axis : axes()) {
    arguments.parsed(flag_of(arguments, axis), [&](const std::string& value) {
      return Grid::of(setup.set(axis.name, value), registry());
    });
  }
  const bool open = !arguments.has("--backend") && setup.get("backend") == "cpu";
  return open && asks_for_gpu(arguments, setup) ? setup.set("backend", "cuda") : setup;
}

void warn_of_idle_choices(const Setup& setup, const Runtime& runtime) {
  for (const std::string& choice : setup.idle_choices(runtime)) {
    fmt::print(stderr, "{} has no effect: no backend here uses it.\n", choice);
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
  for (const Axis& axis : axes()) {
    if (const std::string flag = flag_of(arguments, axis); arguments.has(flag)) {
      with_context(flag, [&] {
        lists.set(std::string(axis.name), split(arguments.text(flag), ','), registry());
      });
    }
  }
  std::vector<Grid> grids;
  for (const std::string& text : arguments.all("--setup")) {
    grids.push_back(
        with_context("--setup", [&] { return Grid::of(Setup::parse(text), registry()); }));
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
