// Files as the harness needs them: tests of paths, locks, scratch folders and text files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

// These give false where std::filesystem would throw.
bool path_exists(const std::filesystem::path& path);
bool is_file(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);
bool same_file(const std::filesystem::path& one, const std::filesystem::path& other);

/// An advisory lock on a file or folder, which ends with its process. On a file system without
/// locks, every lock is granted.
class FileLock {
 public:
  enum class Mode : uint8_t { kWait, kTry };

  /// A file that is missing is created.
  explicit FileLock(const std::filesystem::path& path, Mode mode = Mode::kWait);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False if it was only tried, and another process has it.
  bool held() const { return held_; }
  /// Of a file, open for appending.
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
  bool held_ = false;
};

/// A folder under TMPDIR, which goes with this object. One that a kill leaves behind goes when
/// another is made.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
  int lock_ = -1;  ///< Held while the folder is in use.
};

struct CleanText {
  std::string text;                  ///< UTF-8 with LF line ends, and no byte order mark.
  std::vector<std::string> changes;  ///< What made it so, in words.
};

/// Takes UTF-8, and UTF-16 with a byte order mark. Anything else is refused at its first bad byte.
CleanText clean_text(std::string bytes);

/// A file's clean text, with a note on stderr the first time that it was changed; or with `raw` its
/// bytes as they are.
std::string read_text_file(const std::filesystem::path& path, bool raw);

/// A file NAME.in under harness/, as it was when the program was built.
std::string_view embedded_file(std::string_view name);

}  // namespace lockstep
