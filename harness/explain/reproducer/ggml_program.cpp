// A C program on ggml's interface alone, which shows a symptom in one row of one op.
#include <fmt/ranges.h>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/check/class_fit.h"
#include "harness/explain/steps.h"
#include "harness/ops/record.h"
#include "harness/support/files.h"
#include "harness/support/process.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// With nothing of a model left in it but shapes, indices and routes.
OpInstance seeded(OpInstance instance) {
  Inputs inputs(Pattern::kNormal, instance.rows(), math::Random(0, "reproducer"));
  for (Operand& operand : instance.operands) {
    if (operand.kind == Operand::Kind::kWeight ||
        (operand.kind == Operand::Kind::kShared && operand.type().dtype != DType::kI32 &&
         operand.shape().rank() < 4)) {
      operand = {operand.kind, inputs.weights(operand.type().dtype, operand.shape())};
    }
  }
  return randomised(std::move(instance));
}

/// One program can hold only one build, in one environment.
bool share_a_program(const Both<Side>& sides) {
  const auto launch = [](const Side& side) {
    std::vector<std::pair<std::string, std::string>> variables = side.setup.choices();
    std::erase_if(variables, [](const auto& choice) { return !choice.first.starts_with("env."); });
    return std::pair(side.setup.program(), variables);
  };
  return launch(sides[0]) == launch(sides[1]);
}

std::optional<OpResult> result_unless_it_fails(const OpInstance& instance, const Side& side) try {
  return side.run_op(instance);
} catch (const EngineFailure&) {
  return std::nullopt;
}

/// A row's values and then their bounds: float64's, or else side A's bits. Empty if a wrong row
/// keeps those bounds, as it does after a stray write.
std::vector<double> expected_row(const Symptom& symptom, const Both<Side>& sides,
                                 ThreadPool& pool) {
  const auto& [node, element, instance] = symptom.suspect;
  const int64_t width = instance.width();
  const std::vector rows = {element.row};
  if (symptom.verdict != Verdict::kBug) {
    const Tensor row = take_rows(sides[0].run_op(instance).values, rows);
    std::vector<double> expected(row.values<float>().begin(), row.values<float>().end());
    expected.resize(2 * width);
    return expected;
  }
  const OpInstance part = instance.is_whole() ? instance : with_rows(instance, rows);
  std::optional<OpResult> result = result_unless_it_fails(instance, sides[symptom.side]);
  if (result && !instance.is_whole()) {
    result = result->of_rows(rows);
  }
  OracleSample sample(part, width, kEveryValue, {}, pool);
  const oracle::Truth truth =
      result ? truth_to_reproduce(sample, *result) : sample.truth(Downcast::kNone);
  const int64_t first = instance.is_whole() ? element.row * width : 0;
  if (result && score(result->values.values<float>(), truth, false).holds()) {
    return {};
  }
  std::vector<double> expected(&truth.result.values[first], &truth.result.values[first] + width);
  expected.insert(expected.end(), &truth.bounds[first], &truth.bounds[first] + width);
  return expected;
}

std::string opening_comment(const Symptom& symptom, const Both<Side>& sides,
                            std::span<const size_t> callers) {
  std::string text = fmt::format("// {} in ggml: ", name_of(symptom.suspect.instance.op));
  if (symptom.verdict == Verdict::kBug) {
    text += "one row of the result against float64.\n";
  } else {
    text += callers.size() == 2 ? "one row has the same inputs in two calls, and gets other bits.\n"
                                : fmt::format("one row against the bits that it gets with {}.\n",
                                              printable(sides[0].setup.to_string()));
  }
  for (const size_t side : callers) {
    text += fmt::format("// Seen with {}: {}.\n", printable(sides[side].setup.to_string()),
                        printable(library_words(sides[side].engine->description().facts)));
  }
  return text + R"(//
// In the folder that has the .bin files, with LLAMA a checkout of llama.cpp that is built:
//
//   cc ggml.c -I$LLAMA/ggml/include -L$LLAMA/build/bin -lggml -lggml-base -lm -o ggml
//   LD_LIBRARY_PATH=$LLAMA/build/bin ./ggml $LLAMA/build/bin
//
// Exit status: 0 if the row is as it should be, 1 if it is not, 2 if the program could not run.

)";
}

}  // namespace

void write_ggml_program(ExplainContext& context, const Both<Side>& sides, const Symptom& given,
                        const fs::path& folder, Reproducer& reproducer) {
  if (given.verdict == Verdict::kRace || record_of(given.suspect.instance.op).state_write ||
      is_recurrent(given.suspect.instance.op)) {
    return;
  }
  Suspect suspect{0, given.suspect.element,
                  given.suspect.instance.role.empty() ? given.suspect.instance
                                                      : seeded(given.suspect.instance)};
  // The program gives the result memory of its own.
  const auto out_of_place = [&] {
    suspect.instance.layout =
        suspect.instance.layout == Layout::kInPlace ? Layout::kContiguous : suspect.instance.layout;
  };
  out_of_place();
  const Symptom symptom{suspect, given.verdict, given.side};
  std::optional<Element> element = find_symptom(symptom, sides, context.checker);
  const bool holds_weights = !element;
  if (holds_weights) {
    suspect = given.suspect;
    out_of_place();
    element = find_symptom(symptom, sides, context.checker);
  }
  if (!element) {
    return;
  }
  suspect.element = *element;

  const bool is_pair = symptom.verdict != Verdict::kBug && share_a_program(sides);
  const std::vector<size_t> callers =
      is_pair ? std::vector<size_t>{0, 1}
              : std::vector<size_t>{symptom.verdict == Verdict::kBug ? symptom.side : 1};
  const std::vector<double> expected =
      is_pair ? std::vector<double>{} : expected_row(symptom, sides, context.pool());
  if (!is_pair && expected.empty()) {
    return;
  }
  std::string source;
  std::vector<std::string> calls;
  std::vector<int64_t> first_values;
  for (const size_t side : callers) {
    const BatchGroup batch =
        suspect.instance.batch_holding(suspect.element.row, sides[side].batch());
    const std::string name = side == 0 ? "call_a" : "call_b";
    const std::optional<std::string> call = sides[side].engine->ggml_source(
        with_rows(suspect.instance, batch), folder / (name + ".bin"));
    if (!call) {
      return;
    }
    source += *call + "\n";
    calls.push_back("&" + name);
    first_values.push_back((suspect.element.row - batch.first) * suspect.instance.width());
    reproducer.files.push_back(name + ".bin");
  }
  if (!is_pair) {
    write_file(folder / "expected.bin", std::string(reinterpret_cast<const char*>(expected.data()),
                                                    std::span(expected).size_bytes()));
    reproducer.files.emplace_back("expected.bin");
  }
  source += fmt::format(
      "// The row has WIDTH values, and starts at these places in the calls' results.\nenum {{ "
      "WIDTH = {} }};\nstatic const struct call* const calls[] = {{{}}};\nstatic const size_t "
      "first_values[] = {{{}}};\n",
      suspect.instance.width(), fmt::join(calls, ", "), fmt::join(first_values, ", "));
  write_file(folder / "ggml.c",
             opening_comment(symptom, sides, callers) +
                 replaced(std::string(embedded_file("ggml.c")), "@CALLS@", source));
  reproducer.files.emplace_back("ggml.c");
  reproducer.programs.emplace_back("ggml.c");
  reproducer.holds_weights = holds_weights;
}

}  // namespace lockstep
