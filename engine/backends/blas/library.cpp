#include "engine/backends/blas/library.h"

#include <array>
#include <filesystem>
#include <limits>
#include <map>
#include <mutex>

#include <dlfcn.h>

#include "engine/backends/blas/core_types.h"
#include "engine/backends/blas/loader.h"
#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/base/float_mode.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"

namespace lockstep::blas {
namespace {

/// Streams of CPU devices call from several threads, which not every build of a library allows.
std::mutex library_mutex;

/// The OpenBLAS in numpy's and scipy's wheels, and other ILP64 builds, rename every symbol.
template <typename Function>
Function* find(void* handle, const char* name) {
  for (const char* prefix : {"", "scipy_"}) {
    for (const char* suffix : {"", "64_"}) {
      if (void* symbol = ::dlsym(handle, fmt::format("{}{}{}", prefix, name, suffix).c_str())) {
        return reinterpret_cast<Function*>(symbol);
      }
    }
  }
  return nullptr;
}

template <typename Function>
std::string file_of(Function* function) {
  Dl_info symbol{};
  const bool found = ::dladdr(reinterpret_cast<const void*>(function), &symbol) != 0;
  return found ? symbol.dli_fname : "";
}

/// What a library, or one that it links, says of itself; and the file that says it.
std::pair<Facts, std::string> ask_identity(void* handle) {
  if (auto* config = find<const char*()>(handle, "openblas_get_config")) {
    const std::vector<std::string> words = split(config(), ' ');
    auto* core = find<const char*()>(handle, "openblas_get_corename");
    return {{{"library", "OpenBLAS"},
             {"version", words.size() > 1 ? words[1] : "unknown"},
             {"core", core != nullptr ? core() : "unknown"},
             {"configuration", config()}},
            file_of(config)};
  }
  if (auto* version = find<void(char*, int)>(handle, "MKL_Get_Version_String")) {
    std::array<char, 256> text{};
    version(text.data(), static_cast<int>(text.size()) - 1);
    return {{{"library", "MKL"}, {"version", text.data()}}, file_of(version)};
  }
  if (auto* version = find<const char*()>(handle, "bli_info_get_version_str")) {
    return {{{"library", "BLIS"}, {"version", version()}}, file_of(version)};
  }
  return {};
}

Facts describe(void* handle, Library::Sgemm* sgemm) {
  auto [facts, speaker] = ask_identity(handle);
  if (const std::filesystem::path file = file_of(sgemm); file != speaker) {
    // The file that multiplies does not say what it is, so its bytes stand for its version.
    if (!facts.empty()) {
      facts["links"] = fmt::format("{} {}", facts["library"], facts["version"]);
    }
    facts["library"] = file.filename();
    facts["version"] = "xxh3-" + Digest().add(read_file(file)).hex().substr(0, 12);
  }
  if (const std::string mode = variables_among({"MKL_CBWR", "BLIS_ARCH_TYPE"}); !mode.empty()) {
    facts["mode"] = mode;
  }
  return facts;
}

int to_int(int64_t extent) {
  LOCKSTEP_ASSERT(extent <= std::numeric_limits<int>::max());
  return static_cast<int>(extent);
}

}  // namespace

const Library& Library::open(const std::string& path, const std::string& core) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, Library> libraries;
  const std::lock_guard lock(mutex);
  const auto as_installed = std::pair(path, std::string());
  if (!libraries.contains(as_installed)) {
    libraries.emplace(as_installed, Library(load_library(path), path));
  }
  if (!libraries.contains({path, core})) {
    require_core_type(core);
    const Library& original = libraries.at(as_installed);
    if (original.facts_.at("library") != "OpenBLAS") {
      throw Unavailable(fmt::format("blas-core needs OpenBLAS itself, which {} is not",
                                    original.facts_.at("library")));
    }
    libraries.emplace(std::pair(path, core),
                      Library(load_copy_as(file_of(original.sgemm_), core), path));
  }
  const Library& library = libraries.at({path, core});
  if (!core.empty() && lowercase(library.facts_.at("core")) != core) {
    throw Unavailable(fmt::format("this build of OpenBLAS {} has no kernels of its own for {}",
                                  library.facts_.at("version"), core));
  }
  return library;
}

Library::Library(void* handle, const std::string& path)
    : sgemm_(find<Sgemm>(handle, "cblas_sgemm")) {
  if (sgemm_ == nullptr) {
    refuse("blas-library: {} does not export cblas_sgemm", path);
  }
  facts_ = describe(handle, sgemm_);
  for (const auto& [setter, getter] :
       {std::pair("openblas_set_num_threads", "openblas_get_num_threads"),
        std::pair("MKL_Set_Num_Threads", "MKL_Get_Max_Threads"),
        std::pair("bli_thread_set_num_threads", "bli_thread_get_num_threads")}) {
    if (set_threads_ == nullptr) {
      set_threads_ = find<void(int64_t)>(handle, setter);
      get_threads_ = find<int()>(handle, getter);
    }
  }
}

int Library::use_threads(int threads) const {
  if (set_threads_ == nullptr || get_threads_ == nullptr) {
    return 0;
  }
  const std::lock_guard lock(library_mutex);
  if (get_threads_() != threads) {
    set_threads_(threads);
  }
  return get_threads_();
}

void Library::multiply(const Matrix& a, bool transpose_a, const Matrix& b, bool transpose_b,
                       const Matrix& c) const {
  constexpr int kRowMajor = 101;
  constexpr int kAsIs = 111;
  constexpr int kTransposed = 112;
  const std::lock_guard lock(library_mutex);
  sgemm_(kRowMajor, transpose_a ? kTransposed : kAsIs, transpose_b ? kTransposed : kAsIs,
         to_int(c.rows), to_int(c.columns), to_int(transpose_a ? a.rows : a.columns), 1, a.data,
         to_int(a.stride), b.data, to_int(b.stride), 0, c.data, to_int(c.stride));
  set_float_mode();
}

}  // namespace lockstep::blas
