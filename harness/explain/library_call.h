// The one call to a library that makes a given value of a node, which can be made again on other
// operands: the kernel runs as usual, and they are put in place just before it calls.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "harness/explain/reproducer/vendor_program.h"
#include "harness/explain/site.h"

namespace lockstep {

/// A value that some product makes.
struct ProductTarget {
  std::string_view stage;  ///< Empty in a matmul.
  Element element;
};

class LibraryCall {
 public:
  /// Nothing if no library makes that value on this side.
  static std::optional<LibraryCall> find(const Site& site, const Side& side,
                                         const ProductTarget& target);

  const VendorCall& arguments() const { return arguments_; }
  const VendorOperands& operands() const { return operands_; }  ///< As the node had them.
  int64_t column() const { return column_; }                    ///< Of the target, in `c`.
  int64_t terms() const { return arguments_.product.a.shape.width(); }
  int64_t columns() const { return arguments_.product.c.shape.width(); }

  /// Where the target's row starts in `a`, and where one term of one of its sums is in `b`.
  int64_t row_start() const;
  int64_t term_index(int64_t column, int64_t term) const;

  /// The target's row of `c`.
  std::vector<float> row_given(const VendorOperands& operands) const;

 private:
  LibraryCall(Excerpt excerpt, const Side& side, ProductTarget target);

  Site site_;
  Side side_;
  ProductTarget target_;
  VendorCall arguments_;
  VendorOperands operands_;
  int64_t column_ = 0;
};

}  // namespace lockstep
