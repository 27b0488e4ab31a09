// That scripts hold what their kinds promise; and the checks on the session itself, which no
// planted kernel can reach, against scripts that ask for something else than was done.
#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "harness/check/cache_check.h"
#include "harness/engines/engines.h"
#include "harness/run/scenario_scripts.h"

namespace lockstep {
namespace {

using enum Action::Kind;
using testing::ElementsAre;

class Scenarios : public testing::Test {
 protected:
  Script script_of(Scenario::Kind kind) {
    return write_scripts(info_of(model_.model()), usual_scenario(kind), math::Random(0, "test"))
        .test_run;
  }

  void play(const Script& script, const RunRequest& request) {
    side_.engine->run(model_, script, side_.batch(), request);
  }

  /// The tracker sees the steps of the actions from `first` on.
  std::optional<Violation> tracked(const Script& script, size_t first = 0) {
    CacheTracker tracker(model_, script, side_, engines_.pool());
    const Action* last = nullptr;
    size_t actions = 0;
    bool started = false;
    play(script, {.on_step = [&](const RunStep& step) {
           actions += std::exchange(last, step.action) == step.action ? 0 : 1;
           if (actions > first) {
             RunStep seen = step;
             seen.starts_pass = !std::exchange(started, true);
             tracker.follow(seen);
           }
           return true;
         }});
    return tracker.violation();
  }

  static size_t first_hit(const Script& script) {
    const auto is_hit = [](const Action& action) { return action.length > 0; };
    return std::ranges::find_if(script.actions, is_hit) - script.actions.begin();
  }

  BackendRegistry registry_ = standard_backends();
  Engines engines_{{&registry_}};
  Side side_ = engines_.side({}, 512);
  SharedModel model_{{"synth:tiny"}, false};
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
  std::vector<size_t> lengths;
  play(script, {.on_step = [&](const RunStep& step) {
         if (step.action->kind == kRestore) {
           lengths.push_back(step.session->tokens(step.action->slot).size());
         }
         return true;
       }});
  EXPECT_THAT(lengths, ElementsAre(1, 63, 64, 65, 127, 128, 129));
}

TEST_F(Scenarios, AHitThatFallsShortFails) {
  Script script = script_of(Scenario::Kind::kPrefix);
  EXPECT_FALSE(tracked(script));
  script.actions.at(first_hit(script)).tokens.at(100).token ^= 1;
  const Violation violation = tracked(script).value_or(Violation{});
  EXPECT_EQ(name_of(violation.check), "hit");
  EXPECT_EQ(violation.location.position, 100);
}

TEST_F(Scenarios, AHitOnCellsThatNothingStoredFails) {
  const Script script = script_of(Scenario::Kind::kPrefix);
  const Violation violation = tracked(script, first_hit(script)).value_or(Violation{});
  EXPECT_EQ(name_of(violation.check), "state");
  EXPECT_EQ(violation.event.name(), "hit");
}

TEST_F(Scenarios, ASequenceOfAnotherLengthFails) {
  const Violation violation = tracked(script_of(Scenario::Kind::kDrafts), 1).value_or(Violation{});
  EXPECT_EQ(name_of(violation.check), "state");
  EXPECT_THAT(violation.message, testing::HasSubstr("holds 131 tokens"));
}

TEST_F(Scenarios, AStateThatNoEvaluationLeftIsHeldToASecondSessions) {
  SharedModel hybrid({"synth:tiny-lfm2"}, false);
  const auto fault_with = [&](const std::vector<Token>& believed) {
    const auto session = side_.engine->open_session(hybrid, {{}, {Watch::Nodes::kResults}});
    session->time(std::vector<BatchToken>{{1, 0, false}, {2, 0, false}, {3, 0, false}}, 3);
    StateTracker tracker(hybrid, script_of(Scenario::Kind::kDrafts), side_);
    StateTracker::Digests digests;
    tracker.witness(believed, 1);
    return tracker.inspect(*session, 0, 1, digests).has_value();
  };
  EXPECT_FALSE(fault_with({1, 2, 3}));
  EXPECT_TRUE(fault_with({1, 2}));
}

TEST_F(Scenarios, OtherOutputRowsThanTheScriptsAreSeen) {
  const auto first_violation = [&](bool moves_an_output) {
    Checker checker(engines_.pool());
    RunChecker checks(checker, side_, {.steps = [](const RunStep&) { return true; }});
    RunRequest request = checks.attach({.on_step = [](const RunStep&) { return false; }});
    RunStep believed;
    request.capture = [&, capture = request.capture](const RunStep& step) {
      believed = step;
      std::swap(believed.tokens.front().output,
                (moves_an_output ? believed.tokens.back() : believed.tokens.front()).output);
      return capture(believed);
    };
    play(script_of(Scenario::Kind::kDrafts), request);
    return checks.findings().earliest_violation();
  };
  EXPECT_FALSE(first_violation(false));
  EXPECT_EQ(first_violation(true).value_or(Violation{}).location.node, "output_rows");
}

}  // namespace
}  // namespace lockstep
