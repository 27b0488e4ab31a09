#include "harness/trace/tracer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "engine/backends/cpu/digests.h"
#include "engine/base/portable.h"
#include "harness/support/progress.h"
#include "harness/trace/value_tap.h"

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

std::vector<TraceRow> own_rows(int64_t extent, int64_t sequences) {
  std::vector<TraceRow> rows(extent == kSequences ? sequences : max64(extent, 0));
  for (int32_t row = 0; row < std::ssize(rows); ++row) {
    rows[row] =
        extent == kSequences ? TraceRow{row, TraceRow::kAll} : TraceRow{TraceRow::kAll, row};
  }
  return rows;
}

/// Each node has a fixed row of digests on its device, so that a recorded evaluation can be played.
class Tracer final : public TraceTap {
 public:
  Tracer(const Plan& plan, Runtime& runtime, const NodeFilter& kept, TracedRun& run)
      : plan_(plan), values_(plan, kept), run_(run) {
    plan.for_each_node([&](const Step& step, Device& device) {
      Ledger& ledger = ledgers_[&device];
      entries_.push_back({&ledger, ledger.bytes});
      const int64_t rows = step.elided ? 0 : plan.graph->count_rows(*step.node, plan.capacity);
      ledger.bytes += rows * int64_t{sizeof(uint64_t)};
    });
    run.rows_done.resize(entries_.size());
    for (auto& [device, ledger] : ledgers_) {
      ledger.stream = &runtime.stream(*device);
      ledger.digests = device->allocate(ledger.bytes, "a trace's digests");
      ledger.fetched = device->allocate_on_host(ledger.bytes, "a trace's digests");
      ledger.stream->fill(ledger.digests.get(), std::byte{0}, ledger.bytes);
      ledger.stream->finish();
    }
  }

  void after(const Node& node, const KernelCall& call) override {
    const Entry& entry = entries_[index_of(node)];
    auto* digests = reinterpret_cast<uint64_t*>(entry.ledger->digests.get() + entry.offset);
    if (writes_cache(node)) {
      call.stream->digest_cells(call.output, call.inputs[2], digests);
    } else {
      call.stream->digest_rows(call.output, digests);
    }
    values_.after(node, call);
  }

  void collect(int64_t tokens, int64_t outputs) override {
    for (auto& [device, ledger] : ledgers_) {
      ledger.stream->copy({ledger.fetched.get(), ledger.digests.get(), ledger.bytes});
      ledger.stream->fill(ledger.digests.get(), std::byte{0}, ledger.bytes);
      ledger.stream->finish();
    }
    const Counts counts{
        .tokens = tokens, .outputs = outputs, .sequences = plan_.capacity.sequences};
    plan_.for_each_node([&](const Step& step, Device& /*device*/) {
      TracedNode& traced = run_.trace.nodes[index_of(*step.node)];
      const int64_t rows = plan_.graph->count_rows(*step.node, counts);
      if (rows == 0) {
        return;
      }
      int64_t& done = run_.rows_done[index_of(*step.node)];
      const int64_t first = std::exchange(done, done + rows);
      const Kernel& kernel = step.kernels().select(rows);
      note_kernel(traced, first, kernel.name);
      run_.exact = run_.exact && kernel.guarantee == Guarantee::kExact;
      const Entry& entry = entries_[index_of(*step.node)];
      const auto* digests =
          reinterpret_cast<const uint64_t*>(entry.ledger->fetched.get() + entry.offset);
      traced.digests.insert(traced.digests.end(), digests, digests + (step.elided ? 0 : rows));
      if (traced.values) {
        std::ranges::copy(values_.values(*step.node, tokens, outputs),
                          &traced.values->view().at<float>(first));
      }
    });
  }

 private:
  /// The digests that one device writes in an evaluation.
  struct Ledger {
    Stream* stream = nullptr;
    int64_t bytes = 0;
    Buffer digests;
    Buffer fetched;  ///< Their copy on the host.
  };

  struct Entry {
    const Ledger* ledger;
    int64_t offset;
  };

  size_t index_of(const Node& node) const { return &node - plan_.graph->nodes().data(); }

  const Plan& plan_;
  ValueTap values_;
  TracedRun& run_;
  std::map<Device*, Ledger> ledgers_;
  std::vector<Entry> entries_;  ///< By node.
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

Trace blank_trace(const Graph& graph, const std::vector<Pass>& passes, const TraceRequest& request,
                  int64_t sequences) {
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
    traced.own_rows = own_rows(graph.rows_of(node), sequences);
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

std::unique_ptr<TraceTap> make_trace_tap(const Plan& plan, Runtime& runtime, TracedRun& run,
                                         const NodeFilter& kept) {
  if (run.trace.nodes.empty()) {
    run.trace = blank_trace(*plan.graph, {}, {});
  }
  return std::make_unique<Tracer>(plan, runtime, kept, run);
}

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
  Session session(model, runtime, limits_for(passes.front().tokens, batch), request.keep);
  std::optional<Tracer> tracer;
  if (request.observe) {
    session.set_tap(&tracer.emplace(session.plan(), runtime, request.keep, run));
  }
  for (const Pass& pass : passes) {
    for (int64_t first = 0; first < std::ssize(pass.tokens); first += batch) {
      const int64_t count = min64(batch, std::ssize(pass.tokens) - first);
      const Stopwatch stopwatch;
      session.evaluate(std::span(pass.tokens).subspan(first, count));
      if (tracer) {
        tracer->collect(count, std::ssize(session.places(kOutputs)));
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
