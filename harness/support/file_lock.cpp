#include "harness/support/file_lock.h"

#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

int open_to_lock(const std::filesystem::path& path) {
  std::error_code ignored;
  const int flags =
      std::filesystem::is_directory(path, ignored) ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND;
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    refuse("{}: cannot write: {}", path.string(), std::generic_category().message(errno));
  }
  return descriptor;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, Manner manner)
    : descriptor_(open_to_lock(path)) {
  int result = 0;
  do {
    result = ::flock(descriptor_, manner == Manner::kWait ? LOCK_EX : LOCK_EX | LOCK_NB);
  } while (result != 0 && errno == EINTR);
  held_ = result == 0 || errno != EWOULDBLOCK;
}

FileLock::~FileLock() {
  ::close(descriptor_);
}

}  // namespace lockstep
