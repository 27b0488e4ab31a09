// Digests of results.
#pragma once

#include <span>

#include "engine/base/digest.h"
#include "engine/math/row_digest.h"

namespace lockstep {

/// Folds in the digest of each row. How the rows were cut into batches leaves no mark.
inline Digest& add_rows(Digest& digest, std::span<const float> values, size_t width) {
  for (size_t first = 0; first < values.size(); first += width) {
    const uint64_t row = math::row_digest(values.subspan(first, width));
    digest.add_values(std::span(&row, 1));
  }
  return digest;
}

/// The part of a digest that goldens keep for each layer, and that tables show.
inline std::string short_digest(const std::string& digest) {
  return digest.substr(0, 16);
}

}  // namespace lockstep
