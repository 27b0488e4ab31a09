// Each weight is rounded to its nearest digit, and a table gives the codeword nearest to those
// digits. A first pass finds the step that suits each run, and a second takes the stored steps.
#include "engine/tensor/codebook_quantiser.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "engine/tensor/groups.h"

namespace lockstep {
namespace {

template <typename Block>
class CodebookQuantiser {
 public:
  explicit CodebookQuantiser(std::span<const float> values) : values_(values) {}

  BlockCodes codes() && {
    for (int run = 0; run < kRuns; ++run) {
      steps_[run] =
          std::sqrt(dot(run, values_.data(), values_.data()) / kRunLength / tables().mean_square);
    }
    choose_codewords();
    for (int run = 0; run < kRuns; ++run) {
      steps_[run] =
          dot(run, values_.data(), integers_.data()) / dot(run, integers_.data(), integers_.data());
    }
    round_steps();
    choose_codewords();
    return codes_;
  }

 private:
  using Book = typename Block::Codebook;
  static constexpr int kLength = Book::kLength;
  static constexpr int kDigits = Block::kIntegers.size() / 2;
  static constexpr int kRuns = Block::kGroups * kGroupParts<Block>;
  static constexpr int kRunLength = kBlockValues<Block> / kRuns;
  static constexpr int kSignRun = Block::kSigns == Signs::kPerGroup ? kBlockSize : 8;

  static int integer_of(uint32_t digit, uint32_t sign) {
    return Block::kIntegers[2 * digit + sign];
  }

  struct Tables {
    Tables() {
      std::vector<int32_t> distances(Book::kSize);
      add_nearest(distances, 0);
      for (const uint16_t codeword : Book::kCodewords) {
        for (int i = 0; i < kLength; ++i) {
          const int integer = integer_of(Book::digit(codeword, i), 0);
          mean_square += static_cast<double>(integer * integer) / (kLength * Book::kSize);
        }
      }
    }

    /// For all digits from `weight` on, given each codeword's distance from the earlier ones.
    void add_nearest(const std::vector<int32_t>& distances, int weight) {
      if (weight == kLength) {
        nearest.push_back(std::ranges::min_element(distances) - distances.begin());
        return;
      }
      for (int digit = 0; digit < kDigits; ++digit) {
        std::vector<int32_t> further = distances;
        for (int index = 0; index < Book::kSize; ++index) {
          const int gap =
              integer_of(Book::digit(Book::kCodewords[index], weight), 0) - integer_of(digit, 0);
          further[index] += gap * gap;
        }
        add_nearest(further, weight + 1);
      }
    }

    /// A codeword's index, by digits that are read as a number in base kDigits.
    std::vector<uint16_t> nearest;
    double mean_square = 0;  ///< Of the codebook's integers.
  };

  static const Tables& tables() {
    static const Tables kTables;
    return kTables;
  }

  static double dot(int run, const float* a, const float* b) {
    double sum = 0;
    for (int i = run * kRunLength; i < (run + 1) * kRunLength; ++i) {
      sum += double{a[i]} * b[i];
    }
    return sum;
  }

  /// Stores the steps as odd multiples of a scale, and changes them to what is stored.
  void round_steps() {
    constexpr int kHighest = (1 << Block::kMultipleBits) - 1;
    const double largest = std::max(0.0, std::ranges::max(steps_));
    codes_.scale = narrow<Half>(static_cast<float>(largest * Block::kUnit / (2 * kHighest + 1)));
    const double unit = widen(codes_.scale) / Block::kUnit;
    for (int run = 0; run < kRuns; ++run) {
      const double multiple = unit > 0 ? steps_[run] / unit / 2 : 0;
      codes_.multiples[run] = static_cast<uint8_t>(std::clamp<double>(multiple, 0, kHighest));
      steps_[run] = unit * (2 * codes_.multiples[run] + 1);
    }
  }

  void choose_codewords() {
    for (int first = 0; first < kBlockValues<Block>; first += kSignRun) {
      uint32_t signs = 0;
      if constexpr (Block::kSharesSigns) {
        const double error = fit(first, 0);
        signs = fit(first, ~0U) < error ? ~0U : 0;
      } else {
        signs = signs_from(first);
      }
      fit(first, signs);
      codes_.signs[first / kSignRun] = static_cast<uint8_t>(signs);
    }
  }

  /// Of eight weights. Where their count must be even, the smallest weight gives way.
  uint32_t signs_from(int first) const {
    const auto eight = values_.subspan(first, 8);
    uint32_t signs = 0;
    for (int i = 0; i < 8; ++i) {
      signs |= (eight[i] < 0 ? 1U : 0U) << i;
    }
    if (Block::kSigns == Signs::kEven && std::popcount(signs) % 2 == 1) {
      const auto magnitude = [](float value) { return std::abs(value); };
      signs ^= 1U << (std::ranges::min_element(eight, {}, magnitude) - eight.begin());
    }
    return signs;
  }

  /// Chooses the codewords of the weights that one field of signs covers. Gives the squared error.
  double fit(int first, uint32_t signs) {
    const double step = steps_[first / kRunLength];
    const auto error = [&](int at, int integer) { return std::abs(values_[at] - step * integer); };
    double squares = 0;
    for (int start = first; start < first + kSignRun; start += kLength) {
      const auto sign = [&](int at) { return signs >> (at - first) & 1U; };
      int digits = 0;
      for (int at = start; at < start + kLength; ++at) {
        digits *= kDigits;
        for (int digit = 1; digit < kDigits; ++digit) {
          const double below = error(at, integer_of(digit - 1, sign(at)));
          digits += error(at, integer_of(digit, sign(at))) < below ? 1 : 0;
        }
      }
      const uint16_t index = nearest_[digits];
      codes_.indices[start / kLength] = index;
      for (int at = start; at < start + kLength; ++at) {
        const int integer = integer_of(Book::digit(Book::kCodewords[index], at - start), sign(at));
        integers_[at] = static_cast<float>(integer);
        squares += error(at, integer) * error(at, integer);
      }
    }
    return squares;
  }

  std::span<const float> values_;
  std::span<const uint16_t> nearest_ = tables().nearest;
  std::array<double, kRuns> steps_{};  ///< The weight that the integer 1 stands for.
  std::array<float, kBlockValues<Block>> integers_{};
  BlockCodes codes_;
};

}  // namespace

BlockCodes choose_codes(DType dtype, std::span<const float> values) {
  BlockCodes codes;
  const auto choose = [&]<typename Block>(Tag<Block>) {
    codes = CodebookQuantiser<Block>(values).codes();
  };
  with_block_type(dtype, choose, CodebookBlocks{});
  return codes;
}

}  // namespace lockstep
