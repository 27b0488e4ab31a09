#include "engine/backends/blas/loader.h"

#include <cstdlib>
#include <filesystem>
#include <optional>

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/float_mode.h"

namespace lockstep::blas {
namespace {

constexpr const char* kSystemLibrary = "libopenblas.so.0";
constexpr const char* kCoreVariable = "OPENBLAS_CORETYPE";

struct Loaded {
  explicit Loaded(const char* name)
      : handle(::dlopen(name, RTLD_NOW | RTLD_LOCAL)), error(handle == nullptr ? ::dlerror() : "") {
    set_float_mode();
  }

  void* handle;
  std::string error;
};

/// A name for a copy in memory. Its descriptor stays open: the loader knows libraries by their
/// names, and would answer a name that was used again with the earlier library.
std::string copy_in_memory(const std::string& file) {
  const std::string bytes = read_file(file);
  const int descriptor = ::memfd_create("openblas", MFD_CLOEXEC);
  if (descriptor < 0 || ::write(descriptor, bytes.data(), bytes.size()) != std::ssize(bytes)) {
    ::close(descriptor);
    throw Unavailable(fmt::format("blas-core needs a copy of {} in memory, and got none", file));
  }
  return fmt::format("/proc/self/fd/{}", descriptor);
}

}  // namespace

void* load_library(const std::string& path) {
  // Before any other: the loader would answer this name with another version that is already open.
  static const Loaded kSystem(kSystemLibrary);
  if (path.empty()) {
    return kSystem.handle != nullptr
               ? kSystem.handle
               : throw Unavailable(fmt::format("OpenBLAS is not installed ({})", kSystem.error));
  }
  // The loader looks for a bare name on its own paths only, but people mean the file beside them.
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(path, ignored);
  const Loaded named((is_file ? std::filesystem::absolute(path).string() : path).c_str());
  if (named.handle == nullptr) {
    refuse("blas-library: cannot load {}", named.error);
  }
  return named.handle;
}

void* load_copy_as(const std::string& file, const std::string& core) {
  const std::string name = copy_in_memory(file);
  const char* inherited = std::getenv(kCoreVariable);
  const std::optional<std::string> before =
      inherited != nullptr ? std::optional<std::string>(inherited) : std::nullopt;
  ::setenv(kCoreVariable, core.c_str(), 1);
  const Loaded copy(name.c_str());
  if (before) {
    ::setenv(kCoreVariable, before->c_str(), 1);
  } else {
    ::unsetenv(kCoreVariable);
  }
  if (copy.handle == nullptr) {
    throw Unavailable(fmt::format("blas-core: cannot load a copy of {}: {}", file, copy.error));
  }
  return copy.handle;
}

}  // namespace lockstep::blas
