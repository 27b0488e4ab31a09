#include "engine/formats/fp8.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "engine/formats/stored_tensors.h"
#include "engine/tensor/finite.h"
#include "engine/tensor/half.h"

namespace lockstep {
namespace {

/// The value of each byte of a one-byte type.
using ByteValues = std::array<float, 256>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Despite its name, a `_scale_inv` multiplies too.
constexpr std::array<const char*, 2> kScaleSuffixes = {"_scale_inv", "_scale"};

/// It has no infinity, and one NaN of each sign.
float from_e4m3(uint8_t code) {
  const int exponent = code / 8 % 16;
  const int fraction = code % 8;
  const auto significand = static_cast<float>(exponent == 0 ? fraction : 8 + fraction);
  const float magnitude =
      (code & 0x7FU) == 0x7FU ? kNan : std::ldexp(significand, std::max(exponent, 1) - 10);
  return code >= 0x80 ? -magnitude : magnitude;
}

float from_e5m2(uint8_t code) {
  return widen(Half{static_cast<uint16_t>(code << 8U)});
}

float from_e8m0(uint8_t code) {
  return code == 0xFF ? kNan : std::ldexp(1.0F, code - 127);
}

template <float (*kValueOf)(uint8_t)>
const ByteValues& table_of() {
  static const ByteValues kValues = [] {
    ByteValues values;
    for (size_t code = 0; code < values.size(); ++code) {
      values[code] = kValueOf(static_cast<uint8_t>(code));
    }
    return values;
  }();
  return kValues;
}

/// Null for a type that is no FP8 weight.
const ByteValues* weight_values(std::string_view dtype) {
  if (dtype == "F8_E4M3") {
    return &table_of<from_e4m3>();
  }
  return dtype == "F8_E5M2" ? &table_of<from_e5m2>() : nullptr;
}

/// Reads scales of any type as floats.
class Scales {
 public:
  explicit Scales(RawSource source) : source_(std::move(source)) {
    if (source_.dtype != "F8_E8M0" && source_.dtype != "U8") {
      float_type_ = safetensors_float_type(source_.dtype);
      if (!float_type_) {
        refuse("its scales have type {} (supported: F32, F16, BF16, F8_E8M0, U8)", source_.dtype);
      }
    }
  }

  void read(int64_t first, std::vector<float>& values) const {
    const int64_t size = float_type_ ? bytes_of(*float_type_, 1) : 1;
    const std::vector<std::byte> bytes = source_.read(first * size, std::ssize(values) * size);
    if (float_type_) {
      info(*float_type_).decode(bytes.data(), std::ssize(values), values.data());
    } else {
      std::ranges::transform(bytes, values.begin(),
                             [](std::byte code) { return from_e8m0(static_cast<uint8_t>(code)); });
    }
  }

 private:
  RawSource source_;
  std::optional<DType> float_type_;  ///< Nothing for powers of two, in a byte each.
};

/// The values of a matrix that share a scale. Blocks at its edges may be partial.
struct Block {
  int64_t rows = 0;
  int64_t columns = 0;
};

/// That of a multimodal model may stand in its `text_config`.
JsonValue quantization_config(const std::filesystem::path& folder) {
  const JsonValue config = JsonValue::read_lenient(folder / "config.json");
  const JsonValue outer = config["quantization_config"];
  return outer.is_null() ? config["text_config"]["quantization_config"] : outer;
}

std::optional<Block> stated_block(const JsonValue& config) {
  const std::optional<JsonValue> sizes = config.find("weight_block_size");
  if (!sizes) {
    return Block{128, 128};  // transformers' default.
  }
  if (sizes->is_null()) {
    return std::nullopt;
  }
  const std::vector<JsonValue> list = sizes->list();
  const auto is_size = [](const JsonValue& size) {
    return size.integer() >= 1 && size.integer() <= (1 << 30);
  };
  if (list.size() != 2 || !std::ranges::all_of(list, is_size)) {
    sizes->reject("expected two positive integers up to 2^30");
  }
  return Block{list[0].integer(), list[1].integer()};
}

/// The stated block if the scales fit it. Otherwise, as in transformers, the block that divides the
/// matrix evenly among them, which covers a scale for each row or for the whole.
Block block_of(const RawSource& codes, const RawSource& scales, std::optional<Block> stated) {
  const int64_t rows = codes.shape.end()[-2];
  const int64_t columns = codes.shape.back();
  if (codes.shape.size() == 2 &&
      std::ranges::all_of(scales.shape, [](int64_t extent) { return extent == 1; })) {
    return {rows, columns};
  }
  if (scales.shape.size() == codes.shape.size() &&
      std::equal(codes.shape.begin(), codes.shape.end() - 2, scales.shape.begin())) {
    const int64_t down = scales.shape.end()[-2];
    const int64_t across = scales.shape.back();
    if (stated && ceil_div(rows, stated->rows) == down &&
        ceil_div(columns, stated->columns) == across) {
      return *stated;
    }
    if (rows % down == 0 && columns % across == 0) {
      return {rows / down, columns / across};
    }
  }
  refuse("the scales {} neither fit weight_block_size nor divide {} evenly", scales.type_name(),
         codes.type_name());
}

/// A matrix, or a stack of them, read as F32.
class ScaledRows {
 public:
  ScaledRows(const RawSource& codes, const RawSource& scales, std::optional<Block> stated)
      : codes_(codes),
        values_(*weight_values(codes.dtype)),
        scales_(scales),
        block_(block_of(codes, scales, stated)) {}

  void operator()(int64_t first, int64_t count, std::byte* destination) const {
    const int64_t rows = codes_.shape.end()[-2];
    const int64_t width = codes_.shape.back();
    const std::vector<std::byte> codes = codes_.read(first * width, count * width);
    std::vector<float> scales(ceil_div(width, block_.columns));
    std::vector<float> result(width);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t matrix = (first + r) / rows;
      const int64_t row = (first + r) % rows;
      if (r == 0 || row % block_.rows == 0) {
        const int64_t band = matrix * ceil_div(rows, block_.rows) + row / block_.rows;
        scales_.read(band * std::ssize(scales), scales);
      }
      scale_row(&codes[r * width], scales, result);
      const size_t bytes = result.size() * sizeof(float);
      std::memcpy(destination + r * bytes, result.data(), bytes);
    }
  }

 private:
  void scale_row(const std::byte* codes, const std::vector<float>& scales,
                 std::vector<float>& result) const {
    int64_t column = 0;
    for (const float scale : scales) {
      const int64_t end = std::min<int64_t>(column + block_.columns, std::ssize(result));
      for (; column < end; ++column) {
        result[column] = values_[static_cast<uint8_t>(codes[column])] * scale;
      }
    }
  }

  RawSource codes_;
  const ByteValues& values_;
  Scales scales_;
  Block block_;
};

TensorSource dequantised(const RawSource& codes, const RawSource& scales,
                         std::optional<Block> stated) {
  if (codes.shape.size() < 2) {
    refuse("{} is no matrix", codes.type_name());
  }
  const std::vector<uint64_t> extents(codes.shape.begin(), codes.shape.end());
  return {checked_type(DType::kF32, extents), ScaledRows(codes, scales, stated)};
}

std::optional<std::string> scale_name(const std::string& name, const RawSources& raw) {
  for (const char* suffix : kScaleSuffixes) {
    if (raw.contains(name + suffix)) {
      return name + suffix;
    }
  }
  return std::nullopt;
}

/// We do not round activations to FP8, and so have no use for their scales.
bool is_activation_scale(std::string_view name) {
  return name.ends_with("activation_scale") || name.ends_with(".input_scale");
}

}  // namespace

bool is_fp8_method(std::string_view method) {
  return method == "fp8" || method == "mxfp8" || method == "fbgemm_fp8";
}

void dequantise_fp8(const std::filesystem::path& folder, SafetensorsTensors& tensors) {
  const JsonValue config = quantization_config(folder);
  const bool is_fp8 =
      config["quant_method"].is_text() && is_fp8_method(config["quant_method"].text());
  const std::optional<Block> stated = is_fp8 ? stated_block(config) : std::nullopt;
  for (const auto& [name, tensor] : tensors.raw) {
    const bool has_codes = weight_values(tensor.dtype) != nullptr;
    const std::optional<std::string> scales = scale_name(name, tensors.raw);
    const bool is_scaled_integer = is_fp8 && scales && !tensors.weights.contains(name);
    if (!has_codes && !is_scaled_integer) {
      continue;
    }
    const std::string place = fmt::format("{}: tensor {}", folder.string(), printable(name));
    if (!has_codes) {
      refuse("{} has scales, but its type {} is not FP8 (weights packed as FP4 are not supported)",
             place, tensor.dtype);
    }
    if (!is_fp8) {
      refuse(
          R"({} has type {}, but config.json has no quantization_config with quant_method "fp8")",
          place, tensor.dtype);
    }
    if (!scales) {
      refuse("{} has type {}, but its scales, {}_scale_inv, are missing", place, tensor.dtype,
             printable(name));
    }
    const RawSource& stored_scales = tensors.raw.at(*scales);
    tensors.weights[name] = refusing_non_finite(
        with_context(place, [&] { return dequantised(tensor, stored_scales, stated); }), place,
        "a weight times its scale is NaN or infinite");
    tensors.weights.erase(*scales);
  }
  if (is_fp8) {
    std::erase_if(tensors.weights,
                  [](const auto& entry) { return is_activation_scale(entry.first); });
  }
}

}  // namespace lockstep
