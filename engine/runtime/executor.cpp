#include "engine/runtime/executor.h"

#include <algorithm>
#include <utility>

#include "engine/runtime/submit.h"

namespace lockstep {
namespace {

/// A library may wait for its stream, which no recording can; and a few launches are as quick as a
/// tape.
bool is_tapeable(const Segment& segment) {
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
    int lanes = 1;
    for (const Region& region : segment.regions) {
      lanes = std::max(lanes, region.lanes);
    }
    for (int lane = 0; lane < lanes; ++lane) {
      runner.lanes.push_back(&runtime.stream(*segment.device, lane));
      runner.forks.push_back(lanes > 1 ? segment.device->make_event() : nullptr);
      if (std::ranges::count(streams_, runner.lanes.back()) == 0) {
        streams_.push_back(runner.lanes.back());
      }
    }
    for (const size_t earlier : segment.waits) {
      runners_[earlier].done = plan_.segments[earlier].device->make_event();
    }
    runner.calls.resize(segment.steps.size());
    runner.tapeable = runtime.options().cuda_graphs && is_tapeable(segment);
  }
  bind(counts_.tokens, counts_.outputs);
}

void Executor::set_tap(Tap* tap) {
  tap_ = tap;
  for (Runner& runner : runners_) {
    runner.tapes.clear();
  }
}

void Executor::run(int64_t tokens, int64_t outputs) {
  LOCKSTEP_ASSERT(outputs <= tokens && tokens <= plan_.capacity.tokens &&
                  outputs <= plan_.capacity.outputs);
  if (tokens != counts_.tokens || outputs != counts_.outputs) {
    bind(tokens, outputs);
  }
  const std::optional<size_t> taped_shape = shape_to_tape(tokens, outputs);
  submit_and_synchronise(streams_, [&] {
    for (size_t index = 0; index < runners_.size(); ++index) {
      give_segment(index, taped_shape);
    }
  });
}

/// Positions and pages are read from memory, so the counts decide every argument of every kernel,
/// however long the cache has grown. They are recorded the second time that they come. Past a few
/// tokens mixtures of prompts and decoding seldom come again, and would only pile up.
std::optional<size_t> Executor::shape_to_tape(int64_t tokens, int64_t outputs) {
  constexpr int64_t kMostMixedTokens = 8;
  const bool mixed = outputs > 1 && outputs < tokens;
  if (tokens == 0 || tokens > (mixed ? kMostMixedTokens : kMostTapedTokens)) {
    return std::nullopt;
  }
  const size_t shape = tokens * (kMostTapedTokens + 1) + outputs;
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
                           *runner.lanes[steps[step].lane]);
      runner.calls[step].may_start_early = runtime_.options().streams;
    }
  }
}

void Executor::give_segment(size_t index, std::optional<size_t> taped_shape) {
  const Segment& segment = plan_.segments[index];
  Runner& runner = runners_[index];
  Stream& stream = *runner.lanes.front();
  for (const size_t earlier : segment.waits) {
    Event& event = *runners_[earlier].done;
    const Device& other = *plan_.segments[earlier].device;
    segment.device->queues() && segment.device->kind() == other.kind() ? stream.wait(event)
                                                                       : event.finish();
  }
  if (segment.transfer) {
    give_transfer(*segment.transfer, stream);
  } else if (runner.tapeable && taped_shape) {
    std::unique_ptr<CapturedGraph>& tape = runner.tapes[*taped_shape];
    if (!tape) {
      tape = stream.capture([&] { give_steps(segment, runner); });
    }
    tape->play();
  } else {
    give_steps(segment, runner);
  }
  if (runner.done) {
    stream.record(*runner.done);
  }
}

void Executor::give_steps(const Segment& segment, Runner& runner) {
  const auto order = [&](int first_lane, int second_lane) {
    runner.lanes[first_lane]->record(*runner.forks[first_lane]);
    runner.lanes[second_lane]->wait(*runner.forks[first_lane]);
  };
  auto region = segment.regions.begin();
  for (size_t index = 0; index < segment.steps.size(); ++index) {
    const int lanes = region == segment.regions.end() ? 1 : region->lanes;
    for (int lane = 1; lane < lanes && index == region->first; ++lane) {
      order(0, lane);
    }
    const Step& step = segment.steps[index];
    const KernelCall& call = runner.calls[index];
    if (!step.elided && call.tokens > 0) {
      give_step(step, step.kernels(), call, step.in_place && !step.fusion);
      if (tap_ != nullptr && step.kind != Step::Kind::kPart) {
        tap_->after(*step.node, call);
      }
    }
    if (lanes > 1 && index == region->last) {
      for (int lane = 1; lane < lanes; ++lane) {
        order(lane, 0);
      }
      ++region;
    }
  }
}

void Executor::give_step(const Step& step, const Dispatch& kernels, const KernelCall& call,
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

void Executor::give_transfer(const Transfer& transfer, Stream& stream) {
  const RowCopy rows = plan_.copy(transfer, counts_, memory_.addresses());
  if (rows.rows * rows.row_bytes > 0) {
    stream.copy(rows);
  }
}

void Executor::rerun(Observer& observer) {
  submit_and_synchronise(streams_, [&] {
    for (size_t index = 0; index < runners_.size(); ++index) {
      const Segment& segment = plan_.segments[index];
      Stream& stream = *runners_[index].lanes.front();
      if (segment.transfer) {
        give_transfer(*segment.transfer, stream);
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
  give_step(step, step.dispatch, call, step.in_place);
  if (shown) {
    observer.after(*step.node, kernel, call);
  }
}

}  // namespace lockstep
