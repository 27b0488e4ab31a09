#include "engine/base/file.h"

#include <array>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_errno(const std::string& name, std::string_view action, int code = errno) {
  refuse("{}: cannot {}: {}", name, action, std::generic_category().message(code));
}

}  // namespace

InputFile::InputFile(const std::filesystem::path& path)
    : name_(path.string()), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    refuse_errno(name_, "open");
  }
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    refuse("{}: not a regular file", name_);
  }
  size_ = status.st_size;
}

InputFile::~InputFile() {
  ::close(descriptor_);
}

void InputFile::read_at(int64_t offset, int64_t bytes, void* destination) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(destination) + done,
                                  static_cast<size_t>(bytes - done), offset + done);
    if (count == 0) {
      refuse("{}: the file ends before byte {} (an unfinished download?)", name_,
             with_commas(offset + bytes));
    }
    if (count < 0 && errno != EINTR) {
      refuse_errno(name_, "read");
    }
    done += std::max<ssize_t>(count, 0);
  }
}

std::string partial_name(const std::string& file, int64_t process) {
  return fmt::format("{}.{}.partial", file, process);
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : name_(path.string()) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status)) {
    temporary_ = partial_name(name_, ::getpid());
  }
  const std::string& target = temporary_.empty() ? name_ : temporary_;
  descriptor_ = ::open(target.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    refuse_errno(name_, "write");
  }
}

AtomicFile::~AtomicFile() {
  ::close(descriptor_);
  if (!temporary_.empty()) {
    ::unlink(temporary_.c_str());
  }
}

void AtomicFile::write(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::write(descriptor_, static_cast<const char*>(data) + done,
                                  static_cast<size_t>(bytes - done));
    if (count < 0 && errno != EINTR) {
      refuse_errno(name_, "write");
    }
    done += std::max<ssize_t>(count, 0);
  }
  size_ += bytes;
}

void AtomicFile::commit() {
  if (temporary_.empty()) {
    return;
  }
  if (::fsync(descriptor_) != 0 || ::rename(temporary_.c_str(), name_.c_str()) != 0) {
    refuse_errno(name_, "write");
  }
  temporary_.clear();
}

std::string read_file(const std::filesystem::path& path, int64_t limit) {
  std::error_code no_size;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, no_size));
  if (!no_size && size > limit) {
    refuse("{}: the file has {}, and the limit for its kind is {}", path.string(),
           human_bytes(size), human_bytes(limit));
  }
  std::string content;
  content.reserve(no_size ? 0 : size);
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    refuse_errno(path.string(), "open");
  }
  std::array<char, 65536> piece;
  ssize_t count = 0;
  do {
    count = ::read(descriptor, piece.data(), piece.size());
    if (std::ssize(content) + count > limit) {
      ::close(descriptor);
      refuse("{}: it goes on past the limit for its kind, {}", path.string(), human_bytes(limit));
    }
    content.append(piece.data(), static_cast<size_t>(std::max<ssize_t>(count, 0)));
  } while (count > 0 || (count < 0 && errno == EINTR));
  const int code = errno;
  ::close(descriptor);
  if (count < 0) {
    refuse_errno(path.string(), "read", code);
  }
  return content;
}

std::string read_start(const std::filesystem::path& path, int64_t bytes) {
  const InputFile file(path);
  std::string start(std::min(bytes, file.size()), '\0');
  file.read_at(0, std::ssize(start), start.data());
  return start;
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) {
    refuse_errno(path.string(), "create the folder", error.value());
  }
  if (::access(path.c_str(), W_OK | X_OK) != 0) {
    refuse_errno(path.string(), "write to the folder");
  }
}

}  // namespace lockstep
