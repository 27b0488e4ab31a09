#include "engine/runtime/executor.h"

#include <algorithm>
#include <utility>

#include "engine/runtime/submit.h"

namespace lockstep {
namespace {

/// A library may wait for its stream, which a captured graph cannot. And a few launches are as
/// quick as one graph.
bool is_capturable(const Segment& segment) {
  constexpr size_t kFewestSteps = 4;
  const auto is_ours = [](const Step& step) {
    return step.dispatch.kernels().front()->guarantee == Guarantee::kExact;
  };
  return segment.device->queues() && segment.steps.size() >= kFewestSteps &&
         std::ranges::all_of(segment.steps, is_ours);
}

}  // namespace

Executor::Executor(Plan plan, Runtime& runtime, Weights& weights)
    : plan_(std::move(plan)),
      runtime_(runtime),
      memory_(plan_, runtime, weights),
      runners_(plan_.segments.size()),
      counts_(plan_.capacity) {
  for (size_t index = 0; index < runners_.size(); ++index) {
    const Segment& segment = plan_.segments[index];
    Runner& runner = runners_[index];
    int stream_count = 1;
    for (const Region& region : segment.regions) {
      stream_count = std::max(stream_count, region.streams);
    }
    for (int stream_index = 0; stream_index < stream_count; ++stream_index) {
      runner.streams.push_back(&runtime.stream(*segment.device, stream_index));
      runner.forks.push_back(stream_count > 1 ? segment.device->make_event() : nullptr);
      if (std::ranges::count(streams_, runner.streams.back()) == 0) {
        streams_.push_back(runner.streams.back());
      }
    }
    for (const size_t earlier : segment.waits) {
      runners_[earlier].done = plan_.segments[earlier].device->make_event();
    }
    runner.calls.resize(segment.steps.size());
    runner.capturable = runtime.options().cuda_graphs && is_capturable(segment);
  }
  bind(counts_.tokens, counts_.outputs);
}

void Executor::set_tap(Tap* tap) {
  tap_ = tap;
  for (Runner& runner : runners_) {
    runner.graphs.clear();
  }
}

void Executor::run(int64_t tokens, int64_t outputs) {
  submit(tokens, outputs, tap_);
}

void Executor::run_untapped(int64_t tokens, int64_t outputs) {
  submit(tokens, outputs, nullptr);
}

void Executor::submit(int64_t tokens, int64_t outputs, Tap* tap) {
  LOCKSTEP_ASSERT(outputs <= tokens && tokens <= plan_.capacity.tokens &&
                  outputs <= plan_.capacity.outputs);
  if (tokens != counts_.tokens || outputs != counts_.outputs) {
    bind(tokens, outputs);
  }
  // The captured graphs have the work of `tap_` in them.
  const std::optional<size_t> captured_shape =
      tap == tap_ ? shape_to_capture(tokens, outputs) : std::nullopt;
  submit_and_synchronise(streams_, [&] {
    for (size_t index = 0; index < runners_.size(); ++index) {
      submit_segment(index, captured_shape, tap);
    }
  });
}

/// Positions and pages are read from memory, so the counts decide every argument of every kernel,
/// however long the cache has grown. A pair of counts is captured the second time that it occurs.
/// Larger batches that mix prompts and decoding seldom recur, so their graphs would only pile up.
std::optional<size_t> Executor::shape_to_capture(int64_t tokens, int64_t outputs) {
  constexpr int64_t kMostMixedTokens = 8;
  const bool mixed = outputs > 1 && outputs < tokens;
  if (tokens == 0 || tokens > (mixed ? kMostMixedTokens : kMostCapturedTokens)) {
    return std::nullopt;
  }
  const size_t shape = tokens * (kMostCapturedTokens + 1) + outputs;
  return std::exchange(shapes_met_.at(shape), true) ? std::optional(shape) : std::nullopt;
}

void Executor::bind(int64_t tokens, int64_t outputs) {
  counts_.tokens = tokens;
  counts_.outputs = outputs;
  for (size_t index = 0; index < runners_.size(); ++index) {
    const std::vector<Step>& steps = plan_.segments[index].steps;
    Runner& runner = runners_[index];
    for (size_t step = 0; step < steps.size(); ++step) {
      runner.calls[step] =
          memory_.complete(plan_.fused_call(steps[step], counts_, memory_.addresses()), steps[step],
                           *runner.streams[steps[step].stream_index]);
      runner.calls[step].allow_dependent_launch = runtime_.options().streams;
    }
  }
}

void Executor::submit_segment(size_t index, std::optional<size_t> captured_shape, Tap* tap) {
  const Segment& segment = plan_.segments[index];
  Runner& runner = runners_[index];
  Stream& stream = *runner.streams.front();
  for (const size_t earlier : segment.waits) {
    Event& event = *runners_[earlier].done;
    const Device& other = *plan_.segments[earlier].device;
    segment.device->queues() && segment.device->kind() == other.kind() ? stream.wait(event)
                                                                       : event.finish();
  }
  if (segment.transfer) {
    submit_transfer(*segment.transfer, stream);
  } else if (runner.capturable && captured_shape) {
    std::unique_ptr<CapturedGraph>& graph = runner.graphs[*captured_shape];
    if (!graph) {
      graph = stream.capture([&] { submit_steps(segment, runner, tap); });
    }
    graph->launch();
  } else {
    submit_steps(segment, runner, tap);
  }
  if (runner.done) {
    stream.record(*runner.done);
  }
}

void Executor::submit_steps(const Segment& segment, Runner& runner, Tap* tap) {
  const auto order = [&](int first, int second) {
    runner.streams[first]->record(*runner.forks[first]);
    runner.streams[second]->wait(*runner.forks[first]);
  };
  auto region = segment.regions.begin();
  for (size_t index = 0; index < segment.steps.size(); ++index) {
    const int stream_count = region == segment.regions.end() ? 1 : region->streams;
    for (int stream_index = 1; stream_index < stream_count && index == region->first;
         ++stream_index) {
      order(0, stream_index);
    }
    const Step& step = segment.steps[index];
    const KernelCall& call = runner.calls[index];
    if (!step.elided && call.tokens > 0) {
      submit_step(step, step.kernels(), call, step.in_place && !step.fusion);
      if (tap != nullptr && step.kind != Step::Kind::kPart) {
        tap->after(*step.node, call);
      }
    }
    if (stream_count > 1 && index == region->last) {
      for (int stream_index = 1; stream_index < stream_count; ++stream_index) {
        order(stream_index, 0);
      }
      ++region;
    }
  }
}

void Executor::submit_step(const Step& step, const Dispatch& kernels, const KernelCall& call,
                           bool in_place) {
  if (step.kind == Step::Kind::kGathered) {
    return;
  }
  if (runtime_.options().poison) {
    call.stream->fill(call.scratch, kPoison, step.scratch_bytes);
    // Other devices are writing between the rows of a part that is made in place.
    if (!in_place && call.output.is_contiguous()) {
      call.stream->fill(call.output.data, kPoison, call.output.type().bytes());
    }
  }
  call.stream->run(kernels.select(call.tokens), call);
}

void Executor::submit_transfer(const Transfer& transfer, Stream& stream) {
  const RowCopy rows = plan_.copy(transfer, counts_, memory_.addresses());
  if (rows.rows * rows.row_bytes > 0) {
    stream.copy(rows);
  }
}

void Executor::rerun(Observer& observer) {
  submit_and_synchronise(streams_, [&] {
    for (size_t index = 0; index < runners_.size(); ++index) {
      const Segment& segment = plan_.segments[index];
      Stream& stream = *runners_[index].streams.front();
      if (segment.transfer) {
        submit_transfer(*segment.transfer, stream);
      }
      for (const Step& step : segment.steps) {
        observe_step(step, stream, observer);
      }
      stream.finish();
    }
  });
}

void Executor::observe_step(const Step& step, Stream& stream, Observer& observer) {
  const KernelCall call =
      memory_.complete(plan_.call(step, counts_, memory_.addresses()), step, stream);
  if (call.tokens == 0) {
    return;
  }
  const bool shown = step.kind != Step::Kind::kPart;
  const Kernel& kernel = step.dispatch.select(call.tokens);
  if (shown) {
    observer.before(*step.node, kernel, call);
  }
  submit_step(step, step.dispatch, call, step.in_place);
  if (shown) {
    observer.after(*step.node, kernel, call);
  }
}

}  // namespace lockstep
