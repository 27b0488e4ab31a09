#include "harness/trace/comparator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/testing.h"
#include "engine/base/thread_pool.h"

namespace lockstep {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;

constexpr int64_t kWidth = 2;

void set_values(TracedNode& node, const std::vector<float>& values) {
  ThreadPool pool(1);
  node.set_values(values, pool);
}

/// Values that depend on the token alone, but for `wrong`, whose last is one too large.
void add_node(Trace& trace, const std::string& name, bool per_output = false, int32_t wrong = -1) {
  TracedNode node{name, "add", 0, per_output, {kWidth}, {}, {}, {}};
  std::vector<float> values;
  for (const TraceRow& row : trace.rows_of(node)) {
    values.push_back(1);
    values.push_back(static_cast<float>(row.token + (row.token == wrong ? 1 : 0)));
  }
  set_values(node, values);
  trace.nodes.push_back(std::move(node));
}

class CompareTraces : public testing::Test {
 protected:
  std::string complaint() const {
    return refusal([&] { compare_traces(a, b); });
  }

  // The same two sequences: one after the other, and interleaved.
  Trace a{{}, {{0, 0, 10}, {0, 1, 11}, {1, 0, 20}, {1, 1, 21}}, {{0, 1, 11}, {1, 1, 21}}, {}};
  Trace b{{}, {{1, 0, 20}, {0, 0, 10}, {1, 1, 21}, {0, 1, 11}}, {{1, 1, 21}, {0, 1, 11}}, {}};
};

TEST_F(CompareTraces, LinesUpRowsAndNodesInAnyOrder) {
  add_node(a, "x");
  add_node(a, "logits", true);
  add_node(b, "logits", true);
  add_node(b, "x");
  const TraceComparison comparison = compare_traces(a, b);
  EXPECT_EQ(comparison.first(), nullptr);
  ASSERT_EQ(comparison.nodes.size(), 2);
  EXPECT_EQ(comparison.nodes[0].rows, 4);
  EXPECT_EQ(comparison.nodes[0].first_row, -1);
  EXPECT_EQ(comparison.nodes[1].rows, 2);
  EXPECT_EQ(comparison.nodes[1].node_in_b, 0);
}

TEST_F(CompareTraces, FindsTheFirstNodeAndItsRowOnBothSides) {
  b.tokens.erase(b.tokens.begin() + 1);
  for (const char* name : {"same", "first", "later"}) {
    add_node(a, name);
  }
  add_node(b, "later", false, 11);
  add_node(b, "first", false, 20);
  add_node(b, "same");
  const TraceComparison comparison = compare_traces(a, b);
  const NodeDifference* first = comparison.first();
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(first->node, 1);
  EXPECT_EQ(first->differing, 1);
  EXPECT_EQ(first->first_row, 2);
  EXPECT_EQ(first->first_row_in_b, 0);
  const Difference values = first->values().value_or(Difference{});
  EXPECT_EQ(values.values, 3 * kWidth);
  EXPECT_THAT(values.first, testing::Optional(FieldsAre(2 * kWidth + 1, 21, 20)));
}

TEST_F(CompareTraces, MeetsOutputsWithTokens) {
  add_node(a, "logits", true);
  add_node(b, "logits", false, 21);
  EXPECT_EQ(compare_traces(a, b).nodes[0].first_row, 1);
  EXPECT_EQ(compare_traces(b, a).nodes[0].first_row, 2);
  EXPECT_EQ(compare_traces(b, a).nodes[0].differing, 1);
}

TEST_F(CompareTraces, CountsWhatItCannotCompare) {
  b.tokens.push_back({0, 2, 12});
  b.outputs = {{0, 2, 12}};
  for (Trace* trace : {&a, &b}) {
    add_node(*trace, "fused");
    add_node(*trace, "x");
    add_node(*trace, "logits", true);
  }
  add_node(a, "extra");
  b.nodes[0].digests.clear();
  b.nodes[1].values.clear();
  const TraceComparison comparison = compare_traces(a, b);
  ASSERT_EQ(comparison.nodes.size(), 1);
  EXPECT_FALSE(comparison.nodes[0].values());
  EXPECT_EQ(comparison.absent, 2);
  EXPECT_THAT(comparison.names, FieldsAre(3, 1, 0));
  EXPECT_THAT(comparison.tokens, FieldsAre(4, 0, 1));
  EXPECT_THAT(comparison.outputs, FieldsAre(0, 2, 1));
}

TEST_F(CompareTraces, TakesARunThatStoppedEarlyAsFarAsItWent) {
  add_node(a, "x");
  add_node(b, "x", false, 21);
  b.nodes[0].digests.resize(2);
  const TraceComparison comparison = compare_traces(a, b);
  EXPECT_EQ(comparison.first(), nullptr);
  EXPECT_EQ(comparison.nodes[0].rows, 2);
  EXPECT_EQ(comparison.nodes[0].values().value_or(Difference{}).values, 2 * kWidth);
}

TEST_F(CompareTraces, RowsOfAnotherSizeDifferAndAreNotMeasured) {
  add_node(a, "x");
  add_node(b, "x");
  b.nodes[0].row_shape = {3};
  set_values(b.nodes[0], std::vector<float>(12));
  const TraceComparison comparison = compare_traces(a, b);
  EXPECT_EQ(comparison.nodes[0].differing, 4);
  EXPECT_FALSE(comparison.nodes[0].values());
}

TEST_F(CompareTraces, RefusesDifferentInput) {
  b.tokens[0].token = 5;
  EXPECT_THAT(complaint(), HasSubstr("sequence 1, position 0 holds token 20 in the first and 5"));
}

TEST_F(CompareTraces, RefusesToCompareNothing) {
  add_node(a, "x");
  add_node(b, "y");
  EXPECT_THAT(complaint(), HasSubstr("no node has the same name"));
  b.nodes[0].name = "x";
  b.nodes[0].digests.clear();
  EXPECT_THAT(complaint(), HasSubstr("absent"));
  b = {{}, {{2, 0, 10}}, {}, {}};
  add_node(b, "x");
  EXPECT_THAT(complaint(), HasSubstr("no sequence and position is in both"));
}

}  // namespace
}  // namespace lockstep
