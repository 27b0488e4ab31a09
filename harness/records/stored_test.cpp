#include "harness/records/stored.h"

#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/testing.h"
#include "engine/formats/safetensors.h"
#include "harness/run/cases/case_file.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

Problem quick_problem(const std::string& start) {
  for (const Case& subject : read_cases({"quick"}, standard_backends())) {
    if (subject.name.starts_with(start)) {
      return make_problem(subject.name, std::get<OpCase>(subject.question), 0);
    }
  }
  refuse("no such case");
}

std::string refusal_of(const Problem& problem) {
  const TemporaryFolder folder;
  write_problem({problem}, folder / "bad.safetensors");
  return refusal([&] { read_problem(folder / "bad.safetensors"); });
}

TEST(StoredProblem, ComesBackAsItWasForEveryOp) {
  const TemporaryFolder folder;
  for (const Case& subject : read_cases({"quick"}, standard_backends())) {
    const auto* question = std::get_if<OpCase>(&subject.question);
    if (question == nullptr) {
      continue;
    }
    SCOPED_TRACE(subject.name);
    Problem problem = make_problem(subject.name, *question, 0);
    problem.role = "some_role";
    problem.layer = 7;
    write_problem({problem, true}, folder / "operands.safetensors");
    const StoredProblem stored = read_problem(folder / "operands.safetensors");
    EXPECT_TRUE(stored.random);
    EXPECT_EQ(stored.problem.node().name(), "blk.7.some_role");
    EXPECT_EQ(name_of(stored.problem.op), name_of(problem.op));
    EXPECT_EQ(op_parameters(stored.problem.op), op_parameters(problem.op));
    ASSERT_EQ(stored.problem.operands.size(), problem.operands.size());
    for (size_t index = 0; index < problem.operands.size(); ++index) {
      const Operand& operand = stored.problem.operands[index];
      EXPECT_EQ(operand.kind, problem.operands[index].kind);
      EXPECT_EQ(operand.tensor.type(), problem.operands[index].tensor.type());
      EXPECT_TRUE(operand.tensor.bytes() == problem.operands[index].tensor.bytes());
    }
  }
}

TEST(StoredProblem, KeepsTheParametersOfFormat1) {
  const std::vector<std::pair<Op, std::string>> expected = {
      {Add{}, "{}"},
      {Attention{}, R"({"scale": 1, "window": 0})"},
      {BroadcastBack{{0, 2}}, R"({"extents": [0, 2]})"},
      {GetRowsBack{}, R"({"rows": 1})"},
      {LayerNorm{0.5F}, R"({"epsilon": 0.5})"},
      {OutProd{}, R"({"first_transposed": false, "second_transposed": false})"},
      {RmsNorm{0.5F}, R"({"epsilon": 0.5})"},
      {RmsNormBack{0.5F}, R"({"epsilon": 0.5})"},
      {Rope{}, R"({"style": "adjacent"})"},
      {RopeBack{RopeStyle::kHalfSplit}, R"({"style": "half_split"})"},
      {RopeTable{}, R"({"pairs": 32, "base": 10000, "stretch": 1, "ramp_start": -1, )"
                    R"("ramp_end": 0, "magnitude": 1})"},
      {Route{}, R"({"chosen": 2, "normalise": true})"},
      {Softmax{}, R"({"scale": 1, "max_bias": 0})"},
      {SoftmaxBack{}, R"({"scale": 1, "max_bias": 0})"}};
  for (const auto& [op, text] : expected) {
    EXPECT_EQ(op_parameters(op), text) << name_of(op);
  }
}

TEST(StoredProblem, RefusesIndicesThatLeaveTheirTensors) {
  const auto with_index = [](const char* start, size_t operand, int32_t value) {
    Problem problem = quick_problem(start);
    problem.operands[operand].tensor.values<int32_t>()[0] = value;
    return refusal_of(problem);
  };
  EXPECT_THAT(with_index("get_rows", 1, 67), HasSubstr("row 67 is outside 0 to 66"));
  EXPECT_THAT(with_index("cache_write", 2, -1), HasSubstr("cell -1 is outside"));
  EXPECT_THAT(with_index("attention", Attention::kPositions, 1 << 20), HasSubstr("position"));
  EXPECT_THAT(with_index("attention", Attention::kSequenceIds, 2), HasSubstr("sequence 2"));
  EXPECT_THAT(with_index("attention", Attention::kPageTable, -1), HasSubstr("page -1"));
}

TEST(StoredProblem, RefusesOperandsOfTheWrongKindOrCount) {
  Problem problem = quick_problem("matmul/q8_0");
  problem.operands[0].kind = Operand::Kind::kShared;
  EXPECT_THAT(refusal_of(problem), HasSubstr("operand 0 is of the wrong kind for matmul"));
  problem = quick_problem("mul");
  problem.operands[1].kind = Operand::Kind::kShared;
  EXPECT_THAT(refusal_of(problem), HasSubstr("operand 1 is of the wrong kind"));
  problem.operands.pop_back();
  EXPECT_THAT(refusal_of(problem), HasSubstr("cannot take 1 inputs"));
}

TEST(StoredProblem, RefusesAnotherFormatOrVersion) {
  const TemporaryFolder folder;
  const auto read_with = [&](const std::string& format, const std::string& version) {
    write_safetensors(folder / "other", {.metadata = {{"format", format}, {"version", version}}});
    return refusal([&] { read_problem(folder / "other"); });
  };
  EXPECT_THAT(read_with("lockstep-trace", "1"), HasSubstr("it holds no operands"));
  EXPECT_THAT(read_with("lockstep-operands", "2"), HasSubstr("reads version 1"));
}

TEST(WrittenEntry, AsksWhatEachShippedCaseAsks) {
  for (const Case& subject : read_cases({"quick", "nightly", "huge"}, standard_backends())) {
    const std::vector<Case> again =
        read_entry(JsonValue::parse(json_line(write_entry(subject)), "entry"), "results.json", {});
    ASSERT_EQ(again.size(), 1);
    EXPECT_EQ(again[0].name, subject.name);
    EXPECT_TRUE(again[0].question == subject.question) << subject.name;
  }
}

}  // namespace
}  // namespace lockstep
