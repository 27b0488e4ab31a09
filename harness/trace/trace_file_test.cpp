#include "harness/trace/trace_file.h"

#include <functional>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/file.h"
#include "engine/base/testing.h"
#include "engine/formats/safetensors.h"
#include "engine/math/row_digest.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// A node with digests alone, an absent one, and one with values for the outputs.
Trace sample() {
  Trace trace;
  trace.facts = {{"model", "a \"model\""}, {"setup", "backend=cpu"}};
  trace.tokens = {{0, 0, 7}, {1, 0, 8}, {0, 1, 9}};
  trace.outputs = {{1, 0, 8}, {0, 1, 9}};
  const std::vector<float> values = {1, 2, 3, -0.0F};
  trace.nodes = {
      {"blk.0.q", "matmul", 0, false, {4}, {{{0, "wide"}, {2, "narrow"}}}, {1, 2, ~0ULL}, {}},
      {"fused", "silu", 0, false, {4}, {}, {}, {}},
      {"logits",
       "matmul",
       kNoLayer,
       true,
       {1, 2},
       {},
       {math::row_digest({values.data(), 2}), math::row_digest({values.data() + 2, 2})},
       values}};
  return trace;
}

class TraceFile : public testing::Test {
 protected:
  using Edit = std::function<void(SafetensorsFile&)>;

  Trace read_edited(const Edit& edit) const {
    write_trace(sample(), path);
    SafetensorsFile file = read_whole_safetensors(path);
    edit(file);
    write_safetensors(path, file);
    return read_trace(path);
  }

  void expect_refusal(const std::string& cause, const Edit& edit) const {
    EXPECT_THAT(refusal([&] { read_edited(edit); }),
                AllOf(StartsWith(path.string() + ": "), HasSubstr(cause), Not(HasSubstr("\n"))));
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "trace.safetensors";
};

TEST_F(TraceFile, ReadsWhatItWrote) {
  const Trace written = sample();
  write_trace(written, path);
  const Trace trace = read_trace(path);
  EXPECT_EQ(trace.facts, written.facts);
  EXPECT_EQ(trace.tokens, written.tokens);
  EXPECT_EQ(trace.outputs, written.outputs);
  ASSERT_EQ(trace.nodes.size(), 3);
  EXPECT_EQ(trace.nodes[0].digests, written.nodes[0].digests);
  EXPECT_EQ(trace.nodes[0].kernels.at(2), "narrow");
  EXPECT_TRUE(trace.nodes[1].digests.empty());
  EXPECT_EQ(trace.nodes[2].layer, kNoLayer);

  write_trace(trace, folder / "again");
  EXPECT_EQ(read_file(folder / "again"), read_file(path));
}

TEST_F(TraceFile, NeedsOnlyNamesRowsAndValues) {
  const Trace trace = read_edited([](SafetensorsFile& file) {
    file.metadata.erase("facts");
    file.metadata["nodes"] =
        R"([{"name": "blk.0.q", "rows": "tokens"}, {"name": "logits", "rows": "outputs"}])";
    file.tensors.erase("digests/logits");
  });
  EXPECT_EQ(trace.nodes[0].row_shape.rank(), 0);
  EXPECT_EQ(trace.nodes[1].row_shape, Shape({1, 2}));
  EXPECT_EQ(trace.nodes[1].digests, sample().nodes[2].digests);
}

TEST_F(TraceFile, KeepsARunWithoutOutputs) {
  Trace trace = sample();
  trace.outputs.clear();
  trace.nodes[2].digests.clear();
  trace.nodes[2].values.clear();
  write_trace(trace, path);
  EXPECT_TRUE(read_trace(path).nodes[2].digests.empty());
}

TEST_F(TraceFile, RefusesBadMetadata) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"format", "pt", "not a trace"},
      {"version", "2", "a trace of version 2, and this Lockstep reads version 1"},
      {"version", "one", R"(version: expected "1", got "one")"},
      {"facts", R"({"batch": 8})", "facts: batch: expected a string, got 8"},
      {"nodes", "[", "nodes: "},
      {"nodes", "{}", "expected a list"},
      {"nodes", "[]", "tensor digests/blk.0.q is not the digests or values of a listed node"},
      {"nodes", R"([{"name": "x"}])", R"("rows" is missing)"},
      {"nodes", R"([{"name": "", "rows": "tokens"}])", "expected a name"},
      {"nodes", R"([{"name": "x", "rows": "all"}])", R"(expected "tokens" or "outputs")"},
      {"nodes", R"([{"name": "x", "rows": "tokens"}, {"name": "x", "rows": "tokens"}])",
       "node x appears twice"},
      {"nodes", R"([{"name": "logits", "rows": "outputs", "shape": [3]}])",
       "expected rows of the node's shape [3], got F32[2, 1, 2]"}};
  for (const std::array<std::string, 3>& entry : cases) {
    expect_refusal(entry[2], [&](SafetensorsFile& file) { file.metadata[entry[0]] = entry[1]; });
  }
  for (const char* key : {"format", "version", "nodes"}) {
    expect_refusal(key, [&](SafetensorsFile& file) { file.metadata.erase(key); });
  }
}

TEST_F(TraceFile, RefusesBadDescriptionsOfANode) {
  const std::vector<std::array<std::string, 2>> cases = {
      {R"("layers": 1)", "layers"},
      {R"("layer": -1)", "layer: expected an integer from 0"},
      {R"("shape": [-9])", "shape[0]: expected an integer from 1"},
      {R"("shape": [1, 1, 1, 1, 1])", "at most 3 axes"},
      {R"("shape": [2000000000, 2000000000, 2000000000])", "more than the limit"},
      {R"("kernels": [{"name": "a", "first_row": 2}, {"name": "b", "first_row": 1}])",
       "first_row: expected an integer from 2 to 3, got 1"}};
  for (const std::array<std::string, 2>& entry : cases) {
    expect_refusal(entry[1], [&](SafetensorsFile& file) {
      file.metadata["nodes"] = R"([{"name": "x", "rows": "tokens", )" + entry[0] + "}]";
    });
  }
}

TEST_F(TraceFile, RefusesBadTensors) {
  struct Case {
    std::string name;
    std::string dtype;
    std::vector<int64_t> shape;
    size_t bytes;
    std::string cause;
  };
  const std::vector<Case> cases = {
      {"tokens/sequence", "I64", {3}, 24, "expected I32[rows], got I64[3]"},
      {"tokens/sequence", "I32", {}, 4, "expected I32[rows], got I32[]"},
      {"tokens/id", "I32", {2}, 8, "tensor tokens/id: expected I32[3], got I32[2]"},
      {"tokens/position", "I32", {3}, 12, "tokens: sequence 0, position 0 appears twice"},
      {"outputs/id", "I32", {2}, 8, "token 0 at sequence 1, position 0 is not among the tokens"},
      {"digests/blk.0.q", "I64", {3}, 24, "expected U64[3], got I64[3]"},
      {"digests/logits", "U64", {2}, 16, "at sequence 1, position 0 is not that of its values"},
      {"values/fused", "F16", {3, 4}, 24, "expected F32[3, ...]"},
      {"values/fused", "F32", {2, 4}, 32, "expected F32[3, ...]"},
      {"values/fused", "F32", {}, 4, "expected F32[3, ...]"},
      {"values/fused", "F32", {3, 1, 1, 1, 1}, 12, "with 2 to 4 axes"},
      {"values/fused", "F32", {3, 0}, 0, "an extent of zero"},
      {"value/fused", "F32", {3, 4}, 48, "tensor value/fused is not"}};
  for (const Case& bad : cases) {
    expect_refusal(bad.cause, [&](SafetensorsFile& file) {
      file.tensors[bad.name] = {bad.dtype, bad.shape, std::vector<std::byte>(bad.bytes)};
    });
  }
  expect_refusal("negative", [](SafetensorsFile& file) {
    file.tensors["tokens/id"].bytes.back() = std::byte{0xFF};
  });
  expect_refusal("tensor outputs/id is missing",
                 [](SafetensorsFile& file) { file.tensors.erase("outputs/id"); });
  expect_refusal("node logits has a row for each output", [](SafetensorsFile& file) {
    std::erase_if(file.tensors, [](auto& entry) { return entry.first.starts_with("outputs/"); });
  });
}

TEST_F(TraceFile, WritesNoTraceThatCannotBeLinedUp) {
  Trace trace = sample();
  trace.tokens[2] = trace.tokens[0];
  EXPECT_THAT(refusal([&] { write_trace(trace, path); }), HasSubstr("appears twice"));
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace lockstep
