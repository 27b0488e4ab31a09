#include "engine/tensor/shape.h"

#include "engine/base/error.h"

namespace lockstep {
namespace {

struct SymbolInfo {
  std::string_view name;
  int64_t Counts::*count;
};

const SymbolInfo& symbol_info(int64_t symbol) {
  static constexpr std::array<SymbolInfo, 6> kSymbols = {{{"tokens", &Counts::tokens},
                                                          {"outputs", &Counts::outputs},
                                                          {"pages", &Counts::pages},
                                                          {"sequences", &Counts::sequences},
                                                          {"blocks", &Counts::blocks},
                                                          {"window_pages", &Counts::window_pages}}};
  return kSymbols.at(static_cast<size_t>(kTokens - symbol));
}

}  // namespace

Shape::Shape(std::initializer_list<int64_t> extents) {
  for (const int64_t extent : extents) {
    push_back(extent);
  }
}

void Shape::push_back(int64_t extent) {
  LOCKSTEP_ASSERT(rank_ < kMaxRank);
  extents_[rank_++] = extent;
}

int64_t Shape::rows() const {
  int64_t count = 1;
  for (int axis = 0; axis + 1 < rank_; ++axis) {
    count *= extents_[axis];
  }
  return count;
}

Shape Shape::bound(const Counts& counts) const {
  Shape result = *this;
  for (int axis = 0; axis < rank_; ++axis) {
    if (extents_[axis] < 0) {
      result[axis] = counts.*symbol_info(extents_[axis]).count;
    }
  }
  return result;
}

std::string Shape::to_string() const {
  std::string text = "[";
  for (int axis = 0; axis < rank_; ++axis) {
    const int64_t extent = extents_[axis];
    text += axis == 0 ? "" : ", ";
    text += extent < 0 ? std::string(symbol_info(extent).name) : std::to_string(extent);
  }
  return text + "]";
}

std::string TensorType::to_string() const {
  return fmt::format("{}{}", name_of(dtype), shape.to_string());
}

}  // namespace lockstep
