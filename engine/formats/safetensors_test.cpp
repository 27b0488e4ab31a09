// The raw layer. Reading weights is tested beside GGUF, in formats_test.cpp.
#include "engine/formats/safetensors.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/file.h"
#include "engine/base/testing.h"
#include "engine/formats/safetensors_header.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

RawTensor patterned(const std::string& dtype, const std::vector<int64_t>& shape, size_t bytes) {
  RawTensor tensor{dtype, shape, std::vector<std::byte>(bytes)};
  for (size_t index = 0; index < bytes; ++index) {
    tensor.bytes[index] = static_cast<std::byte>(index + bytes);
  }
  return tensor;
}

SafetensorsFile mixed_content() {
  return {{{"format", "test"}, {"note", "a \"quoted\"\nline"}},
          {{"a/bytes", patterned("U8", {3}, 3)},
           {"b/halves", patterned("BF16", {1, 1, 1, 1, 3}, 6)},
           {"c/scalar", patterned("F32", {}, 4)},
           {"d/empty", patterned("I32", {0, 5}, 0)},
           {"e/words", patterned("U64", {2}, 16)}}};
}

class RawSafetensors : public testing::Test {
 protected:
  std::string refusal_of(const std::string& header) const {
    const uint64_t length = header.size();
    const std::string start(reinterpret_cast<const char*>(&length), sizeof(length));
    write_file(path, start + header + std::string(16, '\0'));
    return refusal([&] { read_whole_safetensors(path); });
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "raw.safetensors";
};

TEST_F(RawSafetensors, ReadsWhatItWrote) {
  for (const SafetensorsFile& content : {mixed_content(), SafetensorsFile{}}) {
    write_safetensors(path, content);
    EXPECT_EQ(read_whole_safetensors(path), content);
    EXPECT_EQ(read_safetensors_metadata(path), content.metadata);
  }
}

TEST_F(RawSafetensors, AlignsEachTensorAndLeavesNoHoles) {
  write_safetensors(path, mixed_content());
  const InputFile file(path);
  int64_t end = 0;
  file.read_at(0, sizeof(end), &end);
  end += sizeof(end);
  const safetensors_format::Header header = safetensors_format::read_header(file);
  for (const safetensors_format::Entry& entry : header.entries) {
    EXPECT_EQ(entry.offset % safetensors_format::element_bytes(entry.dtype), 0) << entry.name;
    end += entry.bytes;
  }
  EXPECT_EQ(end, file.size());
}

TEST_F(RawSafetensors, WritesTextThatIsNotUtf8AsReplacementCharacters) {
  write_safetensors(path, {{{"model", "caf\xE9.gguf"}}, {}});
  EXPECT_EQ(read_safetensors_metadata(path).at("model"), "caf\xEF\xBF\xBD.gguf");
}

TEST_F(RawSafetensors, RefusesBadHeaders) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"__metadata__": {"version": 1}})", "__metadata__: expected an object of strings"},
      {R"({"__metadata__": ["a"]})", "__metadata__: expected an object of strings"},
      {R"({"a": {"dtype": "Q4", "shape": [1], "data_offsets": [0, 1]}})",
       "tensor a: type Q4 is not supported"},
      {R"({"a": {"dtype": "U64", "shape": [2], "data_offsets": [0, 8]}})",
       "tensor a: U64[2] takes 16 bytes, but data_offsets span 8"},
      {R"({"a": {"dtype": "U8", "shape": [0, 4294967296, 4294967296], "data_offsets": [0, 0]}})",
       "more than the limit"},
      {R"({"a": {"dtype": "U8", "shape": [1099511627776], "data_offsets": [0, 1099511627776]}})",
       "an unfinished download?"},
      {R"({"a": {"dtype": "U64", "shape": [1], "data_offsets": [0, 8]},
           "b": {"dtype": "U64", "shape": [1], "data_offsets": [4, 12]}})",
       "tensors a and b overlap"}};
  for (const auto& [header, cause] : cases) {
    EXPECT_THAT(refusal_of(header), AllOf(StartsWith(path.string()), HasSubstr(cause)));
  }
}

TEST_F(RawSafetensors, RefusesEveryTruncation) {
  write_safetensors(path, mixed_content());
  for (auto size = std::filesystem::file_size(path); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    EXPECT_THAT(refusal([&] { read_whole_safetensors(path); }), StartsWith(path.string())) << size;
  }
}

}  // namespace
}  // namespace lockstep
