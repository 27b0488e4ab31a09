#include "harness/outside/cache_check.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace lockstep {
namespace {

/// Rounding activations to int8 moves a key by about 1%, and sums in F16 by 2%. A position that is
/// off by one turns its fastest pair by a radian.
constexpr double kSameCell = 1.0 / 16;

const NodeOperands* first_with(const Operands& operands, const std::string& part) {
  const auto found = std::ranges::find_if(operands, [&](const NodeOperands& node) {
    return node.layer == 0 && node.parts.contains(part) && node.parts.at(part).shape().rank() == 3;
  });
  return found == operands.end() ? nullptr : &*found;
}

/// Over all heads, as a share of the first cell's norm.
double distance(const oracle::Array& one, int64_t cell, const oracle::Array& other, int64_t match) {
  double apart = 0;
  double size = 0;
  for (int64_t head = 0; head < one.shape()[0]; ++head) {
    const double* ours = one.row(head * one.shape()[1] + cell);
    const double* theirs = other.row(head * other.shape()[1] + match);
    for (int64_t i = 0; i < one.width(); ++i) {
      apart += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
      size += ours[i] * ours[i];
    }
  }
  return apart == 0 ? 0 : std::sqrt(apart / size);
}

/// A token's keys, and its values if it showed those too, cell for cell.
std::vector<const oracle::Array*> cache_in(const Operands& operands) {
  std::vector<const oracle::Array*> parts;
  for (const std::string part : {"keys", "values"}) {
    if (const NodeOperands* node = first_with(operands, part)) {
      parts.push_back(&node->parts.at(part));
    }
  }
  return parts;
}

/// Cells lie in any order, but mostly in runs.
std::string compare_cells(std::span<const oracle::Array* const> plain,
                          std::span<const oracle::Array* const> eventful) {
  const int64_t count = plain.front()->shape()[1];
  for (size_t part = 0; part < plain.size(); ++part) {
    if (plain[part]->shape() != eventful[part]->shape() || plain[part]->shape()[1] != count) {
      return fmt::format("the token sees {} cells of the cache, and {} in its plain run",
                         eventful[part]->shape()[1], count);
    }
  }
  int64_t next = 0;
  for (int64_t cell = 0; cell < count; ++cell) {
    double nearest = HUGE_VAL;
    for (int64_t tried = 0; tried < count && nearest > kSameCell; ++tried, ++next) {
      double apart = 0;
      for (size_t part = 0; part < plain.size(); ++part) {
        const double own = distance(*plain[part], cell, *eventful[part], next % count);
        apart = std::isnan(own) ? HUGE_VAL : std::max(apart, own);
      }
      nearest = std::min(nearest, apart);
    }
    if (nearest > kSameCell) {
      return fmt::format(
          "of the {} cells that the token sees in its plain run, number {} is missing: the nearest "
          "key and value are {:.0f}% away",
          count, cell, 100 * nearest);
    }
  }
  return "";
}

}  // namespace

bool shows_cache(const Operands& operands) {
  return first_with(operands, "keys") != nullptr;
}

std::optional<CacheComplaint> compare_caches(const Operands& plain, const Operands& eventful) {
  const NodeOperands* node = first_with(eventful, "keys");
  const std::vector<const oracle::Array*> expected = cache_in(plain);
  const std::vector<const oracle::Array*> seen = cache_in(eventful);
  if (node == nullptr || !shows_cache(plain) || expected.size() != seen.size()) {
    return std::nullopt;
  }
  const std::string words = compare_cells(expected, seen);
  return words.empty() ? std::nullopt : std::optional(CacheComplaint{node->name, node->op, words});
}

}  // namespace lockstep
