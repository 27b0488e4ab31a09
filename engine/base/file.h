// Reading files by offset, and writing them so that a reader never sees half of one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep {

/// A regular file that is open for reading. Every failure is an InputError that names it.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }

  /// Reads exactly `bytes`. Safe from several threads at once.
  void read_at(int64_t offset, int64_t bytes, void* destination) const;

 private:
  std::string name_;
  int descriptor_;
  int64_t size_ = 0;
};

/// A file that appears under its name, whole, at commit(); without one, nothing is left behind.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(const void* data, int64_t bytes);
  void write(std::string_view text) { write(text.data(), std::ssize(text)); }
  int64_t size() const { return size_; }
  void commit();

 private:
  std::string name_;
  std::string temporary_;  ///< Empty for a device or pipe, which is written directly.
  int descriptor_ = -1;
  int64_t size_ = 0;
};

/// Where the AtomicFile of a process is until its commit.
std::string partial_name(const std::string& file, int64_t process);

/// The whole of a file or pipe. One of more than `limit` bytes is refused.
std::string read_file(const std::filesystem::path& path, int64_t limit = int64_t{1} << 30);

/// The first `bytes` of a regular file, or all of a shorter one.
std::string read_start(const std::filesystem::path& path, int64_t bytes);

/// Writes through an AtomicFile.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Creates a folder and its parents, and checks that it can be written to.
void make_folder(const std::filesystem::path& path);

}  // namespace lockstep
