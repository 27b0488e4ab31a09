// Views and launches. A grid is one-dimensional and capped, and its blocks loop over the work with
// 64-bit indices, so no shape meets a limit of the grid.
#pragma once

#include <type_traits>

#include "engine/backends/cuda/kernels/gpu_properties.h"
#include "engine/backends/cuda/kernels/instructions.cuh"
#include "engine/backends/cuda/kernels/table.h"
#include "engine/base/portable.h"
#include "engine/tensor/half.h"

namespace lockstep::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

/// How many of a ballot's lanes lie below this one.
__device__ __forceinline__ int lanes_before(unsigned lanes) {
  return __popc(lanes & ((1U << threadIdx.x) - 1));
}

/// Neighbouring elements, which are moved up to 16 bytes at a time.
template <typename Element, int Count>
struct alignas(min64(16, Count * sizeof(Element))) Pack {
  Element values[Count];
};

/// `first` must be aligned as the pack is.
template <int Count, typename Element>
__device__ __forceinline__ Pack<Element, Count> pack_at(const Element* first) {
  return *reinterpret_cast<const Pack<Element, Count>*>(first);
}

template <typename Element, int Count>
__device__ __forceinline__ Pack<float, Count> widen_pack(const Pack<Element, Count>& narrow) {
  Pack<float, Count> wide;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    wide.values[i] = widen(narrow.values[i]);
  }
  return wide;
}

template <typename Element>
struct Line {
  using Packed = Pack<std::remove_const_t<Element>, 4>;

  std::byte* data;
  int64_t stride;

  __device__ Element& operator[](int64_t index) const {
    return *reinterpret_cast<Element*>(data + index * stride);
  }

  /// Whether the line is made of packs of four.
  __device__ bool is_packed() const {
    return stride == sizeof(Element) && reinterpret_cast<uintptr_t>(data) % sizeof(Packed) == 0;
  }

  /// The pack that starts at `first`, a multiple of four. The line must be packed.
  __device__ Packed& pack(int64_t first) const {
    return *reinterpret_cast<Packed*>(data + first * sizeof(Element));
  }

  /// Reads `Count` elements of any line from `first` on, with zeros from `end` on.
  template <int Count = 4>
  __device__ __forceinline__ auto gather(int64_t first, int64_t end) const {
    Pack<std::remove_const_t<Element>, Count> some;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      some.values[i] = first + i < end ? (*this)[first + i] : Element{};
    }
    return some;
  }

  /// Writes four elements from `first` on, leaving out any from `end` on.
  __device__ __forceinline__ void scatter(int64_t first, int64_t end, const Packed& four) const {
    if (first + 4 <= end && is_packed()) {
      pack(first) = four;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i < end) {
        (*this)[first + i] = four.values[i];
      }
    }
  }
};

/// A TensorView that a kernel can take by value.
struct View {
  View() = default;
  explicit View(const TensorView& view)
      : data(view.data),
        rank(view.shape.rank()),
        width(view.shape.width()),
        step(view.strides[rank - 1]) {
    for (int axis = 0; axis < kMaxRank; ++axis) {
      shape[axis] = view.shape[axis];
      strides[axis] = view.strides[axis];
    }
  }

  /// Counting rows across all the outer axes.
  template <typename Element>
  __device__ Line<Element> row(int64_t index) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = kMaxRank - 2; axis > 0; --axis) {
      if (axis < rank - 1) {
        offset += index % shape[axis] * strides[axis];
        index /= shape[axis];
      }
    }
    return {data + offset + index * strides[0], step};
  }

  template <typename Element>
  __device__ Element& at(int64_t i, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    return *reinterpret_cast<Element*>(data + i * strides[0] + j * strides[1] + k * strides[2] +
                                       l * strides[3]);
  }

  std::byte* data = nullptr;
  int rank = 0;
  int64_t width = 0;
  int64_t step = 0;  ///< Along a row.
  int64_t shape[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};
};

struct Launch {
  int64_t tasks;  ///< A thread block works on one task at a time.
  dim3 threads;
  size_t shared_bytes = 0;
};

/// The shared memory that a thread block can have on every supported GPU.
inline constexpr size_t kMostSharedBytes = 99 << 10;

/// The kernel's first parameter is the number of tasks. With programmatic dependent launch it may
/// start before prior kernels end, so it must touch memory only inside for_each_task() or
/// for_each_task_without_waiting().
template <typename... Parameters, typename... Arguments>
void launch(const KernelCall& call, void (*kernel)(int64_t, Parameters...), const Launch& shape,
            const Arguments&... arguments) {
  constexpr int64_t kMostBlocks = 1 << 20;
  constexpr size_t kSharedWithoutAsking = 48 << 10;
  cudaStream_t stream = stream_of(call);
  const GpuProperties& gpu = gpu_of(call);
  if (shape.shared_bytes > kSharedWithoutAsking) {
    // The limit applies to this kernel in all host threads and CUDA graphs, so it is never lowered.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(gpu.shared_bytes)),
          "asking for shared memory");
  }
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      .gridDim = static_cast<unsigned>(min64(shape.tasks, kMostBlocks)),
      .blockDim = shape.threads,
      .dynamicSmemBytes = shape.shared_bytes,
      .stream = stream,
      .attrs = &early,
      .numAttrs = call.allow_dependent_launch && gpu.dependent_launch ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, shape.tasks, arguments...), "launching a kernel");
}

/// Calls `body(task)` for each of this block's tasks, while prior kernels may still run. The body
/// can fetch a matmul's weights, which no kernel writes, and must then wait_for_prior_kernels().
template <typename Body>
__device__ __forceinline__ void for_each_task_without_waiting(int64_t tasks, const Body& body) {
  launch_dependents();
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    body(task);
  }
}

/// Calls `body(task)` for each of this block's tasks, after prior kernels have finished.
template <typename Body>
__device__ __forceinline__ void for_each_task(int64_t tasks, const Body& body) {
  for_each_task_without_waiting(tasks, [&](int64_t task) {
    wait_for_prior_kernels();
    body(task);
  });
}

inline constexpr int kColumnsPerThread = 4;

/// The columns of a row that one thread has: a few, a block's width apart.
struct Columns {
  int64_t first;
  int64_t end;

  /// Calls `visit(n, column)` for each column, where n counts from zero.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int n = 0; n < kColumnsPerThread; ++n) {
      if (const int64_t column = first + int64_t{n} * blockDim.x; column < end) {
        visit(n, column);
      }
    }
  }

  /// Reads all the columns before it writes any, which keeps the loads in flight together and lets
  /// an op work in place.
  template <typename Read, typename Write>
  __device__ __forceinline__ void map(const Read& read, const Write& write) const {
    decltype(read(first)) values[kColumnsPerThread];
    for_each([&](int n, int64_t column) { values[n] = read(column); });
    for_each([&](int n, int64_t column) { write(column, values[n]); });
  }
};

template <typename Body>
__global__ void columns_kernel(int64_t tasks, int64_t rows, int64_t width, int64_t segments,
                               Body body) {
  for_each_task_without_waiting(tasks, [&](int64_t task) {
    const int64_t row = task / segments * blockDim.y + threadIdx.y;
    const Columns columns{task % segments * blockDim.x * kColumnsPerThread + threadIdx.x, width};
    wait_for_prior_kernels();
    if (row < rows) {
      body(row, columns);
    }
  });
}

/// Calls `body(row, columns)` on the GPU, so that each element belongs to exactly one thread.
template <typename Body>
void for_each_element(const KernelCall& call, int64_t rows, int64_t width, const Body& body) {
  constexpr int64_t kThreads = 256;
  // While the GPU has threads to spare, the time is that of one thread's instructions. So a
  // narrow row, such as a head, then has a thread for each column.
  const int64_t each = rows * width <= gpu_of(call).sm_count * kThreads ? 1 : kColumnsPerThread;
  const int64_t across = min64(kThreads, round_up(ceil_div(width, each), kWarp));
  const int64_t down = kThreads / across;
  const int64_t segments = ceil_div(width, across * kColumnsPerThread);
  launch(call, columns_kernel<Body>, {ceil_div(rows, down) * segments, dim3(across, down)}, rows,
         width, segments, body);
}

}  // namespace lockstep::cuda
