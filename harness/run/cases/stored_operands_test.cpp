#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/testing.h"
#include "engine/base/thread_pool.h"
#include "engine/formats/safetensors.h"
#include "harness/ops/stored.h"
#include "harness/run/cases/case_file.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

OpInstance quick_instance(const std::string& start) {
  for (const Case& test_case : read_cases({"quick"}, standard_backends())) {
    if (test_case.name.starts_with(start)) {
      return make_instance(test_case.name, std::get<OpCase>(test_case.spec), 0);
    }
  }
  refuse("no such case");
}

std::string refusal_of(const OpInstance& instance) {
  const TemporaryFolder folder;
  ThreadPool pool(1);
  write_instance(instance, folder / "bad.safetensors", pool);
  return refusal([&] { read_instance(folder / "bad.safetensors"); });
}

TEST(StoredInstance, ComesBackAsItWasForEveryOp) {
  ThreadPool pool(1);
  const TemporaryFolder folder;
  for (const Case& test_case : read_cases({"quick"}, standard_backends())) {
    const auto* spec = std::get_if<OpCase>(&test_case.spec);
    if (spec == nullptr) {
      continue;
    }
    SCOPED_TRACE(test_case.name);
    OpInstance instance = make_instance(test_case.name, *spec, 0);
    instance.role = "some_role";
    instance.layer = 7;
    instance.random_inputs = true;
    write_instance(instance, folder / "operands.safetensors", pool);
    const OpInstance stored = read_instance(folder / "operands.safetensors");
    EXPECT_TRUE(stored.random_inputs);
    EXPECT_EQ(stored.node().name(), "blk.7.some_role");
    EXPECT_EQ(name_of(stored.op), name_of(instance.op));
    EXPECT_EQ(op_parameters(stored.op), op_parameters(instance.op));
    ASSERT_EQ(stored.operands.size(), instance.operands.size());
    for (size_t index = 0; index < instance.operands.size(); ++index) {
      const Operand& operand = stored.operands[index];
      EXPECT_EQ(operand.kind, instance.operands[index].kind);
      EXPECT_EQ(operand.tensor.type(), instance.operands[index].tensor.type());
      EXPECT_TRUE(operand.tensor.bytes() == instance.operands[index].tensor.bytes());
    }
  }
}

TEST(StoredInstance, KeepsTheParametersOfFormat1) {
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

TEST(StoredInstance, RefusesIndicesThatLeaveTheirTensors) {
  const auto with_index = [](const char* start, size_t operand, int32_t value) {
    OpInstance instance = quick_instance(start);
    instance.operands[operand].tensor.values<int32_t>()[0] = value;
    return refusal_of(instance);
  };
  EXPECT_THAT(with_index("get_rows", 1, 67), HasSubstr("row 67 is outside 0 to 66"));
  EXPECT_THAT(with_index("cache_write", 2, -1), HasSubstr("cell -1 is outside"));
  EXPECT_THAT(with_index("attention", Attention::kPositions, 1 << 20), HasSubstr("position"));
  EXPECT_THAT(with_index("attention", Attention::kSequenceIds, 2), HasSubstr("sequence 2"));
  EXPECT_THAT(with_index("attention", Attention::kPageTable, -1), HasSubstr("page -1"));
}

TEST(StoredInstance, RefusesOperandsOfTheWrongKindOrCount) {
  OpInstance instance = quick_instance("matmul/q8_0");
  instance.operands[0].kind = Operand::Kind::kShared;
  EXPECT_THAT(refusal_of(instance), HasSubstr("operand 0 is of the wrong kind for matmul"));
  instance = quick_instance("mul");
  instance.operands[1].kind = Operand::Kind::kShared;
  EXPECT_THAT(refusal_of(instance), HasSubstr("operand 1 is of the wrong kind"));
  instance.operands.pop_back();
  EXPECT_THAT(refusal_of(instance), HasSubstr("cannot take 1 inputs"));
}

TEST(StoredInstance, RefusesAnotherFormatOrVersion) {
  const TemporaryFolder folder;
  const auto read_with = [&](const std::string& format, const std::string& version) {
    write_safetensors(folder / "other", {.metadata = {{"format", format}, {"version", version}}});
    return refusal([&] { read_instance(folder / "other"); });
  };
  EXPECT_THAT(read_with("lockstep-trace", "1"), HasSubstr("it holds no operands"));
  EXPECT_THAT(read_with("lockstep-operands", "2"), HasSubstr("reads version 1"));
}

TEST(WrittenEntry, AsksWhatEachShippedCaseAsks) {
  for (const Case& test_case : read_cases({"quick", "nightly", "huge"}, standard_backends())) {
    const std::vector<Case> again = read_entry(
        JsonValue::parse(json_line(write_entry(test_case)), "entry"), "results.json", {});
    ASSERT_EQ(again.size(), 1);
    EXPECT_EQ(again[0].name, test_case.name);
    EXPECT_TRUE(again[0].spec == test_case.spec) << test_case.name;
  }
}

}  // namespace
}  // namespace lockstep
