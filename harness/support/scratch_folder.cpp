#include "harness/support/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <ctime>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "lockstep-scratch-";
constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

/// A young one may be about to be locked.
void remove_abandoned(const fs::path& parent) {
  constexpr time_t kYoungSeconds = 60;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(kPrefix)) {
      continue;
    }
    const int folder = ::open(entry.path().c_str(), kFolderFlags);
    struct stat status {};
    if (::fstat(folder, &status) == 0 && status.st_uid == ::geteuid() &&
        status.st_mtime + kYoungSeconds < std::time(nullptr) &&
        ::flock(folder, LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(entry.path(), ignored);
    }
    ::close(folder);
  }
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  std::string pattern =
      error ? "" : fs::absolute(parent / fmt::format("{}XXXXXX", kPrefix)).string();
  if (error || ::mkdtemp(pattern.data()) == nullptr) {
    throw Unavailable("cannot make a folder under TMPDIR: " +
                      (error ? error.message() : std::generic_category().message(errno)));
  }
  path_ = pattern;
  lock_ = ::open(pattern.c_str(), kFolderFlags);
  ::flock(lock_, LOCK_EX);
  remove_abandoned(parent);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  ::close(lock_);
}

}  // namespace lockstep
