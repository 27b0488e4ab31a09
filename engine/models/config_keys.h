// The keys of a GGUF file that stand under its architecture's name.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/formats/metadata.h"

namespace lockstep {

inline constexpr std::string_view kRecurrentLayersKey = "attention.recurrent_layers";

/// Remembers what it was asked for, so that every other key can be refused. Its errors name the
/// key.
class KeyReader {
 public:
  static constexpr int64_t kLargestSize = int64_t{1} << 30;

  KeyReader(const Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(architecture) {}

  /// The whole name of a key, which counts as read from now on.
  std::string operator()(std::string_view key) const;
  bool was_read(std::string_view key) const;

  int64_t size(std::string_view key, std::optional<int64_t> fallback = {},
               int64_t largest = kLargestSize) const;
  /// The same, but zero where the key is zero or absent.
  int64_t count(std::string_view key, int64_t largest = kLargestSize) const {
    return is_set(key) ? size(key, {}, largest) : 0;
  }
  /// Nothing unless it is an array, which must have a value for each layer.
  std::optional<std::vector<int32_t>> by_layer(std::string_view key, int64_t layers) const;
  float real(std::string_view key, float fallback) const;
  /// A finite number above zero.
  float positive(std::string_view key, float fallback) const;
  bool flag(std::string_view key, bool fallback) const {
    return metadata_.flag((*this)(key)).value_or(fallback);
  }
  std::string text(std::string_view key, const std::string& fallback) const {
    return metadata_.text((*this)(key)).value_or(fallback);
  }
  /// Writers give zero for what a model does not have.
  bool is_set(std::string_view key) const { return real(key, 0) != 0; }
  /// Refuses any other value.
  void expect(std::string_view key, int64_t value) const;

  /// Refuses the keys that nothing has read, unless they are known not to change the numbers.
  void refuse_unread() const;

 private:
  void refuse_unsupported() const;

  const Metadata& metadata_;
  std::string prefix_;
  mutable std::set<std::string> read_;
};

class KeyWriter {
 public:
  KeyWriter(Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(architecture) {}

  void set(std::string_view key, MetadataValue value) const;
  void set_size(std::string_view key, int64_t size) const { set(key, static_cast<uint32_t>(size)); }

 private:
  Metadata& metadata_;
  std::string prefix_;
};

}  // namespace lockstep
