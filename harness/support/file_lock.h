// An advisory lock on a file or folder, which ends with its process however that ends.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

/// On a file system without locks, every lock is granted.
class FileLock {
 public:
  enum class Manner : uint8_t { kWait, kTry };

  /// A file that is missing is created.
  explicit FileLock(const std::filesystem::path& path, Manner manner = Manner::kWait);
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

}  // namespace lockstep
