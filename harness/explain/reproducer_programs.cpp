#include <algorithm>

#include "engine/base/file.h"
#include "harness/explain/experts.h"
#include "harness/explain/reproducer.h"
#include "harness/measure/judgement.h"

namespace lockstep {
namespace {

/// The calls that one program makes: one side's, or both sides' if they use one library alike.
struct Program {
  std::string stem;
  std::vector<size_t> sides;
  std::vector<LibraryCall> calls;
};

std::optional<LibraryCall> call_for(const Inquiry& inquiry, const Site& site, const Side& side,
                                    const ProductTarget& target) {
  if (!site.is<ExpertMatmul>()) {
    return LibraryCall::find(site, side, target);
  }
  const ExpertProduct product = expert_product(inquiry, site, side, target.element);
  return LibraryCall::find(product.site, product.side, {"", product.element});
}

std::vector<Program> programs_for(const Inquiry& inquiry, const Both<Side>& sides,
                                  const Symptom& symptom, const ProductTarget& target) {
  std::vector<Program> programs;
  for (const size_t side : kSides) {
    if (auto call = call_for(inquiry, symptom.suspect.site, sides[side], target)) {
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
  Tensor weight(TensorType{DType::kF32, {std::ssize(row), terms}});
  for (int64_t index = 0; index < weight.shape().elements(); ++index) {
    weight.values<float>()[index] = operands.b[call.term_index(index / terms, index % terms)];
  }
  const Tensor x = Tensor::from_floats({DType::kF32, {1, terms}},
                                       std::span(operands.a).subspan(call.row_start(), terms));
  Truths truths({Matmul{}, {{Operand::Kind::kShared, weight}, {Operand::Kind::kPerToken, x}}},
                pool);
  return !judge(row, truths.given(call.arguments().product.precision), false).holds();
}

/// What the program will print about these operands, if that is the symptom.
std::optional<std::string> sighting(const Program& program, const Symptom& symptom, bool seeded,
                                    ThreadPool& pool) {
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

void write_operands(const Program& program, const std::filesystem::path& path) {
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
  VendorReport report{.file_name = program.stem + (is_cuda ? ".cu" : ".c")};
  report.core_type = is_cuda ? "" : sides[program.sides[0]].setup.get("blas-core");
  for (const auto& [fact, value] : sides[program.sides[0]].runtime->backend_for(node).environment) {
    report.remarks.push_back(fmt::format("{}: {}", fact, value));
  }
  for (size_t index = 0; index < program.calls.size(); ++index) {
    report.calls.push_back(program.calls[index].arguments());
    report.calls.back().label = kSideNames[program.sides[index]];
  }
  return report;
}

}  // namespace

void write_programs(Inquiry& inquiry, const Both<Side>& sides, const Symptom& symptom,
                    const std::vector<ProductTarget>& targets, const std::filesystem::path& folder,
                    Reproducer& reproducer) {
  for (size_t index = 0; index < targets.size() && reproducer.programs.empty(); ++index) {
    for (const Program& program : programs_for(inquiry, sides, symptom, targets[index])) {
      std::optional<std::string> seen = sighting(program, symptom, true, inquiry.pool);
      const bool seeded = seen.has_value();
      seen = seeded ? seen : sighting(program, symptom, false, inquiry.pool);
      if (!seen) {
        continue;
      }
      VendorReport report = report_for(program, sides, symptom.suspect.site.problem.node());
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
  }
}

}  // namespace lockstep
