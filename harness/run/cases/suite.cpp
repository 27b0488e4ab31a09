// Reads case files and suites, with their includes and setups.
#include <algorithm>
#include <limits>
#include <set>

#include "engine/backends/blas/backend.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "harness/run/cases/case_file.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;
constexpr size_t kMostCases = 100'000;
constexpr int kDeepestInclude = 64;

/// Those of the table, and those of the open kinds that `object` has.
std::vector<std::string> axis_names(const JsonValue& object) {
  std::vector<std::string> names;
  for (const Axis& axis : axes()) {
    names.emplace_back(axis.name);
  }
  std::ranges::copy_if(object.keys(), std::back_inserter(names), is_open_axis);
  return names;
}

/// A bare word is a suite if there is one of that name; anything else is a path from `folder`.
fs::path locate(const std::string& source, const fs::path& folder) {
  const std::vector<std::string> suites = suite_names();
  if (std::ranges::find(suites, source) != suites.end()) {
    return suites_folder() / (source + ".json");
  }
  if (source.find_first_of("./") == std::string::npos && !path_exists(folder / source)) {
    if (suites.empty()) {
      refuse(
          "there is no suite in {}; set LOCKSTEP_HOME to the folder that holds Lockstep's cases/",
          suites_folder().string());
    }
    refuse_unknown("suite", source, suites);
  }
  return folder / with_home_spelt(source);
}

class Reader {
 public:
  explicit Reader(const BackendRegistry& registry) : registry_(registry) {
    everything_.set("backend", {"all"}, registry);
    everything_.set("batch", {"edges"}, registry);
  }

  void read(const fs::path& file, int depth = 0) {
    if (depth > kDeepestInclude) {
      refuse("{}: includes are nested deeper than the limit of {}", file.string(), kDeepestInclude);
    }
    std::error_code ignored;
    if (!files_.insert(fs::weakly_canonical(file, ignored)).second) {
      return;
    }
    const JsonValue document = JsonValue::parse(read_file(file, kLargestJson), file);
    document.allow_only({"$schema", "format", "description", "include", "setups", "cases"});
    document.expect_format(kFormat);
    if (const std::optional<JsonValue> included = document.find("include")) {
      for (const JsonValue& source : included->one_or_more()) {
        const std::string name = source.text();
        read(source.blame([&] { return locate(name, file.parent_path()); }), depth + 1);
      }
    }
    const std::optional<JsonValue> setups = document.find("setups");
    const std::vector<Grid> usual = setups ? read_grids(*setups, file) : std::vector{everything_};
    if (const std::optional<JsonValue> entries = document.find("cases")) {
      for (const JsonValue& entry : entries->list()) {
        add_entry(entry, file, usual);
      }
    }
  }

  std::vector<Case> take() { return std::move(cases_); }

 private:
  Grid read_axes(const JsonValue& object, const fs::path& file) const {
    Grid grid = everything_;
    for (const std::string& axis : axis_names(object)) {
      if (const std::optional<JsonValue> values = object.find(axis)) {
        std::vector<std::string> words;
        for (const JsonValue& value : values->one_or_more()) {
          words.push_back(with_file_spelt(axis, value.word(), file.parent_path(),
                                          [](const fs::path& path) { return path.string(); }));
        }
        values->blame([&] { grid.set(axis, words, registry_); });
      }
    }
    if (object.find("backend") && !grid.has_our_engine()) {
      refuse(R"({}: a backend is one of our own engine's; add "lockstep" to "engine")",
             object["backend"].place());
    }
    return grid;
  }

  std::vector<Grid> read_grids(const JsonValue& setups, const fs::path& file) const {
    std::vector<Grid> grids;
    for (const JsonValue& object : setups.one_or_more()) {
      object.allow_only(axis_names(object));
      grids.push_back(read_axes(object, file));
    }
    return grids;
  }

  /// Axes that stand in the entry itself are short for one object in its "setups".
  std::vector<Grid> grids_of(const JsonValue& entry, const fs::path& file,
                             const std::vector<Grid>& usual) const {
    const bool has_axes = std::ranges::any_of(
        axis_names(entry), [&](const std::string& axis) { return entry.find(axis).has_value(); });
    const std::optional<JsonValue> setups = entry.find("setups");
    if (setups && has_axes) {
      refuse("{}: give axes either in \"setups\" or beside it, not both", entry.place());
    }
    if (setups) {
      return read_grids(*setups, file);
    }
    return has_axes ? std::vector{read_axes(entry, file)} : usual;
  }

  void add_entry(const JsonValue& entry, const fs::path& file, const std::vector<Grid>& usual) {
    std::vector<std::string> keys = axis_names(entry);
    keys.insert(keys.end(), {"setups", "description"});
    std::vector<Case> added = read_entry(entry, file, keys);
    const std::vector<Grid> grids = grids_of(entry, file, usual);
    named_ += added.size();
    if (named_ > kMostCases) {
      refuse("{}: there are more cases than the limit of {}", entry.place(),
             with_commas(kMostCases));
    }
    for (Case& next : added) {
      const auto [known, is_new] = indices_.try_emplace(next.name, cases_.size());
      if (is_new) {
        cases_.push_back(std::move(next));
      } else if (const Case& first = cases_[known->second]; first.spec != next.spec ||
                                                            first.limits != next.limits ||
                                                            first.hashes != next.hashes) {
        refuse("{}: another case is called \"{}\" too", entry.place(), next.name);
      }
      std::vector<Grid>& all = cases_[known->second].grids;
      all.insert(all.end(), grids.begin(), grids.end());
    }
  }

  const BackendRegistry& registry_;
  Grid everything_;
  std::set<fs::path> files_;
  std::vector<Case> cases_;
  std::map<std::string, size_t> indices_;
  size_t named_ = 0;  ///< A case that is defined twice counts twice.
};

/// By the name of the file, since only a worker may load a library.
bool is_plain_openblas(const Setup& setup) {
  std::error_code ignored;
  const std::string library = setup.get("blas-library");
  const std::string file = std::filesystem::weakly_canonical(library, ignored).filename();
  return setup.get("backend") == "blas" && setup.get("place").empty() &&
         setup.get("blas-core").empty() && (library.empty() || file.starts_with("libopenblas"));
}

std::vector<std::string> extremes_of(const std::vector<std::string>& batches) {
  if (std::ranges::count(batches, "edges") > 0) {
    return {"1", "all"};
  }
  const auto [smallest, largest] = std::ranges::minmax(batches, {}, [](const std::string& word) {
    return parse_integer(word).value_or(std::numeric_limits<int64_t>::max());
  });
  return {smallest, largest};
}

}  // namespace

std::vector<std::string> suite_names() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(suites_folder(), ignored)) {
    if (entry.path().extension() == ".json" && entry.path().stem() != "schema") {
      names.push_back(entry.path().stem());
    }
  }
  std::ranges::sort(names);
  return names;
}

bool is_shipped(const fs::path& file) {
  std::error_code ignored;
  return same_file(fs::absolute(file, ignored).parent_path(), suites_folder());
}

std::vector<Case> read_cases(const std::vector<std::string>& sources,
                             const BackendRegistry& registry) {
  Reader reader(registry);
  for (const std::string& source : sources) {
    reader.read(locate(source, ""));
  }
  return reader.take();
}

void add_core_types(Case& test_case, const BackendRegistry& registry) {
  const bool is_model = test_case.has_model();
  if (!is_model && !blas::calls_library(test_case.subject())) {
    return;
  }
  for (const Grid& grid : test_case.grids) {
    for (const Grid::Point& point : grid.points()) {
      if (is_plain_openblas(point.setup)) {
        Grid widened = Grid::of(point.setup, registry);
        widened.set("batch", is_model ? extremes_of(point.batches) : point.batches, registry);
        widened.set("blas-core", {"all"}, registry);
        test_case.grids.push_back(std::move(widened));
        return;
      }
    }
  }
}

}  // namespace lockstep
