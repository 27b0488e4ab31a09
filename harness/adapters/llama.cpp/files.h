// Writes the two kinds of safetensors file that Lockstep reads from an engine.
#pragma once

#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "harness/adapters/llama.cpp/tensor.h"

namespace adapter {

using Json = nlohmann::json;
using Extents = std::vector<int64_t>;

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
