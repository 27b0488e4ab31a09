// That scripts hold what their kinds promise; and the checks on the session itself, which no
// planted kernel can reach, against scripts that ask for something else than was done.
#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/models/open.h"
#include "harness/scenarios/cache_audit.h"
#include "harness/scenarios/input_check.h"

namespace lockstep {
namespace {

using enum Action::Kind;
using testing::ElementsAre;

class Scenarios : public testing::Test {
 protected:
  Script script_of(Scenario::Kind kind) {
    return write_scripts(lexicon_of(model_), usual_scenario(kind), math::Random(0, "test"))
        .eventful;
  }

  /// The audit sees the moves from `first` on.
  Flaw audited(const Script& script, size_t first = 0) {
    Player player(model_, runtime_, script, 512);
    CacheAudit audit(model_, script, runtime_.pool());
    while (player.advance()) {
      if (&player.action() >= &script.actions.at(first)) {
        audit.follow(player);
      }
    }
    return audit.flaw().value_or(Flaw{});
  }

  static size_t first_hit(const Script& script) {
    const auto is_hit = [](const Action& action) { return action.length > 0; };
    return std::ranges::find_if(script.actions, is_hit) - script.actions.begin();
  }

  Model model_{open_model("synth:tiny")};
  Runtime runtime_{standard_backends(), {}};
};

TEST_F(Scenarios, ALoadMixesPromptsAndDecodingInEverySlotAndReusesNothing) {
  const Script script = script_of(Scenario::Kind::kLoad);
  EXPECT_FALSE(script.has(kReuse));
  std::set<int32_t> slots;
  std::set<size_t> sizes;
  int64_t sent = 0;
  int64_t mixed = 0;
  for (const Action& action : script.actions) {
    const std::vector<ScriptToken>& tokens = action.tokens;
    sizes.insert(tokens.size());
    for (const ScriptToken& entry : tokens) {
      if (entry.row == 0) {
        slots.insert(entry.slot);
        ++sent;
      }
    }
    const bool decodes = std::ranges::count(tokens, -1, &ScriptToken::drawn) < std::ssize(tokens);
    const bool prefills = std::ranges::count(tokens, false, &ScriptToken::output) > 0;
    const bool has_stranger = std::ranges::count(tokens, kNoRow, &ScriptToken::row) > 0;
    mixed += decodes && prefills && has_stranger ? 1 : 0;
  }
  EXPECT_EQ(sent, 1000);
  EXPECT_EQ(slots.size(), 32);
  EXPECT_GT(sizes.size(), 64);
  EXPECT_GT(mixed, 500);
}

TEST_F(Scenarios, DraftsHaveEverySizeAndSomeAreRejected) {
  std::set<size_t> sizes;
  int64_t rejected = 0;
  for (const Action& action : script_of(Scenario::Kind::kDrafts).actions) {
    sizes.insert(action.tokens.size());
    rejected += std::ranges::count(action.tokens, kNoRow, &ScriptToken::row);
  }
  EXPECT_THAT(sizes, testing::IsSupersetOf({2, 3, 4, 5, 6, 7, 8}));
  EXPECT_GT(rejected, 20);
}

TEST_F(Scenarios, RestoresSurroundEveryBlockBoundary) {
  const Script script = script_of(Scenario::Kind::kRestore);
  Player player(model_, runtime_, script, 512);
  std::vector<int64_t> lengths;
  while (player.advance()) {
    if (player.action().kind == kRestore) {
      lengths.push_back(player.session().length(player.action().slot));
    }
  }
  EXPECT_THAT(lengths, ElementsAre(1, 63, 64, 65, 127, 128, 129));
}

TEST_F(Scenarios, AHitThatFallsShortFails) {
  Script script = script_of(Scenario::Kind::kPrefix);
  EXPECT_EQ(audited(script).check, "");
  script.actions.at(first_hit(script)).tokens.at(100).token ^= 1;
  const Flaw flaw = audited(script);
  EXPECT_EQ(flaw.check, "hit");
  EXPECT_EQ(flaw.position, 100);
}

TEST_F(Scenarios, AHitOnCellsThatNothingStoredFails) {
  const Script script = script_of(Scenario::Kind::kPrefix);
  const Flaw flaw = audited(script, first_hit(script));
  EXPECT_EQ(flaw.check, "state");
  EXPECT_EQ(flaw.occasion.kind, "hit");
}

TEST_F(Scenarios, ASequenceOfAnotherLengthFails) {
  const Flaw flaw = audited(script_of(Scenario::Kind::kDrafts), 1);
  EXPECT_EQ(flaw.check, "state");
  EXPECT_THAT(flaw.complaint, testing::HasSubstr("holds 131 tokens"));
}

TEST_F(Scenarios, OtherOutputRowsThanTheScriptsAreSeen) {
  const Script script = script_of(Scenario::Kind::kDrafts);
  Player player(model_, runtime_, script, 512);
  player.advance();
  std::vector<ScriptToken> rows(player.rows().begin(), player.rows().end());
  InputCheck same(model_.inputs(), rows);
  player.session().reevaluate(same);
  EXPECT_EQ(same.misled(), nullptr);

  std::swap(rows.front().output, rows.back().output);
  InputCheck other(model_.inputs(), rows);
  player.session().reevaluate(other);
  ASSERT_NE(other.misled(), nullptr);
  EXPECT_EQ(other.misled()->name(), "output_rows");
}

}  // namespace
}  // namespace lockstep
