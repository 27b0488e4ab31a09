// One call as C, for harness/explain/reproducer/ggml.c.in.
#pragma once

#include <iomanip>
#include <sstream>

#include "harness/adapters/llama.cpp/devices.h"
#include "harness/adapters/llama.cpp/op_call.h"

namespace adapter {

/// A C initialiser, which may not be empty.
template <typename Numbers>
std::string braced(const Numbers& numbers) {
  std::ostringstream text;
  text << std::setprecision(std::numeric_limits<float>::max_digits10);
  for (const auto number : numbers) {
    text << (text.tellp() > 0 ? ", " : "") << number;
  }
  return "{" + (numbers.empty() ? "0" : text.str()) + "}";
}

inline Bytes bytes_of(const View& view, const Bytes& memory) {
  if (!view.file.empty() || !view.own.empty()) {
    return view.own.empty() ? read_bytes(view.file) : view.own;
  }
  size_t size = ggml_type_size(view.type);
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    size += (view.ne[axis] - 1) * view.nb[axis];
  }
  return {&memory[view.offset], &memory[view.offset] + size};
}

/// Writes the inputs' bytes to the `wish`'s file, one after another, and answers with the source.
inline Json write_source(const OpCall& call, const Bytes& memory, const Target& target, int threads,
                         const Json& wish) {
  constexpr size_t kAlignment = 64;
  if (call.finish) {
    throw Unavailable("ggml's result is not the op's own");
  }
  const std::string name = wish.at("name");
  std::ostringstream text;
  text << "static struct ggml_tensor* build_" << name
       << "(struct ggml_context* ctx, struct ggml_tensor** in) {\n";
  text << (call.floats.empty() ? "" : "  const float f[] = " + braced(call.floats) + ";\n");
  text << (call.integers.empty() ? "" : "  const int n[] = " + braced(call.integers) + ";\n");
  text << "  return " << call.expression.text << ";\n}\n\n";
  text << "static const struct call " << name << " = {\n    \"" << name << "\", build_" << name
       << ", \"" << ggml_backend_dev_name(target.device) << "\", "
       << (target.repacks() ? '"' + target.name() + '"' : "NULL") << ", " << threads << ", "
       << call.inputs.size() << ",\n    {";
  Bytes all;
  for (const View& view : call.inputs) {
    std::string type = ggml_type_name(view.type);
    std::ranges::transform(type, type.begin(), ::toupper);
    text << (all.empty() ? "{" : ",\n     {") << "GGML_TYPE_" << type << ", " << braced(view.ne)
         << ", " << braced(view.nb) << ", " << view.offset % kAlignment << ", "
         << (view.file.empty() ? "false" : "true") << "}";
    const Bytes own = bytes_of(view, memory);
    all.insert(all.end(), own.begin(), own.end());
  }
  write_bytes(wish.at("file"), all);
  return {{"ggml_source", text.str() + "}};\n"}};
}

}  // namespace adapter
