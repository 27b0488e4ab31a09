// `serve`, the program behind Python's lockstep.Model. Requests and answers are lines of JSON. An
// answer's array is at the start of the file --output, which the caller keeps in memory.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <fstream>
#include <iostream>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/inference/distribution.h"
#include "engine/inference/embed.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/run/case_input.h"

namespace lockstep::cli {
namespace {

/// Writes over the last answer's array, since memory that has been touched is faster to fill.
class ArrayFile {
 public:
  explicit ArrayFile(const std::string& path) : file_(path, std::ios::in | std::ios::binary) {}

  template <typename Element>
  void append(std::span<const Element> values) {
    file_.write(reinterpret_cast<const char*>(values.data()),
                static_cast<std::streamsize>(values.size_bytes()));
  }

  Json answer(const char* dtype, const std::vector<int64_t>& shape) && {
    if (!file_.flush()) {
      throw Unavailable("cannot write the result to --output");
    }
    return {{"dtype", dtype}, {"shape", shape}};
  }

 private:
  std::ofstream file_;
};

int64_t power_of_two(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

/// A text, or token ids.
std::vector<Token> tokens_of(const ModelInfo& info, const JsonValue& value, std::string name) {
  ChunkedInput input{std::move(name)};
  std::visit([&](const auto& content) { input.content = content; }, read_prompt(value, 1).content);
  return sequences_of(info, input).front();
}

class LoadedModel {
 public:
  LoadedModel(const Arguments& arguments, const Setup& setup)
      : runtime_(registry(), setup.runtime_options()),
        setup_(setup.in_effect(runtime_)),
        shared_(load_model(arguments)),
        info_(info_of(shared_->model())),
        file_(arguments.text("--output")) {
    warn_of_idle_choices(setup.idle_choices(runtime_), setup_, *shared_);
    session_for({.batch = 1, .outputs = 1, .context = 1});  // It loads the weights.
  }

  Json description() const {
    return {{"vocabulary", info_.vocabulary},
            {"context", info_.context},
            {"setup", setup_.to_string()}};
  }

  Json answer(const JsonValue& request) {
    const std::string& kind = request["request"].text();
    if (kind == "embed") {
      return embeddings(request["input"]);
    }
    const std::vector<Token> tokens = tokens_of(info_, request["input"], kind);
    if (kind == "tokenize") {
      return {{"tokens", tokens}};
    }
    if (kind != "logits" && kind != "logprobs") {
      request["request"].refuse_as("tokenize, logits, logprobs or embed");
    }
    shared_->expect_logits(kind);
    check_sequence(info_, kind, tokens);
    return kind == "logits" ? logits(tokens) : log_probabilities(tokens);
  }

 private:
  /// Empty. It is made again only to grow, and then leaves room for longer inputs.
  Session& session_for(SessionLimits limits) {
    limits.context = max64(limits.context, parse_integer(setup_.get("context")).value_or(0));
    const SessionLimits held = session_ ? session_->limits() : limits;
    if (!session_ || limits.batch > held.batch || limits.outputs > held.outputs ||
        limits.context > held.context || limits.sequences > held.sequences) {
      limits.widen(held);
      limits.revisits = false;
      session_.reset();
      session_ = std::make_unique<Session>(shared_->model(), runtime_, limits);
    }
    session_->clear();
    return *session_;
  }

  int64_t room_for(int64_t tokens) const { return min64(power_of_two(tokens), info_.context); }

  /// `sink` gets the position of each evaluation's first token, and all of its rows.
  void evaluate(std::span<const Token> tokens,
                const std::function<void(int64_t, std::span<const float>)>& sink) {
    const int64_t room = room_for(std::ssize(tokens));
    const int64_t most = min64(setup_.batch(), room);
    Session& session = session_for({.batch = most, .outputs = most, .context = room});
    for (int64_t first = 0; first < std::ssize(tokens); first += most) {
      std::vector<BatchToken> batch;
      for (const Token token : tokens.subspan(first, min64(most, std::ssize(tokens) - first))) {
        batch.push_back({token});
      }
      session.evaluate(batch);
      sink(first, {session.logits(0).data(), batch.size() * info_.vocabulary});
    }
  }

  Json logits(std::span<const Token> tokens) {
    ArrayFile array(file_);
    evaluate(tokens, [&](int64_t /*first*/, std::span<const float> rows) { array.append(rows); });
    return std::move(array).answer("float32", {std::ssize(tokens), info_.vocabulary});
  }

  /// Of each token after the first.
  Json log_probabilities(std::span<const Token> tokens) {
    std::vector<double> all(tokens.size() - 1);
    evaluate(tokens.first(all.size()), [&](int64_t first, std::span<const float> rows) {
      const int64_t width = info_.vocabulary;
      runtime_.pool().for_each(std::ssize(rows) / width, [&](int64_t row, int /*worker*/) {
        const std::span<const float> logits = rows.subspan(row * width, width);
        all[first + row] = logits[tokens[first + row + 1]] - log_partition(logits);
      });
    });
    ArrayFile array(file_);
    array.append<double>(all);
    return std::move(array).answer("float64", {std::ssize(all)});
  }

  Json embeddings(const JsonValue& list) {
    if (!info_.embeds) {
      refuse("{} is not an embedding model", info_.name);
    }
    std::vector<std::vector<Token>> inputs;
    int64_t longest = 1;
    int64_t total = 1;
    for (const JsonValue& entry : list.list()) {
      const std::string name = fmt::format("input {}", inputs.size());
      inputs.push_back(tokens_of(info_, entry, name));
      check_sequence(info_, name, inputs.back());
      longest = max64(longest, std::ssize(inputs.back()));
      total += std::ssize(inputs.back());
    }
    const int64_t batch = max64(room_for(longest), min64(setup_.batch(), power_of_two(total)));
    // A wider session would pack other batches, and a library's bits would follow earlier calls.
    if (session_ && session_->limits().batch != batch) {
      session_.reset();
    }
    const int64_t together = std::clamp<int64_t>(std::ssize(inputs), 1, kMostPrompts);
    Session& session = session_for(
        {.batch = batch, .outputs = together, .context = room_for(longest), .sequences = together});
    ArrayFile array(file_);
    for (const std::vector<float>& row : embed(shared_->model(), session, inputs)) {
      array.append<float>(row);
    }
    return std::move(array).answer("float32",
                                   {std::ssize(inputs), shared_->model().output_width()});
  }

  Runtime runtime_;
  Setup setup_;  ///< In effect.
  std::unique_ptr<SharedModel> shared_;
  ModelInfo info_;
  std::string file_;
  std::unique_ptr<Session> session_;
};

Exit serve(const Arguments& arguments) {
  const auto send = [](const Json& answer) {
    print_json(answer);
    std::fflush(output());
  };
  LoadedModel model(arguments, read_setup(arguments));
  send(model.description());
  for (std::string line; std::getline(std::cin, line);) {
    try {
      send(model.answer(JsonValue::parse(line, "request")));
    } catch (const InputError& error) {
      send({{"refused", error.what()}});
    } catch (const Unavailable& error) {
      send({{"unavailable", error.what()}});
    }
  }
  return kSuccess;
}

}  // namespace

Command serve_command() {
  const Flags own = {
      {"--output", "-o", "FILE", "An existing file, which gets each answer's array", true}};
  return {"serve", "Keep a model loaded for Python's lockstep.Model, which starts this command",
          "lockstep serve -m synth:tiny -o /dev/null", model_flags() + own + setup_flags(), serve};
}

}  // namespace lockstep::cli
