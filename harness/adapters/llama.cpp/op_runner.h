// Runs the batches of one op on ggml's devices, in the memory that Lockstep has laid out.
#pragma once

#include <ggml-alloc.h>
#include <ggml-cpp.h>

#include "harness/adapters/llama.cpp/devices.h"
#include "harness/adapters/llama.cpp/op_source.h"
#include "harness/adapters/llama.cpp/op_table.h"

namespace adapter {

inline ggml_context_ptr small_context() {
  constexpr size_t kNodes = 32;
  return ggml_context_ptr(
      ggml_init({kNodes * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

inline ggml_tensor* tensor_like(ggml_context* context, const View& view) {
  ggml_tensor* tensor = ggml_new_tensor(context, view.type, GGML_MAX_DIMS, view.ne.data());
  std::ranges::copy(view.nb, tensor->nb);
  return tensor;
}

inline ggml_backend_buffer_ptr checked(ggml_backend_buffer_t buffer) {
  if (buffer == nullptr) {
    throw std::runtime_error("ggml could not allocate the op's memory");
  }
  return ggml_backend_buffer_ptr(buffer);
}

/// A weight in one type of buffer. Only a buffer that supports the op can take its values.
struct LoadedWeight {
  LoadedWeight(const View& view, ggml_backend_buffer_type_t type)
      : tensor(tensor_like(context.get(), view)),
        buffer(checked(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), type))) {
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  }

  ggml_context_ptr context = small_context();
  ggml_tensor* tensor;
  ggml_backend_buffer_ptr buffer;
  bool is_filled = false;
};

/// A call's tensors, of which only the weight has memory yet.
struct OpGraph {
  OpGraph(const OpCall& call, const Target& on, LoadedWeight* loaded) : target(on), weight(loaded) {
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      inputs.at(index) = call.inputs[index].file.empty()
                             ? tensor_like(context.get(), call.inputs[index])
                             : weight->tensor;
    }
    result = call.expression.build(context.get(), inputs.data(), call.floats.data(),
                                   call.integers.data());
    ggml_build_forward_expand(graph, result);
  }

  bool is_supported() const {
    const std::span nodes(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph));
    return (weight != nullptr || !target.repacks()) &&
           std::ranges::all_of(nodes, [&](const ggml_tensor* node) {
             return ggml_backend_dev_supports_op(target.device, node);
           });
  }

  Target target;
  LoadedWeight* weight;
  ggml_context_ptr context = small_context();
  ggml_cgraph* graph = ggml_new_graph(context.get());
  std::array<ggml_tensor*, kMostInputs> inputs{};
  ggml_tensor* result;
};

/// The coarsest arithmetic that ggml means an op to have. Null: it leaves that to the backend.
inline const char* precision_of(const std::string& op, ggml_type first, const Target& target) {
  if (op == "gelu" || op == "attention") {
    return "f16";  // It has a table of GELU, and reads a cache and its queries in 16 bits.
  }
  const bool multiplies = op == "matmul" || op == "expert_matmul" || op == "out_prod";
  if (multiplies && (target.is_gpu() || ggml_is_quantized(first))) {
    return nullptr;
  }
  return multiplies ? ggml_type_name(first) : "f32";
}

inline bool has_f16_arithmetic() {
#if defined(__x86_64__)
  return false;
#else
  return true;
#endif
}

/// An axis that an op would otherwise pass over in silence.
inline void expect_usual_cache(const Json& request) {
  const std::string op = request.at("op");
  for (const char* axis : {"engine.cache-type-k", "engine.cache-type-v"}) {
    const std::string type = request.at("setup").at(axis);
    if ((op == "attention" || op.starts_with("cache_")) && type != "auto" && type != "f16" &&
        type != "f32") {
      throw Unavailable("op cases have no cache of " + type + "; a sweep checks that in a model");
    }
  }
}

class OpRunner {
 public:
  Json run(const Json& request) {
    expect_usual_cache(request);
    Bytes memory = read_bytes(request.at("memory"));
    std::vector<OpBatch> batches;
    for (const Json& batch : request.at("batches")) {
      const std::vector<Json> inputs = batch.at("inputs");
      batches.push_back({request, memory, std::vector<View>(inputs.begin(), inputs.end()),
                         View(batch.at("output")),
                         batch.value("positions", std::vector<int32_t>{})});
    }
    const int threads = std::stoi(request.at("setup").at("threads").get<std::string>());
    const std::vector<Target> targets = targets_for(request["setup"], translate(batches.at(0)));
    if (request.contains("source")) {
      const OpCall call = translate(batches[0]);
      return write_source(call, memory, first_supporting(targets, call).target, threads,
                          request["source"]);
    }
    DeviceMemory device(targets.front(), memory);
    Json kernels = Json::array();
    for (const OpBatch& batch : batches) {
      const OpCall call = translate(batch);
      const OpGraph graph = first_supporting(targets, call);
      compute(graph, call, batch.output, device, threads);
      kernels.push_back(std::string(ggml_op_desc(graph.result)) + " on " + graph.target.name());
    }
    ggml_backend_tensor_get(device.all, memory.data(), 0, memory.size());
    write_bytes(request["memory"], memory);
    Json answer = {{"kernels", kernels}};
    if (const char* precision =
            precision_of(request.at("op"), batches[0].in[0].type, targets.front())) {
      answer["precision"] = precision;
      answer["f32_sums"] = request["op"] != "attention" && !has_f16_arithmetic();
    }
    return answer;
  }

 private:
  /// A copy of the request's, guards and all.
  struct DeviceMemory {
    DeviceMemory(const Target& target, const Bytes& memory)
        : all(ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, std::ssize(memory))),
          buffer(checked(ggml_backend_alloc_ctx_tensors_from_buft(
              context.get(), ggml_backend_dev_buffer_type(target.device)))) {
      ggml_backend_tensor_set(all, memory.data(), 0, memory.size());
    }

    void place(ggml_tensor* tensor, size_t offset) const {
      ggml_backend_tensor_alloc(buffer.get(), tensor, static_cast<char*>(all->data) + offset);
    }

    ggml_context_ptr context = small_context();
    ggml_tensor* all;
    ggml_backend_buffer_ptr buffer;
  };

  /// Those that share one memory. As in llama.cpp, the CPU takes a short batch that its accelerator
  /// does not; but a device that is named must take the `first` call.
  std::vector<Target> targets_for(const Json& setup, const OpCall& first) {
    const auto is_off = [&](const Target& target) {
      return target.is_gpu() ? setup.at("gpu-layers") == "0"
                             : target.repacks() && setup.at("engine.repack") == "off";
    };
    std::vector<Target> targets = all_targets();
    if (const std::string named = setup.at("devices"); !named.empty()) {
      const Target target = find_target(named.substr(0, named.find('/')));
      if (is_off(target)) {
        throw Unavailable("the setup turns " + target.name() + " off");
      }
      targets = {first_supporting({target}, first).target, {cpu()}};
    } else {
      std::erase_if(targets, is_off);
    }
    const Target taker = first_supporting(targets, first).target;
    std::erase_if(targets, [&](const Target& target) {
      return taker.is_gpu() ? target.device != taker.device : target.is_gpu();
    });
    return targets;
  }

  OpGraph first_supporting(const std::vector<Target>& targets, const OpCall& call) {
    const auto weight =
        std::ranges::find_if(call.inputs, [](const View& view) { return !view.file.empty(); });
    if (weight != call.inputs.end() && std::exchange(weight_file_, weight->file) != weight->file) {
      weights_.clear();
    }
    for (const Target& target : targets) {
      OpGraph graph(
          call, target,
          weight == call.inputs.end()
              ? nullptr
              : &weights_.try_emplace(target.weights, *weight, target.weights).first->second);
      if (graph.is_supported()) {
        return graph;
      }
    }
    throw Unavailable(targets.back().name() + " does not support the op on these operands");
  }

  void compute(const OpGraph& graph, const OpCall& call, const View& output,
               const DeviceMemory& memory, int threads) {
    constexpr uint8_t kNotANumber = 0xFF;
    if (graph.weight != nullptr && !std::exchange(graph.weight->is_filled, true)) {
      ggml_backend_tensor_set(graph.weight->tensor, read_bytes(weight_file_).data(), 0,
                              ggml_nbytes(graph.weight->tensor));
    }
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      if (const View& view = call.inputs[index]; view.file.empty() && view.own.empty()) {
        memory.place(graph.inputs.at(index), view.offset);
      }
    }
    // A backend may want room of its own behind a result, where the guards are.
    const bool is_copied =
        call.finish || ggml_backend_buffer_get_alloc_size(memory.buffer.get(), graph.result) >
                           ggml_nbytes(graph.result);
    if (graph.result->view_src == nullptr && !is_copied) {
      memory.place(graph.result, output.offset);
    }
    ggml_backend_t backend = backend_of(graph.target.device, threads);
    ggml_new_tensor_1d(graph.context.get(), GGML_TYPE_F32,
                       1);  // So that there is some to allocate.
    const ggml_backend_buffer_ptr rest =
        checked(ggml_backend_alloc_ctx_tensors(graph.context.get(), backend));
    ggml_backend_buffer_clear(rest.get(), kNotANumber);
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      if (const Bytes& own = call.inputs[index].own; !own.empty()) {
        ggml_backend_tensor_set(graph.inputs.at(index), own.data(), 0, own.size());
      }
    }
    if (const ggml_status status = ggml_backend_graph_compute(backend, graph.graph);
        status != GGML_STATUS_SUCCESS) {
      throw std::runtime_error(ggml_status_to_string(status));
    }
    if (is_copied) {
      Bytes result(ggml_nbytes(graph.result));
      ggml_backend_tensor_get(graph.result, result.data(), 0, result.size());
      const Floats values = call.finish ? call.finish(result) : Floats{};
      const std::span bytes =
          call.finish ? std::as_bytes(std::span(values)) : std::as_bytes(std::span(result));
      ggml_backend_tensor_set(memory.all, bytes.data(), output.offset, bytes.size());
    }
  }

  ggml_backend_t backend_of(ggml_backend_dev_t device, int threads) {
    ggml_backend_ptr& backend = backends_[device];
    if (!backend) {
      backend.reset(ggml_backend_dev_init(device, nullptr));
    }
    if (const auto set_threads =
            function_of<ggml_backend_set_n_threads_t>(device, "ggml_backend_set_n_threads")) {
      set_threads(backend.get(), threads);
    }
    return backend.get();
  }

  std::map<ggml_backend_dev_t, ggml_backend_ptr> backends_;
  std::string weight_file_;  ///< Lockstep gives another weight another name.
  std::map<ggml_backend_buffer_type_t, LoadedWeight> weights_;
};

}  // namespace adapter
