// Quantised matmuls on Intel's matrix unit. It gives the integer dot products of one group, for 16
// tokens and the 16 rows of a panel. The float steps that follow are those of every other kernel.
#include "engine/backends/cpu/simd/avx512.h"
#include "engine/backends/cpu/simd/sliced_matmul.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kTokens = 16;
constexpr int64_t kLineBytes = kLanes * kQuad;

/// The unit's eight registers, shaped for dot products of `length` bytes. The hardware does not
/// rename them, so steps alternate among them: 0 to 3 hold results, 4 and 5 activations, 6 and 7
/// weights.
///
/// The instructions are written out, since GCC's intrinsics take no constant expression for a
/// register, and do not tell the compiler what memory they read.
class TileRegisters {
 public:
  static constexpr int kResults = 4;

  struct alignas(64) Dots {
    uint32_t tokens[kTokens][kLanes];
  };

  explicit TileRegisters(int length) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t line_bytes[16] = {};
      uint8_t lines[16] = {};
    } shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.line_bytes[tile] = tile / 2 == 2 ? length : kLineBytes;
      shapes.lines[tile] = tile / 2 == 3 ? length / kQuad : kTokens;
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes) : "memory");
  }

  ~TileRegisters() { asm volatile("tilerelease"); }
  TileRegisters(const TileRegisters&) = delete;
  TileRegisters& operator=(const TileRegisters&) = delete;

  template <int Step>
  static LOCKSTEP_INLINE void start(const int8_t* x, int64_t x_stride,
                                    const uint32_t (&quads)[kGroupQuads][kLanes], int first_quad) {
    asm volatile(
        "tilezero %%tmm%c0\n"
        "tileloadd (%3,%4), %%tmm%c1\n"
        "tileloadd (%5,%6), %%tmm%c2\n"
        "tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0"
        :
        : "i"(Step % kResults), "i"(4 + Step % 2), "i"(6 + Step % 2), "r"(x), "r"(x_stride),
          "r"(quads[first_quad]), "r"(kLineBytes), "m"(quads));
  }

  /// A block of Q16. Results 0 and 1 take the high slices' product and the mixed ones.
  static LOCKSTEP_INLINE void add_slices(const int8_t* x_high, const int8_t* x_low,
                                         int64_t x_stride, const Panel<BlockQ16>& block) {
    asm volatile(
        "tileloadd (%0,%2), %%tmm4\n"
        "tileloadd (%3,%5), %%tmm6\n"
        "tdpbssd %%tmm6, %%tmm4, %%tmm0\n"
        "tileloadd (%4,%5), %%tmm7\n"
        "tdpbssd %%tmm7, %%tmm4, %%tmm1\n"
        "tileloadd (%1,%2), %%tmm5\n"
        "tdpbssd %%tmm6, %%tmm5, %%tmm1"
        :
        : "r"(x_high), "r"(x_low), "r"(x_stride), "r"(block.quants[0]),
          "r"(block.quants[kSliceQuads]), "r"(kLineBytes));
  }

  static LOCKSTEP_INLINE void clear_slices() { asm volatile("tilezero %tmm0\ntilezero %tmm1"); }

  template <int Step>
  static LOCKSTEP_INLINE void store(Dots& dots) {
    asm volatile("tilestored %%tmm%c1, (%2,%3)"
                 : "=m"(dots)
                 : "i"(Step % kResults), "r"(&dots), "r"(kLineBytes));
  }
};

/// Tokens that do not fill a tile go to the vector routine.
template <DType Type, void (*MultiplyTiles)(const MatmulArgs&)>
void multiply(const MatmulArgs& args) {
  MatmulArgs tiles = args;
  tiles.tokens -= args.tokens % kTokens;
  if (tiles.tokens > 0) {
    MultiplyTiles(tiles);
  }
  if (tiles.tokens < args.tokens) {
    MatmulArgs rest = args;
    rest.x += tiles.tokens * args.x_stride;
    rest.y += tiles.tokens * args.y_stride;
    rest.tokens -= tiles.tokens;
    kAvx512Routines.weights[static_cast<int>(Type)].multiply(rest);
  }
}

template <typename Block>
class GemmArgs {
 public:
  [[gnu::noinline]] static void multiply_tiles(const MatmulArgs& args) {
    const TileRegisters registers(kBlockSize / kParts);
    for (int64_t panel = 0; panel * kLanes < args.rows; ++panel) {
      GemmArgs(args).multiply_panel(panel);
    }
  }

 private:
  using Activations = ActivationBlock<Block>;
  using Bytes = uint8_t __attribute__((vector_size(64)));
  static constexpr int kParts = kGroupParts<Block>;

  // A step is one part of a group. Its result is stored, and then added, so many steps later.
  static constexpr int kStoreLag = 2;
  static constexpr int kAddLag = 4;

  explicit GemmArgs(const MatmulArgs& args) : args_(args) {}

  static LOCKSTEP_INLINE Avx512::Lanes integers_of(Avx512::Lanes levels) {
    return bit_cast<Avx512::Lanes>(bit_cast<Bytes>(levels) - uint8_t{kZeroLevel<Block>});
  }

  void multiply_panel(int64_t panel) {
    Floats totals[MatmulArgs::kMaxTokens];
    const int64_t groups = args_.width / kBlockSize;
    const auto tiles = static_cast<int>(args_.tokens / kTokens);
    for (int64_t first = 0; first < groups; first += kChunkGroups) {
      const PanelChunk<Avx512, Block> chunk(args_.weights + panel * args_.weight_stride,
                                            args_.width, first);
      chunk.stage(staged_, [](Avx512::Lanes levels) { return integers_of(levels); });
      for (int tile = 0; tile < tiles; ++tile) {
        chunk.prefetch_share(tile, tiles);
        const auto* x = reinterpret_cast<const Activations*>(args_.x) + tile * kTokens * groups;
        add_chunk(x + first, chunk.groups() * kParts, totals + tile * kTokens, first == 0);
      }
    }
    store_totals<Avx512>(args_, panel, 0, totals, args_.tokens);
  }

  LOCKSTEP_INLINE void add_chunk(const Activations* x, int steps, Floats* totals, bool first) {
    Floats sums[kTokens];
#pragma GCC unroll 16
    for (Floats& sum : sums) {
      sum = Floats(0.0F);
    }
    advance(x, steps, sums);
#pragma GCC unroll 16
    for (int token = 0; token < kTokens; ++token) {
      totals[token] = (first ? Floats(0.0F) : totals[token]) + sums[token];
    }
  }

  template <int Step = 0>
  LOCKSTEP_INLINE void advance(const Activations* x, int steps, Floats (&sums)[kTokens]) {
    constexpr int kSteps = kChunkGroups * kParts;
    if constexpr (Step < kSteps) {
      constexpr int kQuads = Step % kParts * kGroupQuads / kParts;
      if (Step < steps) {
        TileRegisters::start<Step>(x[Step / kParts].quants + kQuads * kQuad, args_.x_stride,
                                   staged_[Step / kParts].quads, kQuads);
      }
    }
    if constexpr (constexpr int kStored = Step - kStoreLag; kStored >= 0 && kStored < kSteps) {
      if (kStored < steps) {
        TileRegisters::store<kStored>(dots_[kStored % TileRegisters::kResults]);
      }
    }
    if constexpr (constexpr int kAdded = Step - kAddLag;
                  kAdded >= 0 && (kAdded + 1) % kParts == 0) {
      if (kAdded < steps) {
        add_group(kAdded / kParts, x, sums);
      }
    }
    if constexpr (Step + 1 < kSteps + kAddLag) {
      advance<Step + 1>(x, steps, sums);
    }
  }

  LOCKSTEP_INLINE void add_group(int group, const Activations* x, Floats (&sums)[kTokens]) const {
    const GroupFactors<Floats> factors = staged_[group].factors();
    const auto* block = reinterpret_cast<const std::byte*>(x + group);
#pragma GCC unroll 16
    for (int token = 0; token < kTokens; ++token) {
      asm("" : "+r"(block));  // Or the compiler keeps 16 addresses, and has no registers for them.
      const auto dots = [&](int part) {
        const auto& stored = dots_[(group * kParts + part) % TileRegisters::kResults];
        return Avx512::to_floats(Avx512::load_words(stored.tokens[token]));
      };
      sums[token] = add_dots(sums[token], factors, *reinterpret_cast<const Activations*>(block),
                             dots(0), dots(kParts - 1));
      block += args_.x_stride;
    }
  }

  StagedGroup<Avx512, Block> staged_[kChunkGroups];
  TileRegisters::Dots dots_[TileRegisters::kResults];
  MatmulArgs args_;
};

/// One chunk of a panel of Q16, times one tile of tokens.
LOCKSTEP_INLINE void add_sliced_tile(const SlicedChunk<Avx512>& chunk, const ByteSlices* x,
                                     int64_t stride, Floats* totals) {
  TileRegisters::clear_slices();
  for (int block = 0; block < chunk.count; ++block) {
    const int first = block * BlockQ16::kValues;
    TileRegisters::add_slices(x->high + first, x->low + first, stride * int64_t{sizeof(ByteSlices)},
                              chunk.blocks[block]);
  }
  TileRegisters::Dots highs;
  TileRegisters::Dots mixed;
  TileRegisters::store<0>(highs);
  TileRegisters::store<1>(mixed);
  const Floats scale = chunk.scale();
  for (int token = 0; token < kTokens; ++token) {
    const Floats integer = Avx512::to_floats((Avx512::load_words(highs.tokens[token]) << 8U) +
                                             Avx512::load_words(mixed.tokens[token]));
    totals[token] = totals[token] + sliced_sum(integer, scale, Floats(x[token * stride].scale));
  }
}

[[gnu::noinline]] void multiply_sliced_tiles(const MatmulArgs& args) {
  const TileRegisters registers(BlockQ16::kValues);
  const int64_t chunks = ceil_div(args.width, kSlicedChunk);
  for (int64_t panel = 0; panel * kLanes < args.rows; ++panel) {
    Floats totals[MatmulArgs::kMaxTokens];
    __builtin_memset(totals, 0, args.tokens * sizeof(Floats));
    for (int64_t index = 0; index < chunks; ++index) {
      const SlicedChunk<Avx512> chunk(args, panel, index);
      const auto* next = reinterpret_cast<const std::byte*>(chunk.blocks + chunk.count);
      const int64_t share = round_up(
          BlockQ16::kChunkBlocks * int64_t{sizeof(Panel<BlockQ16>)} * kTokens / args.tokens, 64);
      for (int64_t token = 0; token < args.tokens; token += kTokens) {
        for (const std::byte* end = next + share; next < end; next += 64) {
          __builtin_prefetch(next);
        }
        add_sliced_tile(chunk, reinterpret_cast<const ByteSlices*>(args.x) + token * chunks + index,
                        chunks, totals + token);
      }
    }
    store_totals<Avx512>(args, panel, 0, totals, args.tokens);
  }
}

template <typename... Blocks>
constexpr MatmulRoutines make_table(BlockList<Blocks...> /*formats*/) noexcept {
  MatmulRoutines table{.quantised_tile = kTokens};
  ((table.multiply[static_cast<int>(Blocks::kType)] =
        multiply<Blocks::kType, GemmArgs<Blocks>::multiply_tiles>),
   ...);
  table.multiply[static_cast<int>(DType::kQ16)] = multiply<DType::kQ16, multiply_sliced_tiles>;
  return table;
}

}  // namespace

constinit const MatmulRoutines kAmxRoutines = make_table(AllBlocks{});

}  // namespace lockstep::cpu
