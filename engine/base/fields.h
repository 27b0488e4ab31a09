// Structs that list their fields once, for hashes and stored files to follow:
//
//   static constexpr void fields(auto& list) {
//     list.required("scale", &Attention::scale);
//     list.optional("softcap", &Attention::softcap);
//   }
//
// A required field has been in the struct since it was first stored. A field that is added later is
// optional: it is stored and hashed only when it is not at its default, so older files and hashes
// stay valid. The name and the default of a field must therefore never change.
//
// Visiting a struct does not compile unless its list names every member exactly once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include <fmt/core.h>

namespace lockstep {

enum class Presence : uint8_t { kRequired, kOptional };

namespace fields_detail {

template <typename Visit>
struct List {
  constexpr void required(std::string_view name, auto member) const {
    visit(name, member, Presence::kRequired);
  }
  constexpr void optional(std::string_view name, auto member) const {
    visit(name, member, Presence::kOptional);
  }

  const Visit& visit;
};

template <typename Struct>
concept HasList = requires(List<void (*)(...)>& list) {
  Struct::fields(list);
};

/// Calls `visit(name, pointer to member, presence)`. A struct with no members needs no list.
template <typename Struct, typename Visit>
constexpr void for_each_member(const Visit& visit) {
  if constexpr (HasList<Struct>) {
    List<Visit> list{visit};
    Struct::fields(list);
  }
}

struct AnyValue {
  template <typename Value>
  operator Value() const;
};

/// The members of an aggregate are the most values that it can be initialised with.
template <typename Struct, typename... Values>
constexpr size_t count_members() {
  if constexpr (requires { Struct{Values{}..., AnyValue{}}; }) {
    return count_members<Struct, Values..., AnyValue>();
  } else {
    return sizeof...(Values);
  }
}

template <typename First, typename Second>
constexpr bool same_member(First first, Second second) {
  if constexpr (std::is_same_v<First, Second>) {
    return first == second;
  } else {
    return false;
  }
}

template <typename Struct>
constexpr bool lists_each_member_once() {
  size_t listed = 0;
  size_t matches = 0;
  for_each_member<Struct>([&](std::string_view name, auto member, Presence /*presence*/) {
    ++listed;
    for_each_member<Struct>([&](std::string_view other_name, auto other, Presence /*presence*/) {
      matches += name == other_name || same_member(member, other) ? 1 : 0;
    });
  });
  return matches == listed && listed == count_members<Struct>();
}

}  // namespace fields_detail

template <typename Struct>
concept ListsAllFields = std::is_aggregate_v<Struct> &&
    fields_detail::lists_each_member_once<Struct>();

template <ListsAllFields Struct>
constexpr size_t count_required_fields() {
  size_t count = 0;
  fields_detail::for_each_member<Struct>(
      [&](std::string_view /*name*/, auto /*member*/, Presence presence) {
        count += presence == Presence::kRequired ? 1 : 0;
      });
  return count;
}

/// Calls `visit(name, value, presence)` for every field, in the order of the list.
template <ListsAllFields Struct, typename Visit>
void for_each_field(Struct& object, const Visit& visit) {
  fields_detail::for_each_member<Struct>(
      [&](std::string_view name, auto member, Presence presence) {
        visit(name, object.*member, presence);
      });
}

/// Calls `visit(name, value)` for each field that a file must hold: the required ones, and the
/// optional ones that are not at their defaults.
template <ListsAllFields Struct, typename Visit>
void for_each_stored_field(const Struct& object, const Visit& visit) {
  const Struct defaults{};
  fields_detail::for_each_member<Struct>(
      [&](std::string_view name, auto member, Presence presence) {
        if (presence == Presence::kRequired || object.*member != defaults.*member) {
          visit(name, object.*member);
        }
      });
}

namespace fields_detail {

/// Every field of an optional struct counts as optional.
template <ListsAllFields Struct>
std::string optional_text(const Struct& object, const Struct& defaults, const std::string& prefix,
                          bool all_optional) {
  std::string text;
  for_each_member<Struct>(
      [&]<typename Value>(std::string_view name, Value Struct::*member, Presence presence) {
        const bool optional = all_optional || presence == Presence::kOptional;
        const std::string path = prefix + std::string(name);
        if constexpr (HasList<Value>) {
          text += optional_text(object.*member, defaults.*member, path + ".", optional);
        } else if (optional && object.*member != defaults.*member) {
          using Printed = std::conditional_t<std::is_enum_v<Value>, int64_t, Value>;
          text += fmt::format("{}={}\n", path, static_cast<Printed>(object.*member));
        }
      });
  return text;
}

}  // namespace fields_detail

/// What the optional fields add to a hash: a line such as "scaling.factor=8" for each one that is
/// not at its default, in this struct or in one inside it.
template <ListsAllFields Struct>
std::string optional_fields_text(const Struct& object) {
  return fields_detail::optional_text(object, Struct{}, "", false);
}

}  // namespace lockstep
