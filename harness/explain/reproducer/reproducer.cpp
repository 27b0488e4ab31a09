// Files that show a finding without the model: a case of one op, and programs that call a library.
#include <algorithm>

#include "engine/base/file.h"
#include "harness/explain/steps.h"
#include "harness/ops/record.h"
#include "harness/ops/stored.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/json.h"
#include "harness/support/files.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCaseFile = "case.json";
constexpr const char* kOperandsFile = "operands.safetensors";

/// A suspect that is cut evenly, with the batch size of each side.
struct Candidate {
  Suspect suspect;
  Both<Side> sides;
};

bool shows(const Candidate& candidate, const Symptom& symptom, Checker& checker) {
  const auto& [suspect, sides] = candidate;
  if (symptom.verdict == Verdict::kRace) {
    return repeat_node(suspect, sides[symptom.side]).odd > 0;
  }
  if (symptom.verdict == Verdict::kBug) {
    return checker.fails(suspect.instance, suspect.element, sides[symptom.side]);
  }
  return find_symptom({suspect, symptom.verdict}, sides, checker).has_value();
}

/// The batch that holds the suspect's row on one side or the other, and then more of the rows.
std::vector<Candidate> candidates(const Both<Side>& sides, const Symptom& symptom) {
  const OpInstance& instance = symptom.suspect.instance;
  const Element& element = symptom.suspect.element;
  const size_t wider = sides[1].batch() >= sides[0].batch() ? 1 : 0;
  const size_t lead = symptom.verdict >= Verdict::kBug ? symptom.side : wider;
  const auto candidate = [&](const BatchGroup& group, const Both<int64_t>& batches) {
    return Candidate{
        {0, {element.row - group.first, 0, element.column}, with_rows(instance, group)},
        {sides[0].with_batch(std::min(batches[0], group.rows)),
         sides[1].with_batch(std::min(batches[1], group.rows))}};
  };
  const Both<BatchGroup> batches = {instance.batch_holding(element.row, sides[0].batch()),
                                    instance.batch_holding(element.row, sides[1].batch())};
  return {candidate(batches[lead], {batches[0].batch, batches[1].batch}),
          candidate(instance.group_holding(element.row, sides[lead].batch()),
                    {sides[0].batch(), sides[1].batch()})};
}

/// With the half of a matmul's weight that holds the suspect's column.
Candidate halved(Candidate candidate) {
  auto& [node, element, instance] = candidate.suspect;
  const int64_t half = instance.width() / 2;
  const int64_t first = element.column < half ? 0 : half;
  const std::vector<int64_t> columns =
      index_range(first, first == 0 ? half : instance.width() - half);
  Operand& weight = instance.operands.front();
  weight = {weight.kind, weight.read_columns(columns)};
  element.column -= first;
  return candidate;
}

void shrink_weight(Candidate& candidate, const Symptom& symptom, Checker& checker) {
  constexpr int64_t kSmallEnough = int64_t{1} << 20;
  const OpInstance& instance = candidate.suspect.instance;
  const OpRecord& record = record_of(instance.op);
  if (record.trim != nullptr) {
    Candidate trimmed = candidate;
    record.trim(trimmed.suspect.instance);
    candidate = shows(trimmed, symptom, checker) ? trimmed : candidate;
  }
  while (record.multiplies_by_weight && instance.operands[0].shape().rank() == 2 &&
         instance.width() > 1 && instance.operands[0].type().bytes() > kSmallEnough) {
    Candidate half = halved(candidate);
    if (!shows(half, symptom, checker)) {
      return;
    }
    candidate = std::move(half);
  }
}

std::string case_file(const Candidate& candidate) {
  const OpInstance& instance = candidate.suspect.instance;
  const Node node = instance.node();
  std::vector<Setup> setups;
  for (const Side& side : candidate.sides) {
    setups.push_back(side.engine->setup_for(node).with("batch", side.setup).with_paths_from("."));
  }
  const Json entry = {{"name", node.name()},
                      {"op", name_of(node.op)},
                      {"operands", kOperandsFile},
                      {"layout", layout_names()[static_cast<size_t>(instance.layout)]},
                      {"setups", setups}};
  return case_file_text({{"format", 1},
                         {"description", "One node, as `lockstep explain` found it."},
                         {"cases", Json::array({entry})}});
}

Reproducer write_case(ExplainContext& context, const Both<Side>& sides, const Symptom& symptom,
                      const fs::path& folder) {
  std::vector<Candidate> tried = candidates(sides, symptom);
  const auto showing = std::ranges::find_if(tried, [&](const Candidate& candidate) {
    return shows(candidate, symptom, context.checker);
  });
  Reproducer reproducer{.files = {kCaseFile, kOperandsFile}, .shows = showing != tried.end()};
  Candidate& chosen = reproducer.shows ? *showing : tried.front();
  if (reproducer.shows) {
    shrink_weight(chosen, symptom, context.checker);
  }
  write_instance(chosen.suspect.instance, folder / kOperandsFile, context.pool());
  write_file(folder / kCaseFile, case_file(chosen));

  // `run` repeats a case only once, which would seldom meet a rare race.
  const ExplainOptions& options = context.options;
  std::vector<std::string> words = {
      options.program, symptom.verdict == Verdict::kRace ? "explain" : "run", folder / kCaseFile};
  if (!options.forced_kernel.empty()) {
    words.insert(words.end(), {"--kernel", options.forced_kernel});
  }
  reproducer.command = shell_join(words);
  if (reproducer.shows && !sides[0].can(Capability::kGraph) && !sides[1].can(Capability::kGraph)) {
    write_ggml_program(context, chosen.sides, {chosen.suspect, symptom.verdict, symptom.side},
                       folder, reproducer);
  }
  return reproducer;
}

/// The calls that one program makes: one side's, or both sides' if they use one library alike.
struct Program {
  std::string stem;
  std::vector<size_t> sides;
  std::vector<LibraryCall> calls;
};

std::vector<Program> programs_for(const ExplainContext& context, const Both<Side>& sides,
                                  const OpInstance& instance, const SumTarget& target) {
  std::vector<Program> programs;
  for (const size_t side : kSides) {
    if (auto call = LibraryCall::find({context, instance, sides[side], target})) {
      programs.push_back({side == 0 ? "call_a" : "call_b", {side}, {std::move(*call)}});
    }
  }
  if (programs.size() == 2) {
    const LibraryGemm& a = programs[0].calls[0].arguments().product;
    const LibraryGemm& b = programs[1].calls[0].arguments().product;
    if (a.routine == b.routine && a.precision == b.precision &&
        sides[0].setup.get("blas-library") == sides[1].setup.get("blas-library") &&
        sides[0].setup.get("blas-core") == sides[1].setup.get("blas-core")) {
      return {{"call", {0, 1}, {programs[0].calls[0], programs[1].calls[0]}}};
    }
  }
  return programs;
}

/// Whether a row of a call's result leaves the worst-case bound, which the program checks too.
bool is_wrong(const LibraryCall& call, const VendorOperands& operands, std::span<const float> row,
              ThreadPool& pool) {
  const int64_t terms = call.arguments().live_terms;
  const int64_t width = std::ssize(row);
  Tensor weight(TensorType{DType::kF32, {width, terms}});
  for (int64_t index = 0; index < weight.shape().elements(); ++index) {
    weight.values<float>()[index] = operands.b[call.term_index(index / terms, index % terms)];
  }
  const Tensor x = Tensor::from_floats({DType::kF32, {1, terms}},
                                       std::span(operands.a).subspan(call.row_start(), terms));
  const OpInstance matmul{Matmul{},
                          {{Operand::Kind::kShared, weight}, {Operand::Kind::kPerToken, x}}};
  OracleSample sample(matmul, width, kEveryValue, {}, pool);
  return check_values(sample, Tensor::from_floats({DType::kF32, {1, width}}, row),
                      call.arguments().product.precision)
      .failed();
}

/// What the program will print about these operands, if that is the symptom.
std::optional<std::string> expected_output(const Program& program, const Symptom& symptom,
                                           bool seeded, ThreadPool& pool) {
  std::vector<std::vector<float>> rows;
  for (size_t index = 0; index < program.calls.size(); ++index) {
    const LibraryCall& call = program.calls[index];
    const VendorOperands operands = seeded ? seeded_operands(call.arguments()) : call.operands();
    rows.push_back(call.row_given(operands));
    rows.back().resize(call.arguments().live_columns);
    if (symptom.verdict == Verdict::kBug && is_wrong(call, operands, rows.back(), pool)) {
      return fmt::format("call {} breaks the bound", kSideNames[program.sides[index]]);
    }
  }
  if (symptom.verdict == Verdict::kBug) {
    return std::nullopt;
  }
  if (rows.size() == 1) {
    return fmt::format("the row's first value is {:a}", rows[0][0]);
  }
  const Difference difference = compare<float>(rows[1], rows[0]);
  return difference.differing == 0
             ? std::nullopt
             : std::optional(fmt::format("{} of the row's {} values differ", difference.differing,
                                         difference.values));
}

void write_operands(const Program& program, const fs::path& path) {
  AtomicFile file(path);
  for (const LibraryCall& call : program.calls) {
    for (const std::vector<float>* values : {&call.operands().a, &call.operands().b}) {
      file.write(values->data(), static_cast<int64_t>(std::span(*values).size_bytes()));
    }
  }
  file.commit();
}

VendorReport report_for(const Program& program, const Both<Side>& sides, const Node& node) {
  const bool is_cuda = program.calls[0].arguments().product.routine == Routine::kCublasGemm;
  const Side& side = sides[program.sides[0]];
  VendorReport report{.file_name = program.stem + (is_cuda ? ".cu" : ".c"),
                      .core_type = is_cuda ? "" : side.setup.get("blas-core")};
  for (const auto& [fact, value] : side.engine->backend_for(node).environment) {
    report.remarks.push_back(fmt::format("{}: {}", fact, value));
  }
  for (size_t index = 0; index < program.calls.size(); ++index) {
    report.calls.push_back(program.calls[index].arguments());
    report.calls.back().label = kSideNames[program.sides[index]];
  }
  return report;
}

/// On seeded inputs if those show the symptom, and else on the node's own if they do.
void write_program(const Program& program, const Both<Side>& sides, const Symptom& symptom,
                   const fs::path& folder, ThreadPool& pool, Reproducer& reproducer) {
  std::optional<std::string> seen = expected_output(program, symptom, true, pool);
  const bool seeded = seen.has_value();
  seen = seeded ? seen : expected_output(program, symptom, false, pool);
  if (!seen) {
    return;
  }
  VendorReport report = report_for(program, sides, symptom.suspect.instance.node());
  report.remarks.push_back(fmt::format("Seen there: {}.", *seen));
  if (!seeded) {
    report.operands_file = program.stem + ".bin";
    write_operands(program, folder / report.operands_file);
    reproducer.files.push_back(report.operands_file);
    reproducer.holds_weights = true;
  }
  write_file(folder / report.file_name, vendor_source(report));
  reproducer.files.push_back(report.file_name);
  reproducer.programs.push_back(report.file_name);
}

}  // namespace

std::optional<Element> find_symptom(const Symptom& symptom, const Both<Side>& sides,
                                    Checker& checker) try {
  const auto& [node, element, instance] = symptom.suspect;
  if (symptom.verdict == Verdict::kBug) {
    OracleSample sample(instance, instance.width(), kCloseLook, {&element, 1}, checker.pool());
    NodeCheck check = check_result(sample, sides[symptom.side].run_op(instance));
    return check.failed() ? std::optional(check.locate(instance.width())) : std::nullopt;
  }
  const Tensor a = sides[0].run_op(instance).values;
  const std::vector<Element> differences = telling_differences(a, sides[1].run_op(instance).values);
  return differences.empty() ? std::nullopt : std::optional(differences.front());
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const EngineFailure&) {
  return symptom.verdict == Verdict::kBug ? std::optional(symptom.suspect.element) : std::nullopt;
}

std::vector<fs::path> reproducer_files(const fs::path& folder) {
  std::vector<fs::path> files = {folder / kCaseFile, folder / kOperandsFile, folder / "ggml.c",
                                 folder / "expected.bin"};
  for (const char* stem : {"call", "call_a", "call_b"}) {
    for (const char* extension : {".c", ".cu", ".bin"}) {
      files.push_back(folder / (std::string(stem) + extension));
    }
  }
  std::erase_if(files, std::not_fn(path_exists));
  return files;
}

Reproducer write_reproducer(ExplainContext& context, const Both<Side>& sides,
                            const Symptom& symptom, const std::vector<SumTarget>& targets,
                            const fs::path& folder) {
  Reproducer reproducer = write_case(context, sides, symptom, folder);
  for (size_t index = 0; index < targets.size() && reproducer.programs.empty(); ++index) {
    for (const Program& program :
         programs_for(context, sides, symptom.suspect.instance, targets[index])) {
      write_program(program, sides, symptom, folder, context.pool(), reproducer);
    }
  }
  return reproducer;
}

}  // namespace lockstep
