#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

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

}  // namespace lockstep
