// Enums that files and messages spell as words. Each has one table, an overload of names_of() that
// lists the words in the order of the enumerators.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <type_traits>

namespace lockstep {

template <typename... Words>
constexpr std::array<std::string_view, sizeof...(Words)> name_table(Words... words) {
  return {words...};
}

template <typename Enum>
concept NamedEnum = std::is_enum_v<Enum> && requires(Enum value) {
  names_of(value);
};

template <NamedEnum Enum>
std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<size_t>(value));
}

template <NamedEnum Enum>
constexpr auto enumerators() {
  std::array<Enum, names_of(Enum{}).size()> values{};
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = static_cast<Enum>(index);
  }
  return values;
}

}  // namespace lockstep
