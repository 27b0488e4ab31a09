#include "engine/formats/mxfp4.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/stored_tensors.h"
#include "engine/tensor/finite.h"

namespace lockstep {
namespace {

constexpr int64_t kCodeBytes = kBlockSize / 2;

/// A folder has neighbouring values in a byte. GGUF has value i beside value i + 16.
void write_block(std::byte scale, const std::byte* codes, std::byte* block) {
  const auto code = [&](int64_t index) {
    return codes[index / 2] >> (index % 2 * 4) & std::byte{15};
  };
  block[0] = scale;
  for (int64_t index = 0; index < kCodeBytes; ++index) {
    block[1 + index] = code(index) | code(index + kCodeBytes) << 4;
  }
}

TensorSource joined(const RawSource& codes, const RawSource& scales) {
  std::vector<int64_t> expected = scales.shape;
  expected.push_back(kCodeBytes);
  if (codes.dtype != "U8" || scales.dtype != "U8" || codes.shape != expected ||
      scales.shape.size() < 2) {
    refuse("{} with the scales {} is not MXFP4", printable(codes.type_name()),
           printable(scales.type_name()));
  }
  const int64_t blocks = scales.shape.back();
  std::vector<uint64_t> extents(scales.shape.begin(), scales.shape.end());
  extents.back() *= kBlockSize;
  return {checked_type(DType::kMxfp4, extents),
          [=](int64_t first, int64_t count, std::byte* destination) {
            const std::vector<std::byte> exponents = scales.read(first * blocks, count * blocks);
            const std::vector<std::byte> bytes =
                codes.read(first * blocks * kCodeBytes, count * blocks * kCodeBytes);
            for (int64_t block = 0; block < count * blocks; ++block) {
              write_block(exponents[block], &bytes[block * kCodeBytes],
                          destination + block * (1 + kCodeBytes));
            }
          }};
}

}  // namespace

void join_mxfp4(SafetensorsTensors& tensors) {
  constexpr std::string_view kEnding = "_blocks";
  for (const auto& [name, codes] : tensors.raw) {
    if (!name.ends_with(kEnding)) {
      continue;
    }
    const std::string stem = name.substr(0, name.size() - kEnding.size());
    const auto scales = tensors.raw.find(stem + "_scales");
    if (scales == tensors.raw.end() || tensors.weights.contains(stem)) {
      refuse("tensor {} needs its scales, and no other form of the same weight", printable(name));
    }
    const std::string where = "tensor " + printable(name);
    const RawSource& own = codes;
    tensors.weights[stem] =
        refusing_non_finite(with_context(where, [&] { return joined(own, scales->second); }), where,
                            "a scale is not finite");
  }
}

}  // namespace lockstep
