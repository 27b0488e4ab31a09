#include "engine/formats/npy.h"

#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/base/portable.h"

namespace lockstep {
namespace {

constexpr std::string_view kMagicAndVersion{"\x93NUMPY\x01\x00", 8};
constexpr int64_t kDataAlignment = 64;

}  // namespace

NpyWriter::NpyWriter(const std::filesystem::path& path, int64_t rows, int64_t width)
    : file_(path), rows_left_(rows), width_(width) {
  LOCKSTEP_ASSERT(rows >= 0 && width >= 0);
  std::string header =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width);
  const int64_t prefix = std::ssize(kMagicAndVersion) + int64_t{sizeof(uint16_t)};
  header.resize(round_up(prefix + std::ssize(header) + 1, kDataAlignment) - prefix, ' ');
  header.back() = '\n';

  const auto length = static_cast<uint16_t>(header.size());
  file_.write(kMagicAndVersion);
  file_.write(&length, sizeof(length));
  file_.write(header);
}

void NpyWriter::append_row(std::span<const float> row) {
  LOCKSTEP_ASSERT(rows_left_ > 0 && std::ssize(row) == width_);
  file_.write(row.data(), static_cast<int64_t>(row.size_bytes()));
  --rows_left_;
}

void NpyWriter::commit() {
  LOCKSTEP_ASSERT(rows_left_ == 0);
  file_.commit();
}

}  // namespace lockstep
