#include "harness/support/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <set>
#include <system_error>

#include <fcntl.h>
#include <iconv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

int open_to_lock(const std::filesystem::path& path) {
  const int flags = is_folder(path) ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND;
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    refuse("{}: cannot write: {}", path.string(), std::generic_category().message(errno));
  }
  return descriptor;
}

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

constexpr int64_t kLargestText = int64_t{256} << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string last_line_number(std::string_view text) {
  return with_commas(1 + std::ranges::count(text, '\n'));
}

/// To UTF-8. For UTF-16 the byte order mark tells the order, and is dropped.
std::string decode(std::string bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw Unavailable(fmt::format("this system's C library cannot convert {}", encoding));
  }
  std::string text(bytes.size() + bytes.size() / 2, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  text.resize(text.size() - room);
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    refuse(
        "line {} has a zero byte, so this is no text, or UTF-32, or UTF-16 without a byte order "
        "mark; save it as UTF-8, or if it is that already, keep the byte with --raw-text",
        last_line_number(text.substr(0, zero)));
  }
  if (unread > 0) {
    refuse(
        "line {} has the byte 0x{:02X}, at byte {} of the file, which is not {} there; the text is "
        "cut short or in another encoding, and must be saved as UTF-8",
        last_line_number(text), static_cast<uint8_t>(*from), with_commas(from - bytes.data()),
        encoding);
  }
  return text;
}

}  // namespace

bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

FileLock::FileLock(const std::filesystem::path& path, Mode mode) : descriptor_(open_to_lock(path)) {
  int result = 0;
  do {
    result = ::flock(descriptor_, mode == Mode::kWait ? LOCK_EX : LOCK_EX | LOCK_NB);
  } while (result != 0 && errno == EINTR);
  held_ = result == 0 || errno != EWOULDBLOCK;
}

FileLock::~FileLock() {
  ::close(descriptor_);
}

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

CleanText clean_text(std::string bytes) {
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  const std::string decoded = decode(std::move(bytes), is_utf16 ? "UTF-16" : "UTF-8");
  const size_t start = !is_utf16 && decoded.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  CleanText clean;
  for (size_t at = start; at < decoded.size(); ++at) {
    if (decoded[at] != '\r' || decoded[at + 1] != '\n') {
      clean.text += decoded[at];
    }
  }
  if (is_utf16 || start > 0) {
    clean.changes.emplace_back(is_utf16 ? "converted from UTF-16" : "dropped the byte order mark");
  }
  if (start + clean.text.size() < decoded.size()) {
    clean.changes.emplace_back("read CRLF as LF");
  }
  return clean;
}

std::string read_text_file(const std::filesystem::path& path, bool raw) {
  std::string bytes = read_file(path, kLargestText);
  if (raw) {
    return bytes;
  }
  CleanText clean = with_context(path.string(), [&] { return clean_text(std::move(bytes)); });
  static std::set<std::filesystem::path> noted;  // Many cases may name one file.
  if (!clean.changes.empty() && noted.insert(path).second) {
    fmt::print(stderr, "note: {}: {} (--raw-text, or a case's \"raw_text\", keeps the bytes)\n",
               path.string(), join(clean.changes, " and "));
  }
  return std::move(clean.text);
}

}  // namespace lockstep
