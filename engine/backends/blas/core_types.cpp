#include "engine/backends/blas/core_types.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "engine/base/error.h"

namespace lockstep::blas {
namespace {

struct Feature {
  const char* name;
  bool present = false;
};

struct Features {
  Feature sse3{"SSE3"};
  Feature ssse3{"SSSE3"};
  Feature sse4{"SSE4.2"};
  Feature sse4a{"SSE4a"};
  Feature three_d_now{"3DNow!"};
  Feature avx{"AVX"};
  Feature fma4{"FMA4"};
  Feature avx2{"AVX2 and FMA"};
  Feature avx512{"AVX-512 F, BW, DQ and VL"};
  Feature bf16{"AVX-512 BF16"};
  Feature amx{"AMX"};
};

#if defined(__x86_64__)
/// For the features that not every compiler has a name for.
bool has_edx_bit(unsigned leaf, unsigned bit) {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx >> bit & 1U) != 0;
}
#endif

Features detect() {
  Features has;
#if defined(__x86_64__)
  has.sse3.present = __builtin_cpu_supports("sse3");
  has.ssse3.present = __builtin_cpu_supports("ssse3");
  has.sse4.present = __builtin_cpu_supports("sse4.2");
  has.sse4a.present = __builtin_cpu_supports("sse4a");
  has.three_d_now.present = has_edx_bit(0x80000001, 31);
  has.avx.present = __builtin_cpu_supports("avx");
  has.fma4.present = __builtin_cpu_supports("fma4");
  has.avx2.present = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  has.avx512.present = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  has.bf16.present = has.avx512.present && __builtin_cpu_supports("avx512bf16");
  has.amx.present = has.bf16.present && has_edx_bit(7, 22);
#endif
  return has;
}

struct CoreType {
  std::string name;
  Feature needs;
};

std::vector<CoreType> core_types() {
  static const Features kHas = detect();
  return {{"opteron", kHas.three_d_now}, {"prescott", kHas.sse3},     {"core2", kHas.ssse3},
          {"atom", kHas.ssse3},          {"nano", kHas.ssse3},        {"penryn", kHas.sse4},
          {"dunnington", kHas.sse4},     {"nehalem", kHas.sse4},      {"barcelona", kHas.sse4a},
          {"bobcat", kHas.sse4a},        {"sandybridge", kHas.avx},   {"bulldozer", kHas.fma4},
          {"piledriver", kHas.fma4},     {"steamroller", kHas.fma4},  {"excavator", kHas.fma4},
          {"haswell", kHas.avx2},        {"zen", kHas.avx2},          {"skylakex", kHas.avx512},
          {"cooperlake", kHas.bf16},     {"sapphirerapids", kHas.amx}};
}

}  // namespace

std::vector<std::string> core_type_names() {
  std::vector<std::string> names;
  std::ranges::transform(core_types(), std::back_inserter(names), &CoreType::name);
  return names;
}

std::vector<std::string> supported_core_types() {
  std::vector<std::string> names;
  for (const CoreType& type : core_types()) {
    if (type.needs.present) {
      names.push_back(type.name);
    }
  }
  return names;
}

void require_core_type(const std::string& name) {
  const std::vector<CoreType> types = core_types();
  const auto type = std::ranges::find(types, name, &CoreType::name);
  if (type == types.end()) {
    refuse("blas-core: OpenBLAS has no core type {}", name);
  }
  if (!type->needs.present) {
    throw Unavailable(
        fmt::format("blas-core={} needs {}, which this processor lacks", name, type->needs.name));
  }
}

}  // namespace lockstep::blas
