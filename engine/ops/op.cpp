#include "engine/ops/op.h"

#include <utility>

#include "engine/base/fields.h"

namespace lockstep {
namespace {

template <typename... Concrete>
constexpr bool all_list_their_fields(const std::variant<Concrete...>* /*op*/) {
  return (ListsAllFields<Concrete> && ...);
}
static_assert(all_list_their_fields(static_cast<const Op*>(nullptr)),
              "an op's fields() must name each of its members once");

/// Calls the overload of `op.infer` that takes as many types as there are inputs.
template <typename Concrete, typename... Taken>
TensorType call_infer(const Concrete& op, std::span<const TensorType> inputs,
                      const Taken&... taken) {
  constexpr size_t kCount = sizeof...(Taken);
  if constexpr (requires { op.infer(taken...); }) {
    if (inputs.size() == kCount) {
      return op.infer(taken...);
    }
  }
  if constexpr (kCount < kMaxInputs) {
    if (inputs.size() > kCount) {
      return call_infer(op, inputs, taken..., inputs[kCount]);
    }
  }
  refuse("cannot take {} inputs", inputs.size());
}

template <size_t... Index>
std::vector<std::string> names_of_alternatives(std::index_sequence<Index...> /*indices*/) {
  return {std::string(std::variant_alternative_t<Index, Op>::kName)...};
}

}  // namespace

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& concrete) { return concrete.kName; }, op);
}

Aliasing aliasing_of(const Op& op) {
  return std::visit([](const auto& concrete) { return concrete.kAliasing; }, op);
}

size_t aliased_input(const Op& op) {
  return std::visit(
      []<typename Concrete>(const Concrete& /*concrete*/) -> size_t {
        if constexpr (requires { Concrete::kAliasedInput; }) {
          return Concrete::kAliasedInput;
        }
        return 0;
      },
      op);
}

bool is_recurrent(const Op& op) {
  return std::visit(
      [](const auto& concrete) {
        return requires {
          concrete.kRecurrent;
        };
      },
      op);
}

std::vector<std::string> op_names() {
  return names_of_alternatives(std::make_index_sequence<std::variant_size_v<Op>>());
}

TensorType infer(const Op& op, std::span<const TensorType> inputs) {
  return with_context(name_of(op), [&] {
    return std::visit([&](const auto& concrete) { return call_infer(concrete, inputs); }, op);
  });
}

}  // namespace lockstep
