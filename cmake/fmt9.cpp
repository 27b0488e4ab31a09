// The parts of fmt 9 that its headers only declare, so that no program needs libfmt to start.
// Debian has no static libfmt, and FMT_HEADER_ONLY would compile all this again in every file.
#include <fmt/format-inl.h>

namespace fmt::detail {

template auto decimal_point_impl<char>(locale_ref) -> char;
template auto thousands_sep_impl<char>(locale_ref) -> thousands_sep_result<char>;
template auto dragonbox::to_decimal<float>(float) noexcept -> dragonbox::decimal_fp<float>;
template auto dragonbox::to_decimal<double>(double) noexcept -> dragonbox::decimal_fp<double>;

}  // namespace fmt::detail
