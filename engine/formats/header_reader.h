// Reading the many small fields at the start of a file, without trusting any of them.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/file.h"

namespace lockstep {

static_assert(std::endian::native == std::endian::little, "files are read as they lie in memory");

/// Reads forward through a buffer. Its InputErrors leave it to the caller to name the file.
class HeaderReader {
 public:
  /// `limit` is the most bytes that the header may have.
  HeaderReader(const InputFile& file, int64_t limit) : file_(file), limit_(limit) {}

  int64_t position() const { return position_; }

  void read(void* destination, int64_t bytes);
  void skip(int64_t bytes);

  template <typename Number>
  Number read() {
    Number number{};
    read(&number, sizeof(number));
    return number;
  }

  /// Reads a 64-bit count of `things`, each at least `least_bytes` long. A count for which neither
  /// the file nor the limit has room is refused, so that it is safe to allocate by the result.
  int64_t read_count(std::string_view things, int64_t least_bytes);

  /// A 64-bit length and that many bytes.
  std::string read_string();

  /// The bytes from `start`, an earlier position, up to this one.
  std::string bytes_since(int64_t start) const;

 private:
  const InputFile& file_;
  int64_t limit_;
  int64_t position_ = 0;
  std::vector<char> buffer_;
  int64_t buffer_start_ = 0;
};

}  // namespace lockstep
