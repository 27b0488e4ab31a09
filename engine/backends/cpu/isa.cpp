#include "engine/backends/cpu/isa.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep::cpu {
namespace {

struct Isa {
  std::string name;
  std::string needs;
  bool supported = false;
  const Routines* routines = nullptr;
};

std::vector<Isa> detect() {
  std::vector<Isa> isas = {
      {"scalar", "", true}, {"avx2", "AVX2 and FMA"}, {"avx512", "AVX-512 F, BW, VL and VNNI"}};
#if defined(__x86_64__)
  // Every processor with these two has F16C as well.
  isas[1].supported = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  isas[1].routines = &kAvx2Routines;
  isas[2].supported = isas[1].supported && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512vnni");
  isas[2].routines = &kAvx512Routines;
#endif
  return isas;
}

}  // namespace

std::vector<std::string> isa_names() {
  std::vector<std::string> names;
  for (const Isa& isa : detect()) {
    names.push_back(isa.name);
  }
  return names;
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : detect()) {
    if (isa.supported) {
      names.push_back(isa.name);
    }
  }
  return names;
}

std::vector<const Routines*> routines_up_to(const std::string& isa) {
  const std::string wanted = isa.empty() ? supported_isas().back() : isa;
  std::vector<const Routines*> routines;
  for (const Isa& candidate : detect()) {
    if (candidate.routines != nullptr && candidate.supported) {
      routines.insert(routines.begin(), candidate.routines);
    }
    if (candidate.name != wanted) {
      continue;
    }
    if (!candidate.supported) {
      throw Unavailable(fmt::format("isa={} needs a processor with {}", wanted, candidate.needs));
    }
    return routines;
  }
  refuse_unknown("instruction set", isa, isa_names());
}

const WeightRoutines& weight_routines(const Routines& routines, DType dtype) {
  LOCKSTEP_ASSERT(dtype != DType::kI32);
  return routines.weights[static_cast<int>(dtype)];
}

}  // namespace lockstep::cpu
