#include "engine/backends/cpu/isa.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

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

#if defined(__x86_64__)
/// Linux lends the matrix unit's registers only to a process that has asked for them.
bool may_use_amx() {
  constexpr unsigned kTilesAndInt8 = 3U << 24U;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kTilesAndInt8) == kTilesAndInt8 &&
         ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

/// Older versions of Clang have no name for this in __builtin_cpu_supports.
bool has_avx_vnni() {
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 &&
         (features & bit_AVXVNNI) != 0;
}

Routines with_matmuls(Routines routines, const MatmulRoutines& matmuls, const char* isa) {
  routines.isa = isa;
  routines.only_matmuls = true;
  routines.quantised_tile = matmuls.quantised_tile;
  for (size_t type = 0; type < std::size(matmuls.multiply); ++type) {
    routines.weights[type].multiply = matmuls.multiply[type];
    routines.weights[type].tile = 0;
  }
  return routines;
}
#endif

std::vector<Isa> probe() {
  Isa avx2{"avx2", "AVX2 and FMA"};
  Isa avx_vnni{"avxvnni", "AVX-VNNI"};
  Isa avx512{"avx512", "AVX-512 F, BW, VL and VNNI"};
  Isa amx{"amx", "AMX-INT8, under Linux 5.16 or later"};
  Isa neon{"neon", "64-bit Arm's dot product instructions"};
#if defined(__x86_64__)
  // Every processor with these two has F16C as well.
  avx2.supported = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  avx2.routines = &kAvx2Routines;
  static const Routines kWithVnni = with_matmuls(kAvx2Routines, kAvxVnniRoutines, "avxvnni");
  avx_vnni.supported = avx2.supported && has_avx_vnni();
  avx_vnni.routines = &kWithVnni;
  avx512.supported = avx2.supported && __builtin_cpu_supports("avx512f") &&
                     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512vnni");
  avx512.routines = &kAvx512Routines;
  static const Routines kWithAmx = with_matmuls(kAvx512Routines, kAmxRoutines, "amx");
  amx.supported = avx512.supported && may_use_amx();
  amx.routines = &kWithAmx;
#elif defined(__aarch64__)
  neon.supported = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  neon.routines = &kNeonRoutines;
#endif
  return {{"scalar", "", true}, avx2, avx_vnni, avx512, amx, neon};
}

const std::vector<Isa>& detect() {
  static const std::vector<Isa> kIsas = probe();
  return kIsas;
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
