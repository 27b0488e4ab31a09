#include "engine/inference/session.h"

#include <algorithm>
#include <limits>
#include <map>

#include "engine/api/boundary.h"
#include "engine/api/model_state.h"
#include "engine/backends/registry.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/inference/embed.h"

namespace lockstep::engine {
namespace {

constexpr int64_t kUsualContext = 4096;
constexpr int64_t kMostThreads = 1024;
constexpr int64_t kLargestCount = int64_t{1} << 24;

void check_range(std::string_view option, int64_t value, int64_t smallest, int64_t largest) {
  if (value < smallest || value > largest) {
    refuse("{}: expected {} to {}, got {}", option, smallest, with_commas(largest), value);
  }
}

SessionOptions in_effect(SessionOptions options, const ModelConfig& config) {
  check_range("threads", options.threads, 0, kMostThreads);
  check_range("batch", options.batch, 1, kLargestCount);
  check_range("context", options.context, 0, std::min(config.context, kLargestCount));
  check_range("sequences", options.sequences, 1, kLargestCount);
  check_range("gpu_layers", options.gpu_layers, -1, kLargestCount);
  check_range("main_gpu", options.main_gpu, 0, kLargestCount);
  check_range("n_cpu_moe", options.n_cpu_moe, 0, kLargestCount);
  check_range("dequant_cache", options.dequant_cache, 0, std::numeric_limits<int64_t>::max());
  check_range("checkpoint_memory", options.checkpoint_memory, 0,
              std::numeric_limits<int64_t>::max());
  with_context("devices", [&] { return parse_devices(options.devices); });
  with_context("tensor_split", [&] { return parse_shares(options.tensor_split); });
  with_context("split_mode", [&] { return parse_split_mode(options.split_mode); });
  options.backend = lowercase(options.backend);
  if (options.threads == 0) {
    options.threads = available_cores();
  }
  if (options.context == 0) {
    options.context = std::min(config.context, kUsualContext);
  }
  options.batch = std::min(options.batch, options.context * options.sequences);
  return options;
}

RuntimeOptions runtime_options(const SessionOptions& options) {
  return {.backend = options.backend,
          .threads = options.threads,
          .devices = options.devices,
          .gpu_layers =
              options.gpu_layers < 0 ? std::nullopt : std::optional<int64_t>(options.gpu_layers),
          .split_mode = options.split_mode,
          .tensor_split = options.tensor_split,
          .main_gpu = options.main_gpu,
          .cpu_moe_layers = options.n_cpu_moe,
          .dequant_cache = options.dequant_cache};
}

/// Every backend but `cpu` has state that the whole process shares, such as OpenBLAS's thread count
/// and cuBLAS's handle, so their sessions take turns.
std::unique_lock<std::mutex> lock_backend(const std::string& backend) {
  static std::mutex mutex;
  return backend == "cpu" ? std::unique_lock<std::mutex>() : std::unique_lock(mutex);
}

}  // namespace

struct Session::State {
  State(std::shared_ptr<Model::State> opened, SessionOptions chosen)
      : shared(std::move(opened)),
        options(std::move(chosen)),
        runtime(standard_backends(), runtime_options(options)),
        session(shared->model, runtime,
                {.batch = options.batch,
                 .outputs = options.batch,
                 .context = options.context,
                 .sequences = options.sequences,
                 .revisits = options.swa_full,
                 .checkpoint_bytes = options.checkpoint_memory}) {}

  /// Calls `action`, which may give work to a device.
  template <typename Action>
  auto with_backend_locked(const Action& action) const {
    return enter([&] {
      const auto backend_lock = lock_backend(options.backend);
      return action();
    });
  }

  /// Checks all of `inputs` and allocates their results, so that neither fails between two batches.
  std::vector<Logits> prepare(const std::vector<Input>& inputs) const {
    if (shared->model.config().is_encoder()) {
      refuse("{} is an embedding model, and has no logits; call embed()",
             shared->model.source().name);
    }
    std::vector<Logits> results;
    std::map<int32_t, int64_t> growth;
    for (const Input& input : inputs) {
      shared->model.check_tokens({&input.token, 1});
      const int64_t position = session.length(input.sequence) + growth[input.sequence]++;
      if (position >= options.context) {
        refuse("sequence {} would pass the session's context of {}", input.sequence,
               options.context);
      }
      if (input.output) {
        results.push_back({.sequence = input.sequence, .position = position});
      }
    }
    for (Logits& logits : results) {
      logits.values.reserve(shared->model.config().vocabulary);
    }
    return results;
  }

  std::shared_ptr<Model::State> shared;
  SessionOptions options;
  Runtime runtime;
  lockstep::Session session;
};

Session::Session(const Model& model, const SessionOptions& options) {
  state_ = enter([&] {
    SessionOptions chosen = in_effect(options, model.state_->model.config());
    const std::lock_guard lock(model.state_->loading_weights);
    const auto backend_lock = lock_backend(chosen.backend);
    return std::make_unique<State>(model.state_, std::move(chosen));
  });
}

Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

SessionOptions Session::options() const {
  return state_->options;
}

std::vector<Logits> Session::evaluate(const std::vector<Input>& inputs) {
  return enter([&] {
    std::vector<Logits> results = state_->prepare(inputs);
    std::vector<BatchToken> tokens;
    tokens.reserve(inputs.size());
    for (const Input& input : inputs) {
      tokens.push_back({input.token, input.sequence, input.output});
    }

    const auto backend_lock = lock_backend(state_->options.backend);
    auto next = results.begin();
    state_->session.stream(tokens, [&](Place, std::span<const float> row) {
      (next++)->values.assign(row.begin(), row.end());
    });
    return results;
  });
}

std::vector<std::vector<float>> Session::embed(const std::vector<std::vector<Token>>& inputs) {
  return state_->with_backend_locked(
      [&] { return lockstep::embed(state_->shared->model, state_->session, inputs); });
}

int64_t Session::length(int32_t sequence) const {
  return enter([&] { return state_->session.length(sequence); });
}

std::vector<Token> Session::tokens(int32_t sequence) const {
  return enter([&] {
    const std::span<const Token> held = state_->session.tokens(sequence);
    return std::vector<Token>(held.begin(), held.end());
  });
}

void Session::clear(int32_t sequence) {
  state_->with_backend_locked([&] { state_->session.clear(sequence); });
}

void Session::clear() {
  state_->session.clear();
}

void Session::truncate(int32_t sequence, int64_t length) {
  state_->with_backend_locked([&] { state_->session.truncate(sequence, length); });
}

int64_t Session::reuse_prefix(int32_t sequence, const std::vector<Token>& prompt) {
  return state_->with_backend_locked(
      [&] { return state_->session.reuse_prefix(sequence, prompt); });
}

std::string Session::save(int32_t sequence) {
  return state_->with_backend_locked([&] { return serialise(state_->session.save(sequence)); });
}

void Session::restore(int32_t sequence, std::string_view saved) {
  state_->with_backend_locked(
      [&] { state_->session.restore(sequence, parse_saved_sequence(saved)); });
}

void Session::shift(int32_t sequence, int64_t keep, int64_t discard) {
  state_->with_backend_locked([&] { state_->session.shift(sequence, keep, discard); });
}

}  // namespace lockstep::engine
