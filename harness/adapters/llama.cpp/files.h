// The words and files that Lockstep and an engine exchange.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "harness/adapters/llama.cpp/tensor.h"

namespace adapter {

using Json = nlohmann::json;
using Extents = std::vector<int64_t>;

/// The request is sound, and this build or machine cannot serve it.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The model is wrong.
struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline std::string lowercase(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> words;
  std::istringstream list(text);
  for (std::string word; std::getline(list, word, separator);) {
    words.push_back(word);
  }
  return words;
}

inline ggml_type type_named(const std::string& name) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    if (const char* known = ggml_type_name(static_cast<ggml_type>(type));
        known != nullptr && lowercase(known) == name) {
      return static_cast<ggml_type>(type);
    }
  }
  throw Unavailable("ggml has no type " + name);
}

inline std::vector<char> read_bytes(const std::string& path) {
  std::vector<char> bytes(std::filesystem::file_size(path));
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    throw std::runtime_error("cannot read " + path);
  }
  return bytes;
}

inline void write_bytes(const std::string& path, std::span<const char> bytes) {
  std::filesystem::remove(path);  // To write over a file would have some file systems flush it.
  if (!std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes)).flush()) {
    throw std::runtime_error("cannot write " + path);
  }
}

class TensorFile {
 public:
  explicit TensorFile(const std::string& format) {
    header_["__metadata__"] = {{"format", format}, {"version", "1"}};
  }

  void add_node(Json node) { nodes_.push_back(std::move(node)); }

  template <typename Element>
  void add(const std::string& name, const char* type, const Extents& shape,
           std::span<const Element> values) {
    const size_t first = bytes_.size();
    bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    header_[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {first, bytes_.size()}}};
  }

  void write(const std::string& path) {
    header_["__metadata__"]["nodes"] = nodes_.dump();
    const std::string header = header_.dump();
    const uint64_t length = header.size();
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof(length)) << header << bytes_;
    if (!file.flush()) {
      throw std::runtime_error("cannot write " + path);
    }
  }

 private:
  Json header_;
  Json nodes_ = Json::array();
  std::string bytes_;
};

/// One token of an evaluation.
struct Row {
  int32_t sequence = 0;
  int32_t position = 0;
  int32_t id = 0;
  bool output = false;
};

inline TensorFile blank_trace(const std::vector<Row>& rows) {
  TensorFile trace("lockstep-trace");
  for (const std::string list : {"tokens", "outputs"}) {
    for (const auto& [column, member] :
         {std::pair("/sequence", &Row::sequence), std::pair("/position", &Row::position),
          std::pair("/id", &Row::id)}) {
      std::vector<int32_t> numbers;
      for (const Row& row : rows) {
        if (row.output || list == "tokens") {
          numbers.push_back(row.*member);
        }
      }
      trace.add<int32_t>(list + column, "I32", {std::ssize(numbers)}, numbers);
    }
  }
  return trace;
}

}  // namespace adapter
