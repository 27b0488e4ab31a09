#include "engine/formats/header_reader.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr int64_t kBufferBytes = int64_t{1} << 16;

}  // namespace

void HeaderReader::skip(int64_t bytes) {
  if (bytes > file_.size() - position_) {
    refuse("the file ends at byte {}, inside its header (an unfinished download?)",
           with_commas(file_.size()));
  }
  if (bytes > limit_ - position_) {
    refuse("the header is longer than the limit of {}", human_bytes(limit_));
  }
  position_ += bytes;
}

void HeaderReader::read(void* destination, int64_t bytes) {
  const int64_t start = position_;
  skip(bytes);
  if (bytes > kBufferBytes) {
    file_.read_at(start, bytes, destination);
    return;
  }
  if (position_ > buffer_start_ + std::ssize(buffer_)) {
    buffer_start_ = start;
    buffer_.resize(std::min(kBufferBytes, file_.size() - start));
    file_.read_at(start, std::ssize(buffer_), buffer_.data());
  }
  std::copy_n(buffer_.begin() + (start - buffer_start_), bytes, static_cast<char*>(destination));
}

int64_t HeaderReader::read_count(std::string_view things, int64_t least_bytes) {
  const auto count = read<uint64_t>();
  if (count > static_cast<uint64_t>((limit_ - position_) / least_bytes)) {
    refuse("{} {} do not fit the limit of {} for a header (a damaged file?)", count, things,
           human_bytes(limit_));
  }
  const auto checked = static_cast<int64_t>(count);
  if (checked * least_bytes > file_.size() - position_) {
    refuse("{} {} are announced, but the file ends at byte {} (an unfinished download?)",
           with_commas(checked), things, with_commas(file_.size()));
  }
  return checked;
}

std::string HeaderReader::read_string() {
  std::string text(read_count("bytes of text", 1), '\0');
  read(text.data(), std::ssize(text));
  return text;
}

std::string HeaderReader::bytes_since(int64_t start) const {
  std::string bytes(position_ - start, '\0');
  file_.read_at(start, std::ssize(bytes), bytes.data());
  return bytes;
}

}  // namespace lockstep
