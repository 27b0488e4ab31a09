#include <numeric>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/file.h"
#include "engine/base/portable.h"
#include "engine/base/testing.h"
#include "engine/formats/gguf.h"
#include "engine/formats/json.h"
#include "engine/formats/npy.h"
#include "engine/formats/safetensors.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::StartsWith;

template <typename Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string u32(uint32_t number) {
  return raw(number);
}

std::string u64(uint64_t number) {
  return raw(number);
}

std::string counted(const std::string& text) {
  return u64(text.size()) + text;
}

std::string content(const TensorSource& source, int64_t first, int64_t count) {
  const std::vector<std::byte> bytes = source.read(first, count);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// One bit of each byte is clear, which keeps floats of every size finite.
TensorSource patterned(const TensorType& type) {
  std::vector<std::byte> bytes(type.bytes());
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>((i + bytes.size()) % 251 & ~0x40U);
  }
  return source_from_bytes(type, bytes);
}

class WithFile : public testing::Test {
 protected:
  const std::filesystem::path& file_of(const std::string& bytes) const {
    write_file(path, bytes);
    return path;
  }

  /// The cause for which `read` refuses a file of these bytes, in one line after the file's name.
  template <typename Read>
  std::string cause(Read read, const std::string& bytes) const {
    const std::string message = refusal([&] { read(file_of(bytes)); });
    const std::string prefix = path.string() + ": ";
    EXPECT_THAT(message, StartsWith(prefix));
    EXPECT_EQ(message.find('\n'), std::string::npos);
    return message.substr(std::min(prefix.size(), message.size()));
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "a file";
};

using Gguf = WithFile;
using Safetensors = WithFile;
using Json = WithFile;
using Npy = WithFile;
using AnyFormat = WithFile;

// GGUF files are spelled here from the format's description, apart from our writer.

enum ValueId : uint8_t { kUint8 = 0, kUint32 = 4, kBool = 7, kString = 8, kArray = 9 };
enum TensorId : uint8_t { kF32 = 0, kQ8_0 = 8, kTq1 = 34 };

std::string entry(const std::string& key, uint32_t type, const std::string& value) {
  return counted(key) + u32(type) + value;
}

std::string tensor(const std::string& name, const std::vector<uint64_t>& extents, uint32_t type,
                   uint64_t offset) {
  std::string bytes = counted(name) + u32(extents.size());
  for (const uint64_t extent : extents) {
    bytes += u64(extent);
  }
  return bytes + u32(type) + u64(offset);
}

struct GgufParts {
  uint32_t version = 3;
  std::vector<std::string> entries;
  std::vector<std::string> tensors;
  int64_t alignment = 32;
  std::string data = std::string(256, 'x');
};

std::string gguf(const GgufParts& parts) {
  std::string bytes = "GGUF" + u32(parts.version);
  bytes += u64(parts.tensors.size()) + u64(parts.entries.size());
  bytes = std::accumulate(parts.entries.begin(), parts.entries.end(), bytes);
  bytes = std::accumulate(parts.tensors.begin(), parts.tensors.end(), bytes);
  bytes.resize(round_up(std::ssize(bytes), parts.alignment));
  return bytes + parts.data;
}

TEST(Metadata, GettersWidenNumbersAndNameWhatIsWrong) {
  Metadata metadata;
  metadata.set("small", int8_t{-3});
  metadata.set("huge", UINT64_MAX);
  metadata.set("half", 0.5F);
  metadata.set("yes", true);
  metadata.set("list", std::vector<float>{1});
  EXPECT_EQ(metadata.integer("small"), -3);
  EXPECT_EQ(metadata.real("small"), -3.0);
  EXPECT_EQ(metadata.real("half"), 0.5);
  EXPECT_EQ(metadata.flag("yes"), true);
  EXPECT_EQ(metadata.text("absent"), std::nullopt);
  EXPECT_EQ(metadata.texts("absent"), nullptr);
  EXPECT_EQ(refusal([&] { metadata.integer("half"); }), "half: expected an integer, got float32");
  EXPECT_EQ(refusal([&] { metadata.real("yes"); }), "yes: expected a number, got bool");
  EXPECT_THAT(refusal([&] { metadata.integer("huge"); }), HasSubstr("too large"));
  EXPECT_EQ(refusal([&] { metadata.integers("list"); }),
            "list: expected an array of int32, got an array of float32");
}

TEST_F(Gguf, ReadsBothVersionsAtAnyAlignment) {
  for (const uint32_t version : {2, 3}) {
    for (const uint32_t alignment : {1, 8, 24, 4096}) {
      const ModelSource model =
          read_gguf(file_of(gguf({.version = version,
                                  .entries = {entry("general.alignment", kUint32, u32(alignment))},
                                  .tensors = {tensor("w", {1, 3}, kF32, alignment)},
                                  .alignment = alignment,
                                  .data = std::string(alignment, '-') + "aaaabbbbcccc"})));
      EXPECT_EQ(model.name, path.string());
      EXPECT_EQ(model.tensors.at("w").type.to_string(), "f32[3, 1]");
      EXPECT_EQ(content(model.tensors.at("w"), 1, 2), "bbbbcccc");
    }
  }
}

TEST_F(Gguf, ReadsScalarTensorsAndUnsignedTokenTypes) {
  const std::string key = "tokenizer.ggml.token_type";
  const std::string types = u32(kUint32) + u64(2) + u32(1) + u32(3);
  const ModelSource model = read_gguf(file_of(
      gguf({.entries = {entry(key, kArray, types)}, .tensors = {tensor("s", {}, kF32, 0)}})));
  EXPECT_EQ(*model.metadata.integers(key), (std::vector<int32_t>{1, 3}));
  EXPECT_EQ(model.tensors.at("s").type.to_string(), "f32[1]");
}

TEST_F(Gguf, KeepsEveryValueWithItsType) {
  const std::string nested = u32(kArray) + u64(2) + u32(kString) + u64(1) + counted("inner") +
                             u32(kUint8) + counted("abc");
  const std::vector<MetadataValue> values = {true,
                                             uint8_t{200},
                                             int8_t{-2},
                                             uint16_t{60000},
                                             int16_t{-300},
                                             UINT32_MAX,
                                             INT32_MIN,
                                             UINT64_MAX,
                                             INT64_MIN,
                                             0.1F,
                                             0.1,
                                             std::string(100'000, 's'),
                                             std::vector<std::string>(30'000, "crosses buffers"),
                                             std::vector<std::string>{},
                                             std::vector<int32_t>{-1, 2},
                                             std::vector<float>{1.5F},
                                             OpaqueValue{kArray, nested}};
  ModelSource model;
  for (size_t i = 0; i < values.size(); ++i) {
    model.metadata.set(std::to_string(i), values[i]);
  }
  write_gguf(model, path);
  EXPECT_TRUE(read_gguf(path).metadata.entries() == model.metadata.entries());
}

TEST_F(Gguf, WritesArchitectureFirstAndTensorsInNaturalOrder) {
  ModelSource model;
  model.metadata.set("a", true);
  model.metadata.set("general.architecture", std::string("llama"));
  const TensorSource source = patterned({DType::kF32, {2, 3}});
  model.tensors = {{"blk.10.w", source}, {"blk.2.w", source}};
  write_gguf(model, path);
  const std::string padded = content(source, 0, 2) + std::string(8, '\0');
  EXPECT_EQ(
      read_file(path),
      gguf({.entries = {entry("general.architecture", kString, counted("llama")),
                        entry("a", kBool, "\1")},
            .tensors = {tensor("blk.2.w", {3, 2}, kF32, 0), tensor("blk.10.w", {3, 2}, kF32, 32)},
            .data = padded + padded}));
}

TEST_F(Gguf, WritesEveryTypeInPiecesAtAnAlignmentThatOthersAccept) {
  ModelSource model;
  for (const DTypeInfo& type : all_dtypes()) {
    model.tensors.emplace(type.name, patterned({type.dtype, {3, 377, 256}}));
  }
  EXPECT_THROW(write_gguf(model, path), InputError);
  model.tensors.erase("q16");  // GGUF has no number for it.
  for (const auto& [asked, written] : {std::pair(256, 256U), std::pair(24, 32U)}) {
    model.metadata.set("general.alignment", int64_t{asked});
    std::vector<int64_t> left;
    write_gguf(model, path, [&](int64_t done, int64_t total) { left.push_back(total - done); });
    EXPECT_GT(left.size(), model.tensors.size());
    EXPECT_EQ(left.back(), 0);

    const ModelSource copy = read_gguf(path);
    EXPECT_EQ(std::get<uint32_t>(copy.metadata.entries().at("general.alignment")), written);
    for (const auto& [name, source] : model.tensors) {
      EXPECT_EQ(copy.tensors.at(name).type, source.type);
      EXPECT_TRUE(copy.tensors.at(name).read_all() == source.read_all()) << name;
    }
  }
}

TEST_F(Gguf, AFailedWriteLeavesTheOldFile) {
  ModelSource model;
  model.tensors["w"] = {{DType::kF32, {1}}, [](int64_t, int64_t, std::byte*) { refuse("gone"); }};
  EXPECT_EQ(refusal([&] { write_gguf(model, file_of("old")); }), "gone");
  model.tensors = {{std::string(64, 'n'), patterned({DType::kF32, {1}})}};
  EXPECT_THAT(refusal([&] { write_gguf(model, path); }), HasSubstr("at most 63 bytes"));
  EXPECT_EQ(read_file(path), "old");
}

TEST_F(Gguf, RefusesBadHeaders) {
  std::string deep;
  for (int i = 0; i < 20; ++i) {
    deep += u32(kArray) + u64(1);
  }
  const auto with = [](const std::string& one) { return gguf({.entries = {one}}); };
  const std::string flag = entry("k", kBool, "\1");
  const std::string start = "GGUF" + u32(3);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"GGML and so on", "not a GGUF file"},
      {gguf({.version = 1}), "version 1 is not supported"},
      {gguf({.version = 0x03000000}), "big-endian"},
      {start + u64(UINT64_MAX) + u64(0), "tensors do not fit"},
      {start + u64(0) + u64(1000), "1,000 keys are announced"},
      {start + u64(0) + u64(70'000) + std::string(1 << 20, '\0'), "limit of 65,536"},
      {gguf({.entries = {flag, flag}}), "key k appears twice"},
      {with(entry("k\n", 13, "")), "k\\x0a: unknown value type 13"},
      {with(entry("k", kBool, "\2")), "k: a bool must be 0 or 1"},
      {with(entry("k", kString, u64(1ULL << 63U))), "bytes of text do not fit"},
      {with(entry("k", kArray, u32(kUint32) + u64(1ULL << 62U))), "elements do not fit"},
      {with(entry("k", kArray, deep)), "nested deeper"},
      {with(entry("general.alignment", kUint32, u32(0))), "general.alignment: expected 1 to"},
      {with(entry("split.count", kUint8, "\3")), "shard 1 of 3, and its name must end in"},
  };
  for (const auto& [bytes, expected] : cases) {
    EXPECT_THAT(cause(read_gguf, bytes), HasSubstr(expected));
  }
}

TEST_F(Gguf, RefusesBadTensors) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{tensor("w", {256}, kTq1, 0)}, "tensor w: type TQ1_0 is not supported (supported: F32, F16"},
      {{tensor("w", {1}, 999, 0)}, "type 999 is not supported"},
      {{tensor("w", {33, 32}, kQ8_0, 0)},
       "a row of 33 values is not a whole number of q8_0 blocks"},
      {{tensor("w", {4, 0}, kF32, 0)}, "extent of zero"},
      {{tensor("w", {1, 1, 1, 1, 1}, kF32, 0)}, "5 axes"},
      {{tensor("w", {1ULL << 32U, 1ULL << 32U}, kF32, 0)}, "more than the limit"},
      {{tensor("w", {1}, kF32, UINT64_MAX - 31)}, "past the limit"},
      {{tensor("w", {1}, kF32, 4)}, "not a multiple of the alignment"},
      {{tensor("w", {1000}, kF32, 0)},
       "tensor w ends at byte 4,064, but the file has 320 (an unfinished download?)"},
      {{tensor("w", {1}, kF32, 0), tensor("w", {1}, kF32, 32)}, "tensor w appears twice"},
      {{tensor("b", {1}, kF32, 32), tensor("a", {9}, kF32, 0)}, "tensors a and b overlap"},
  };
  for (const auto& [tensors, expected] : cases) {
    EXPECT_THAT(cause(read_gguf, gguf({.tensors = tensors})), HasSubstr(expected));
  }
}

TEST_F(Gguf, RefusesEveryTruncation) {
  const std::string bytes =
      gguf({.entries = {entry("k", kArray, u32(kString) + u64(1) + counted("v"))},
            .tensors = {tensor("w", {2}, kF32, 0)},
            .data = "aaaabbbb"});
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THAT(cause(read_gguf, bytes.substr(0, size)), HasSubstr("unfinished download")) << size;
  }
}

std::string stored(const std::string& name, const std::string& dtype, const std::string& shape,
                   const std::string& offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, dtype,
                     shape, offsets);
}

std::string safetensors(const std::string& members) {
  return counted("{" + members + "}  ") + "0123456789abcdefghij";
}

TEST_F(Safetensors, ReadsWeightsAndLeavesBuffersOut) {
  const auto [tensors, raw] = read_safetensors(file_of(safetensors(
      R"("__metadata__": {"format": "pt"},)" + stored("w", "BF16", "3, 2", "8, 20") + "," +
      stored("mask", "U8", "4", "0, 4") + "," + stored("scalar", "F32", "", "4, 8") + "," +
      stored("empty", "F32", "0, 5", "8, 8"))));
  ASSERT_THAT(tensors, ElementsAre(Key("w")));
  EXPECT_EQ(tensors.at("w").type.to_string(), "bf16[3, 2]");
  EXPECT_EQ(content(tensors.at("w"), 1, 2), "cdefghij");
  ASSERT_THAT(raw, ElementsAre(Key("mask"), Key("scalar"), Key("w")));
  EXPECT_EQ(raw.at("mask").type_name(), "U8[4]");
  EXPECT_THAT(raw.at("mask").read(1, 2), ElementsAre(std::byte{'1'}, std::byte{'2'}));
}

TEST_F(Safetensors, RefusesBadFiles) {
  const std::string good = stored("a", "F32", "2", "0, 8");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"PK\3\4 a zip archive", "not a safetensors file"},
      {u64(1000) + "{}", "unfinished download"},
      {u64(UINT64_MAX) + "{}", "do not fit the limit"},
      {safetensors("oops"), "header: column 2: not valid JSON"},
      {safetensors(R"("a": 1)"), "tensor a: dtype: expected a string"},
      {safetensors(good + "," + good), R"(key "a" appears twice)"},
      {safetensors(good + "," + stored("b", "I32", "1", "4, 8")), "tensors a and b overlap"},
      {safetensors(stored("a", "F64", "2", "0, 16")), "tensor a: type F64 is not supported"},
      {safetensors(stored("a", "U8", "3", "0, 2")), "U8[3] takes 3 bytes, but data_offsets span 2"},
      {safetensors(stored("a", "F32", "-1", "0, 4")), "shape: expected"},
      {safetensors(stored("a", "F32", "1", "4, 0")), "data_offsets: expected"},
      {safetensors(stored("a", "F32", "3", "0, 8")), "takes 12 bytes, but data_offsets span 8"},
      {safetensors(stored("a", "F32", "2, 1, 1, 1, 1", "0, 4")), "takes 8 bytes"},
      {safetensors(stored("a", "F16", "4294967296, 4294967296", "0, 0")), "more than the limit"},
      {safetensors(stored("a", "F32", "6", "0, 24")), "unfinished download"},
  };
  for (const auto& [bytes, expected] : cases) {
    EXPECT_THAT(cause(read_safetensors, bytes), HasSubstr(expected));
  }
}

TEST_F(AnyFormat, NamesWhatAFailedDownloadLeaves) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"},
      {"\n<!DOCTYPE html><title>404</title>", "HTML"},
  };
  for (const auto& [bytes, expected] : cases) {
    EXPECT_THAT(cause(read_gguf, bytes), HasSubstr(expected));
    EXPECT_THAT(cause(read_safetensors, bytes), HasSubstr(expected));
    EXPECT_THAT(cause(read_json, bytes), HasSubstr(expected));
  }
}

TEST_F(Json, ReadsFilesAsPeopleSaveThem) {
  const std::string text =
      "\xEF\xBB\xBF{\"z\": 0, // why\r\n \"a\": [1, -2.5, {\"b\": [null]}, [], true], \"z\": "
      "\"é\"}";
  EXPECT_EQ(read_json(file_of(text)).dump(), R"({"a":[1,-2.5,{"b":[null]},[],true],"z":"é"})");
}

TEST_F(Json, RefusesBadTextWithItsPlace) {
  EXPECT_THAT(cause(read_json, "{\n  \"a\": 1,\n  }"), StartsWith("line 3, column 3: not valid"));
  EXPECT_THAT(cause(read_json, "{} {}"), HasSubstr("expected end of input"));
  EXPECT_THAT(cause(read_json, "[\"\xE9\"]"), HasSubstr("UTF-8"));
  EXPECT_THAT(cause(read_json, "[1e999]"), HasSubstr("overflow"));
  EXPECT_THAT(cause(read_json, "\xFF\xFE{"), HasSubstr("UTF-16"));
  EXPECT_THAT(cause(read_json, std::string(65, '[')), HasSubstr("limit of 64"));
  EXPECT_TRUE(read_json(file_of(std::string(64, '[') + std::string(64, ']'))).is_array());
}

TEST_F(Npy, WritesVersionOneAndAppearsAtCommit) {
  NpyWriter writer(path, 2, 1);
  writer.append_row(std::vector{1.5F});
  EXPECT_THROW(writer.commit(), std::logic_error);
  writer.append_row(std::vector{-2.0F});
  EXPECT_FALSE(std::filesystem::exists(path));
  writer.commit();

  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 1), }";
  header.resize(117, ' ');
  EXPECT_EQ(read_file(path), "\x93NUMPY" + raw<uint16_t>(1) + raw<uint16_t>(118) + header + "\n" +
                                 raw(1.5F) + raw(-2.0F));
}

}  // namespace
}  // namespace lockstep
