#include "harness/support/stamps.h"

#include <array>
#include <ctime>

#include "engine/base/digest.h"
#include "engine/base/file.h"

namespace lockstep {

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::gmtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

const std::string& build_digest() {
  static const std::string kDigest = Digest().add(read_file("/proc/self/exe")).hex().substr(0, 16);
  return kDigest;
}

}  // namespace lockstep
