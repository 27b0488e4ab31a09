#include "harness/trace/tracer.h"

#include <algorithm>
#include <map>

#include "engine/backends/cpu/digests.h"
#include "engine/base/portable.h"
#include "engine/runtime/transfer.h"
#include "harness/support/progress.h"
#include "harness/trace/cache_rows.h"

namespace lockstep {
namespace {

bool writes_cache(const Node& node) {
  return std::holds_alternative<CacheWrite>(node.op);
}

TracedNode blank_node(const Graph& graph, const Node& node) {
  TracedNode traced{.name = node.name(),
                    .op = std::string(name_of(node.op)),
                    .layer = node.layer,
                    .per_output = graph.rows_of(node) == kOutputs};
  const Shape& shape = graph.value(writes_cache(node) ? node.inputs[1] : node.output).type.shape;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    traced.row_shape.push_back(shape[axis]);
  }
  return traced;
}

Trace blank_trace(const Graph& graph, const std::vector<Pass>& passes,
                  const TraceRequest& request) {
  Trace trace;
  for (const Pass& pass : passes) {
    std::map<int32_t, int32_t> lengths;
    for (const BatchToken& entry : pass.tokens) {
      trace.tokens.push_back(
          {pass.first_sequence + entry.sequence, lengths[entry.sequence]++, entry.token});
      if (entry.output) {
        trace.outputs.push_back(trace.tokens.back());
      }
    }
  }
  for (const Node& node : graph.nodes()) {
    TracedNode& traced = trace.nodes.emplace_back(blank_node(graph, node));
    if (request.observe) {
      // Like the session's, this memory is had before the run and not in it.
      traced.digests.resize(trace.rows_of(traced).size());
      traced.digests.clear();
    }
    if (request.keep && request.keep(node)) {
      Shape shape = {std::ssize(trace.rows_of(traced))};
      for (int axis = 0; axis < traced.row_shape.rank(); ++axis) {
        shape.push_back(traced.row_shape[axis]);
      }
      traced.values.emplace(TensorType{DType::kF32, shape});
    }
  }
  return trace;
}

std::vector<float> values_of(const Node& node, const KernelCall& call) {
  std::vector<float> values = download(call.output, *call.stream).to_floats();
  if (!writes_cache(node)) {
    return values;
  }
  const Tensor cells = download(call.inputs[2], *call.stream);
  return cache_rows(values, call.output.shape, cells.values<int32_t>());
}

class Tracer final : public Observer {
 public:
  Tracer(const Plan& plan, Runtime& runtime, TracedRun& run) : graph_(*plan.graph), run_(run) {
    for (const auto& entry : plan.arena_bytes) {
      Device& device = *entry.first;
      Stream& stream = runtime.stream(device);
      const int64_t bytes =
          std::ssize(plan.steps) * plan.capacity.tokens * int64_t{sizeof(uint64_t)};
      ledgers_[&stream].digests = device.allocate(bytes, "a trace's digests");
      ledgers_[&stream].fetched = device.allocate_on_host(bytes, "a trace's digests");
      stream.fill(ledgers_[&stream].digests.get(), std::byte{0}, bytes);
    }
  }

  void after(const Node& node, const Kernel& kernel, const KernelCall& call) override {
    TracedNode& traced = run_.trace.nodes[&node - graph_.nodes().data()];
    Ledger& ledger = ledgers_.at(call.stream);
    uint64_t* digests = reinterpret_cast<uint64_t*>(ledger.digests.get()) + ledger.used;
    if (writes_cache(node)) {
      call.stream->digest_cells(call.output, call.inputs[2], digests);
    } else {
      call.stream->digest_rows(call.output, digests);
    }
    ledger.entries.emplace_back(&traced, call.tokens);
    ledger.used += call.tokens;

    const int64_t row = std::ssize(traced.digests);
    note_kernel(traced, row, kernel.name);
    run_.exact = run_.exact && kernel.promise == Promise::kExact;
    if (traced.values) {
      std::ranges::copy(values_of(node, call), &traced.values->view().at<float>(row));
    }
  }

  /// To be called after each evaluation.
  void collect() {
    for (auto& [stream, ledger] : ledgers_) {
      const int64_t bytes = ledger.used * int64_t{sizeof(uint64_t)};
      stream->download(ledger.fetched.get(), ledger.digests.get(), bytes);
      stream->fill(ledger.digests.get(), std::byte{0}, bytes);
      const auto* next = reinterpret_cast<const uint64_t*>(ledger.fetched.get());
      for (const auto& [traced, rows] : ledger.entries) {
        traced->digests.insert(traced->digests.end(), next, next + rows);
        next += rows;
      }
      ledger.entries.clear();
      ledger.used = 0;
    }
  }

 private:
  /// The digests that one device has written in this evaluation, and whose they are.
  struct Ledger {
    Buffer digests;
    Buffer fetched;  ///< Their copy on the host.
    int64_t used = 0;
    std::vector<std::pair<TracedNode*, int64_t>> entries;
  };

  const Graph& graph_;
  TracedRun& run_;
  std::map<Stream*, Ledger> ledgers_;
};

void add_logits(const Session& session, ThreadPool& pool, TracedNode& logits) {
  if (const int64_t rows = std::ssize(session.places(kOutputs)); rows > 0) {
    const std::span<const float> first = session.logits(0);
    const TensorView view = TensorView::contiguous({DType::kF32, {rows, std::ssize(first)}},
                                                   const_cast<float*>(first.data()));
    std::ranges::copy(digests_of(view, pool), std::back_inserter(logits.digests));
  }
}

}  // namespace

void note_kernel(TracedNode& node, int64_t row, const std::string& kernel) {
  if (node.kernels.empty() || node.kernels.back().name != kernel) {
    node.kernels.push_back({row, kernel});
  }
}

std::vector<uint64_t> digests_of(const TensorView& values, ThreadPool& pool) {
  std::vector<uint64_t> digests(values.shape[0]);
  cpu::digest_rows(values, digests.data(), pool);
  return digests;
}

TracedRun record_trace(Model& model, Runtime& runtime, const std::vector<Pass>& passes,
                       int64_t batch, const TraceRequest& request) {
  TracedRun run{blank_trace(model.graph(), passes, request)};
  Session session(model, runtime, limits_for(passes.front().tokens, batch));
  Tracer tracer(session.plan(), runtime, run);
  for (const Pass& pass : passes) {
    for (int64_t first = 0; first < std::ssize(pass.tokens); first += batch) {
      const int64_t count = smaller(batch, std::ssize(pass.tokens) - first);
      const Stopwatch stopwatch;
      session.evaluate(std::span(pass.tokens).subspan(first, count),
                       request.observe ? &tracer : nullptr);
      if (request.observe) {
        tracer.collect();
      }
      run.seconds += stopwatch.seconds();
      if (!request.observe) {
        add_logits(session, runtime.pool(), run.trace.nodes.back());
      }
      if (request.proceed && !request.proceed(run.trace)) {
        return run;
      }
    }
    session.clear();
  }
  return run;
}

}  // namespace lockstep
