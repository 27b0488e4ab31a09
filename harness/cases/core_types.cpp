#include "harness/cases/core_types.h"

#include <algorithm>
#include <limits>

#include "engine/backends/blas/backend.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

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

void add_core_types(Case& subject, const BackendRegistry& registry) {
  const bool is_model = subject.has_model();
  if (!is_model && !blas::calls_library(subject.subject())) {
    return;
  }
  for (const Grid& grid : subject.grids) {
    for (const Grid::Point& point : grid.points()) {
      if (is_plain_openblas(point.setup)) {
        Grid widened = Grid::of(point.setup, registry);
        widened.set("batch", is_model ? extremes_of(point.batches) : point.batches, registry);
        widened.set("blas-core", {"all"}, registry);
        subject.grids.push_back(std::move(widened));
        return;
      }
    }
  }
}

}  // namespace lockstep
