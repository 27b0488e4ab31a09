// How the lists in an entry multiply its cases.
#pragma once

#include <functional>
#include <vector>

#include "engine/base/strings.h"
#include "harness/cases/case.h"
#include "harness/cases/entry_values.h"

namespace lockstep {

/// The cases of an entry so far. Each key that may be a list multiplies them, and extends their
/// names.
template <typename Question>
class Expansion {
 public:
  /// Applies a value to a question, and returns its part of the name.
  using Setter = std::function<std::string(Question&, const std::string& word)>;

  Expansion(const JsonValue& entry, const std::string& stem, Question first) {
    const std::optional<std::string> name = given_name(entry);
    named_ = name.has_value();
    variants_.push_back({name.value_or(stem), std::move(first)});
  }

  void vary(const std::optional<JsonValue>& values, const Setter& set) {
    if (!values) {
      return;
    }
    const std::vector<JsonValue> list = values->one_or_more();
    if (variants_.size() * list.size() > kMostCases) {
      refuse("{}: the lists make more than {} cases", values->place(), with_commas(kMostCases));
    }
    std::vector<Variant> product;
    for (const Variant& variant : variants_) {
      for (const JsonValue& value : list) {
        Variant& next = product.emplace_back(variant);
        const std::string word = value.word();
        const std::string part = value.blame([&] { return set(next.question, word); });
        next.name += named_ && !values->is_list() ? "" : "/" + part;
      }
    }
    variants_ = std::move(product);
  }

  std::vector<Case> cases(const std::filesystem::path& file) const {
    std::vector<Case> result;
    result.reserve(variants_.size());
    for (const Variant& variant : variants_) {
      result.push_back({variant.name, file, variant.question});
    }
    return result;
  }

 private:
  static constexpr size_t kMostCases = 10'000;

  struct Variant {
    std::string name;
    Question question;
  };
  std::vector<Variant> variants_;
  bool named_;
};

}  // namespace lockstep
