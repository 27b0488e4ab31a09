#include "engine/inference/embed.h"

#include <gtest/gtest.h>

#include "engine/backends/registry.h"
#include "engine/models/open.h"

namespace lockstep {
namespace {

class Embed : public testing::Test {
 protected:
  Model model_{open_model("synth:tiny-bert", {})};
  Runtime runtime_{standard_backends(), {.threads = 1}};
};

TEST_F(Embed, NeighboursChangeNoBit) {
  const std::vector<std::vector<Token>> inputs = {
      {1, 2, 3}, std::vector<Token>(70, 9), {7}, {3, 2, 1}};
  Session alone(model_, runtime_, {70, 1, 70, 1});
  Session together(model_, runtime_, {73, 4, 70, 3});
  const std::vector<std::vector<float>> expected = embed(model_, alone, inputs);
  ASSERT_EQ(expected.size(), 4);
  EXPECT_NE(expected[0], expected[3]);
  EXPECT_EQ(embed(model_, together, inputs), expected);
}

TEST_F(Embed, ASequenceMustComeWhole) {
  Session session(model_, runtime_, {8, 8, 8, 2});
  using Batch = std::vector<BatchToken>;
  for (const Batch& batch :
       {Batch{{1, 0, false}}, Batch{{1, 0, true}, {2, 0, true}}, Batch{{1, 0, true}, {2, 0, false}},
        Batch{{1, 0, false}, {2, 1, true}, {3, 0, true}}}) {
    EXPECT_THROW(session.evaluate(batch), InputError);
  }
  session.evaluate(Batch{{1, 0, false}, {3, 0, true}, {2, 1, true}});
  EXPECT_THROW(session.evaluate(Batch{{4, 0, true}}), InputError);
  EXPECT_THROW(embed(model_, session, std::vector<std::vector<Token>>{std::vector<Token>(9)}),
               InputError);
}

}  // namespace
}  // namespace lockstep
