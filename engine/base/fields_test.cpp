#include "engine/base/fields.h"

#include <vector>

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using testing::ElementsAre;

enum class Kind : uint8_t { kPlain, kGated };

struct Scaling {
  float factor = 1;
  Kind kind = Kind::kPlain;

  static constexpr void fields(auto& list) {
    list.required("factor", &Scaling::factor);
    list.optional("kind", &Scaling::kind);
  }
  bool operator==(const Scaling& other) const = default;
};

struct Settings {
  std::string name;
  Scaling global;
  float softcap = 0;
  Scaling local{.factor = 2};

  static constexpr void fields(auto& list) {
    list.required("name", &Settings::name);
    list.required("global", &Settings::global);
    list.optional("softcap", &Settings::softcap);
    list.optional("local", &Settings::local);
  }
};

enum class Mistake : uint8_t { kNone, kOmitted, kRepeatedMember, kRepeatedName };

template <Mistake Made>
struct Pair {
  int first = 0;
  int second = 0;

  static constexpr void fields(auto& list) {
    list.required("first", &Pair::first);
    if (Made != Mistake::kOmitted) {
      list.required(Made == Mistake::kRepeatedName ? "first" : "second",
                    Made == Mistake::kRepeatedMember ? &Pair::first : &Pair::second);
    }
  }
};

struct Empty {};

struct Unlisted {
  int value = 0;
};

TEST(Fields, AListMustNameEveryMemberOnce) {
  EXPECT_TRUE(ListsAllFields<Settings>);
  EXPECT_TRUE(ListsAllFields<Empty>);
  EXPECT_TRUE(ListsAllFields<Pair<Mistake::kNone>>);
  EXPECT_FALSE(ListsAllFields<Pair<Mistake::kOmitted>>);
  EXPECT_FALSE(ListsAllFields<Pair<Mistake::kRepeatedMember>>);
  EXPECT_FALSE(ListsAllFields<Pair<Mistake::kRepeatedName>>);
  EXPECT_FALSE(ListsAllFields<Unlisted>);
  EXPECT_EQ(count_required_fields<Settings>(), 2);
}

TEST(Fields, AnOptionalFieldIsStoredOnlyAwayFromItsDefault) {
  const auto stored = [](const Settings& settings) {
    std::vector<std::string_view> names;
    for_each_stored_field(
        settings, [&](std::string_view name, const auto& /*value*/) { names.push_back(name); });
    return names;
  };
  EXPECT_THAT(stored({}), ElementsAre("name", "global"));
  EXPECT_THAT(stored({.softcap = 30}), ElementsAre("name", "global", "softcap"));
}

TEST(Fields, AnOptionalFieldIsHashedOnlyAwayFromItsDefault) {
  EXPECT_EQ(optional_fields_text(Settings{.name = "any", .global = {.factor = 8}}), "");
  EXPECT_EQ(optional_fields_text(Settings{.global = {.kind = Kind::kGated}, .softcap = 0.5F}),
            "global.kind=1\nsoftcap=0.5\n");
  EXPECT_EQ(optional_fields_text(Settings{.local = {.factor = 1}}), "local.factor=1\n");
}

TEST(Fields, AReaderCanSetEveryField) {
  Pair<Mistake::kNone> pair;
  for_each_field(pair, [](std::string_view name, int& value, Presence /*presence*/) {
    value = static_cast<int>(name.size());
  });
  EXPECT_EQ(pair.first, 5);
  EXPECT_EQ(pair.second, 6);
}

}  // namespace
}  // namespace lockstep
