// A model's typed keys and values, as GGUF defines them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lockstep {

/// A value that the engine has no use for (an array of arrays, say), kept to be written back.
struct OpaqueValue {
  uint32_t gguf_type = 0;
  std::string bytes;  ///< As they stand in the file, after the type.

  bool operator==(const OpaqueValue& other) const = default;
};

/// A value keeps the type that it was stored with, since other readers insist on it.
using MetadataValue =
    std::variant<bool, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t,
                 float, double, std::string, std::vector<std::string>, std::vector<int32_t>,
                 std::vector<float>, OpaqueValue>;

/// The getters give nothing for a missing key, and throw an InputError that names the key for a
/// value of the wrong kind. They do not name the file.
class Metadata {
 public:
  using Entries = std::map<std::string, MetadataValue, std::less<>>;

  void set(const std::string& key, MetadataValue value) { entries_[key] = std::move(value); }
  void erase(const std::string& key) { entries_.erase(key); }
  bool contains(std::string_view key) const { return entries_.contains(key); }
  const Entries& entries() const { return entries_; }

  std::optional<bool> flag(std::string_view key) const;
  /// An integer of any width, or an array that repeats one, as a size given for each layer may.
  std::optional<int64_t> integer(std::string_view key) const;
  /// A float or an integer.
  std::optional<double> real(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  const std::vector<std::string>* texts(std::string_view key) const;
  const std::vector<int32_t>* integers(std::string_view key) const;
  const std::vector<float>* reals(std::string_view key) const;

 private:
  Entries entries_;
};

}  // namespace lockstep
