#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/safetensors.h"
#include "engine/training/gradient_pass.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/measure/fingerprint.h"
#include "harness/support/json.h"

namespace lockstep::cli {
namespace {

/// The last may be short.
std::vector<Sequence> read_sequences(const Arguments& arguments, Model& model) {
  constexpr int64_t kUsualLength = 512;
  const std::vector<Token> tokens = input_tokens(arguments, lexicon_of(model), false);
  const int64_t length =
      arguments.count("--ctx-size", smaller(kUsualLength, model.config().context), 2);
  const int64_t most = arguments.count("--chunks", std::ssize(tokens));
  std::vector<Sequence> sequences;
  for (std::span left(tokens); !left.empty() && std::ssize(sequences) < most;) {
    const auto sequence = left.first(smaller(length, std::ssize(left)));
    sequences.emplace_back(sequence.begin(), sequence.end());
    left = left.subspan(sequence.size());
  }
  return sequences;
}

double parse_scale(const std::string& text) {
  const double scale = parse_real(text, 0);
  if (scale > std::numeric_limits<float>::max()) {
    refuse("{} is past the range of F32", printable(text));
  }
  return scale;
}

RawTensor stored(const Shape& shape, std::span<const float> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  RawTensor tensor{.dtype = "F32", .bytes = {bytes.begin(), bytes.end()}};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    tensor.shape.push_back(shape[axis]);
  }
  return tensor;
}

Exit gradients(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  if (arguments.has("--batch") || arguments.has("--ubatch")) {
    refuse(
        "--batch does not apply: weight gradients are sums over the batch, which is all the "
        "chunks");
  }
  const std::optional<double> given_scale = arguments.parsed("--scale", parse_scale);
  if (arguments.has("--output")) {
    const std::string file = output_file(arguments);
    with_context("--output", [&] { const AtomicFile writable(file); });
  }
  const std::unique_ptr<Model> model = load_model(arguments);
  const std::vector<Sequence> sequences = read_sequences(arguments, *model);
  const GradientGraph graph(*model, longest_of(sequences), GradientsOf::kWeights);
  const auto scale = static_cast<float>(given_scale.value_or(mean_scale(sequences)));

  Runtime runtime(registry(), setup.runtime_options());
  warn_of_idle_choices(setup, runtime, model->config());
  GradientPass pass(graph, model->weights(), runtime, std::ssize(sequences));
  const double loss = pass.run(sequences, scale);

  Digest digest;
  SafetensorsFile file;
  int64_t not_finite = 0;
  for (const GradientGraph::Gradient& gradient : graph.gradients()) {
    const std::span<const float> values = pass.values(gradient.value);
    add_rows(digest, values, values.size());
    not_finite += std::ranges::count_if(values, [](float value) { return !std::isfinite(value); });
    if (arguments.has("--output")) {
      file.tensors[gradient.name] =
          stored(model->source().tensors.at(gradient.name).type.shape, values);
    }
  }
  if (arguments.has("--output")) {
    write_safetensors(arguments.text("--output"), file);
  }
  const int64_t tokens = pass.plan().capacity.tokens;
  const std::string in_effect = setup.in_effect(runtime, tokens, tokens).to_string();
  if (arguments.has("--json")) {
    print_json({{"loss", loss},
                {"scale", scale},
                {"sequences", sequences.size()},
                {"digest", digest.hex()},
                {"setup", in_effect}});
  } else {
    fmt::print("loss {:.6f}; the gradients of {} weights have digest {}, with {}\n", loss,
               with_commas(std::ssize(graph.gradients())), digest.hex(), in_effect);
  }
  if (not_finite > 0) {
    fmt::print(stderr, "{} of the gradients' values are not finite.\n", with_commas(not_finite));
  }
  return not_finite > 0 ? kCheckFailed : kHeld;
}

}  // namespace

Command gradients_command() {
  const Flags own = {
      {"--scale", "", "X", "Multiplies the sum of the tokens' losses (default: makes it a mean)"},
      {"--output", "-o", "FILE", "Writes each weight's gradient as safetensors, by its GGUF name"},
      json_flag()};
  return {"gradients", "Compute the loss of next-token prediction, and every weight's gradient",
          "lockstep gradients -m synth:tiny --type f32 --tokens 1,2,3 -o gradients.safetensors",
          model_flags() + chunk_flags() + own + setup_flags(), gradients};
}

}  // namespace lockstep::cli
