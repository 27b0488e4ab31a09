#include "harness/setup/grid.h"

#include <algorithm>

#include "engine/backends/blas/core_types.h"
#include "engine/backends/cpu/isa.h"
#include "engine/base/strings.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/placement.h"
#include "harness/setup/axes.h"
#include "harness/setup/secrets.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

constexpr size_t kMostPoints = 10'000;

/// The values that one word stands for, checked.
std::vector<std::string> expand(const std::string& axis, const std::string& word,
                                const BackendRegistry& registry) {
  if (word == "all" && (axis == "backend" || axis == "isa")) {
    return axis == "isa" ? cpu::isa_names() : registry.names();
  }
  if ((axis == "batch" && (word == "all" || word == "edges")) ||
      (axis == "blas-core" && word == "all")) {
    return {word};
  }
  if (find_axis(axis).numeric && word.find('-', 1) != std::string::npos) {
    const size_t dash = word.find('-', 1);
    const int64_t first = parse_count(word.substr(0, dash), 0, 1 << 24);
    const int64_t last =
        parse_count(word.substr(dash + 1), first, first + static_cast<int64_t>(kMostPoints));
    std::vector<std::string> range;
    for (int64_t value = first; value <= last; ++value) {
      range.push_back(expand(axis, std::to_string(value), registry).front());
    }
    return range;
  }
  const std::string value = Setup().set(axis, word).get(axis);
  if (axis == "backend") {
    registry.find(value);
  } else if (axis == "place") {
    const Placement placement(value);
    for (const PlaceRule& rule : placement.rules()) {
      registry.find(rule.backend);
    }
  }
  return {hidden(axis, word)};
}

std::vector<std::string> on_this_machine(const std::string& axis, std::vector<std::string> words) {
  if (axis == "blas-core" && std::erase(words, "all") > 0) {
    std::ranges::copy(blas::supported_core_types(), std::back_inserter(words));
    if (words.empty()) {
      words.emplace_back("default");
    }
  }
  return words;
}

}  // namespace

Grid Grid::of(const Setup& setup, const BackendRegistry& registry) {
  Grid grid;
  for (const auto& [axis, value] : setup.choices()) {
    grid.set(axis, {value}, registry);
  }
  return grid;
}

void Grid::set(const std::string& axis, const std::vector<std::string>& values,
               const BackendRegistry& registry) {
  if (values.empty()) {
    refuse("the list is empty");
  }
  std::vector<std::string>& stored = values_[axis] = {};
  for (const std::string& word : values) {
    const std::vector<std::string> expanded = expand(axis, word, registry);
    stored.insert(stored.end(), expanded.begin(), expanded.end());
  }
  size_t points = 1;
  for (const auto& [name, list] : values_) {
    points = std::min(points * list.size(), kMostPoints + 1);
  }
  if (points > kMostPoints) {
    refuse("the lists make more than {} combinations", with_commas(kMostPoints));
  }
}

/// A setup in effect has a value that its engine lists as it is, and leaves out the default.
void Grid::reveal_declared_values(const std::vector<Setup>& in_effect) {
  for (auto& [axis, words] : values_) {
    const auto reveal = [&, &name = axis](const std::string& word) {
      const auto has_it = [&](const Setup& setup) { return setup.get(name) == word; };
      const bool is_declared =
          name.starts_with(kOwnAxisPrefix) && std::ranges::none_of(in_effect, has_it);
      return is_declared ? revealed(name, word) : word;
    };
    std::ranges::transform(words, words.begin(), reveal);
  }
}

Grid Grid::overridden_by(const Grid& other) const {
  Grid result = other;
  result.values_.insert(values_.begin(), values_.end());
  return result;
}

std::vector<std::string> Grid::batches() const {
  return has("batch") ? values_.at("batch") : std::vector{std::to_string(Setup::kDefaultBatch)};
}

std::vector<std::string> Grid::listed_axes() const {
  std::vector<std::string> names;
  for (const Axis& axis : axes()) {
    if (has(std::string(axis.name))) {
      names.emplace_back(axis.name);
    }
  }
  for (const auto& entry : values_) {
    if (is_open_axis(entry.first)) {
      names.push_back(entry.first);
    }
  }
  return names;
}

bool Grid::has_our_engine() const {
  return !has("engine") || std::ranges::any_of(values_.at("engine"), [](const std::string& word) {
    return !Setup().set("engine", word).names_program();
  });
}

std::vector<Grid::Point> Grid::points() const {
  std::vector<Point> points = {{Setup(), batches()}};
  for (const std::string& axis : listed_axes()) {
    if (axis == "batch") {
      continue;
    }
    std::vector<Point> product;
    for (const Point& point : points) {
      for (const std::string& value : on_this_machine(axis, values_.at(axis))) {
        product.push_back(point);
        product.back().setup.set(axis, value);
      }
    }
    points = std::move(product);
  }
  // Our engine goes first, since the first family is what the others' gap is measured against.
  std::ranges::stable_partition(points,
                                [](const Point& point) { return !point.setup.names_program(); });
  return points;
}

}  // namespace lockstep
