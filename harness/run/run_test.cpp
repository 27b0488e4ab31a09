// Faults planted in wrapped backends must turn a run red. The engine itself has no fault switch.
#include "harness/run/run.h"

#include <cmath>
#include <csignal>

#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/file.h"
#include "engine/base/testing.h"
#include "engine/runtime/fused_ops.h"
#include "engine/tensor/half.h"
#include "harness/run/cases/case_file.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

using KernelRun = std::function<void(const KernelCall&)>;
/// Stands in for a kernel, and may call the real one.
using Fault = std::function<void(const KernelRun& real, const KernelCall& call)>;

BackendRegistry planted(const std::string& backend_name, std::string_view op, const Fault& fault,
                        std::optional<Downcast> declared = {}) {
  BackendRegistry registry = standard_backends();
  registry.add(
      {backend_name, [=, make = registry.find(backend_name).make](const RuntimeOptions& options) {
         Backend backend = make(options);
         // Or the nodes that these take in would escape the fault.
         std::erase_if(backend.kernels,
                       [](const Kernel& kernel) { return fused::is_fused(kernel.op); });
         for (Kernel& kernel : backend.kernels) {
           if (kernel.op == op) {
             kernel.downcast = declared.value_or(kernel.downcast);
             kernel.run = [fault, real = kernel.run](const KernelCall& call) { fault(real, call); };
           }
         }
         return backend;
       }});
  return registry;
}

Report run_entries(const std::string& entries, const BackendRegistry& registry,
                   bool with_goldens = false) {
  const TemporaryFolder folder;
  write_file(folder / "cases.json", fmt::format(R"({{"format": 1, "cases": [{}]}})", entries));
  RunOptions options{.context = {.registry = &registry}};
  if (with_goldens) {
    options.goldens = [](const Case&) { return golden_folder(); };
  }
  options.replay = [](const Case& test_case, const std::vector<std::string>& setups) {
    return std::vector<std::string>{test_case.name, "under", std::to_string(setups.size()),
                                    "setups"};
  };
  return run_cases(read_cases({folder / "cases.json"}, registry), options);
}

std::vector<std::string> failures(const Report& report) {
  std::vector<std::string> reasons;
  for (const Result& result : report.results) {
    if (result.status == Status::kFailed) {
      reasons.push_back(result.reason.value_or(""));
    }
  }
  EXPECT_EQ(report.passed(), reasons.empty());
  return reasons;
}

auto all_start_with(const std::string& start) {
  return AllOf(Not(IsEmpty()), Each(StartsWith(start)));
}

void nudge(float& value) {
  value = std::nextafter(value, HUGE_VALF);
}

float& last_output(const KernelCall& call) {
  const Row<float> row = call.output.row<float>(call.output.shape.rows() - 1);
  return row[row.size - 1];
}

constexpr const char* kProduct =
    R"({"op": "matmul", "parameters": {"type": "f32"}, "backend": ["cpu", "blas"], "threads": 2})";
constexpr const char* kModel =
    R"({"model": "synth:tiny", "sequences": [70, 61], "type": "f32", "backend": ["cpu", "blas"],
                                   "threads": 2, "batch": [8, "all"]})";

TEST(Records, EnrolEveryOp) {
  std::vector<std::string> enrolled;
  for (const OpRecord& record : records()) {
    enrolled.emplace_back(record.op);
  }
  EXPECT_THAT(enrolled, testing::UnorderedElementsAreArray(op_names()));
  for (const std::vector<std::string>& suites :
       {std::vector<std::string>{"quick"}, {"ops", "backward"}}) {
    std::set<std::string> subjects;
    for (const Case& test_case : read_cases(suites, standard_backends())) {
      subjects.insert(test_case.subject());
    }
    EXPECT_THAT(subjects, testing::IsSupersetOf(op_names())) << suites.front();
  }
}

TEST(Run, PassesTheCleanEngine) {
  const Report report =
      run_entries(fmt::format("{}, {}", kProduct, kModel), standard_backends(), true);
  EXPECT_THAT(failures(report), IsEmpty());
  EXPECT_GT(report.count(Status::kPassed), 30);
}

TEST(Run, FindsOneUlpInOneValueAtOneBatchSize) {
  const Report report =
      run_entries(kProduct, planted("cpu", "matmul", [](const auto& real, const KernelCall& call) {
                    real(call);
                    if (call.tokens == 97) {
                      nudge(last_output(call));
                    }
                  }));
  EXPECT_THAT(failures(report),
              testing::ElementsAre(StartsWith("exact: 1 of 8,777 values differ")));
  const auto failed = std::ranges::find(report.results, Status::kFailed, &Result::status);
  EXPECT_EQ(failed->setup.batch(), 97);
  EXPECT_EQ(failed->replay, "matmul/f32 under 2 setups");
}

TEST(Run, FindsOneUlpThatEverySetupSharesByItsGolden) {
  const BackendRegistry registry =
      planted("cpu", "matmul", [](const auto& real, const KernelCall& call) {
        real(call);
        for (int64_t token = 0; token < call.tokens; ++token) {
          nudge(call.output.at<float>(token, 0));
        }
      });
  EXPECT_THAT(failures(run_entries(kProduct, registry)), IsEmpty());
  EXPECT_THAT(failures(run_entries(kProduct, registry, true)),
              all_start_with("golden: the digest is"));
  EXPECT_THAT(failures(run_entries(kModel, registry, true)),
              AllOf(Not(IsEmpty()), Each(HasSubstr("layer 0 is the first to differ"))));
}

TEST(Run, AllowsALibraryRoundingButNotADroppedTerm) {
  const auto rounds = [](const auto& real, const KernelCall& call) {
    real(call);
    nudge(last_output(call));
  };
  const auto drops_a_term = [](const auto& real, KernelCall call) {
    call.inputs[0] = call.inputs[0].slice(1, 0, call.inputs[0].shape[1] - 1);
    call.inputs[1] = call.inputs[1].slice(1, 0, call.inputs[1].shape[1] - 1);
    real(call);
  };
  EXPECT_THAT(failures(run_entries(kProduct, planted("blas", "matmul", rounds))), IsEmpty());
  EXPECT_THAT(failures(run_entries(kProduct, planted("blas", "matmul", drops_a_term))),
              all_start_with("bound: value"));
  EXPECT_THAT(failures(run_entries(kModel, planted("blas", "matmul", drops_a_term))),
              all_start_with("bound: blk.0.attn_q: value"));
}

TEST(Run, FindsALibraryWhoseBitsFollowItsCache) {
  const auto rounds_if_cached = [](const KernelRun& real, const KernelCall& call) {
    real(call);
    if (call.dequantised != nullptr) {
      nudge(last_output(call));
    }
  };
  const char* entry =
      R"({"model": "synth:tiny", "sequences": [9], "type": "q8_0", "backend": "blas",
                          "batch": "all", "dequant-cache": [0, "1M"]})";
  EXPECT_THAT(failures(run_entries(entry, standard_backends())), IsEmpty());
  EXPECT_THAT(failures(run_entries(entry, planted("blas", "matmul", rounds_if_cached))),
              testing::ElementsAre(StartsWith("plan: the bits are not those of")));
}

/// Runs the kernel on a copy of one input, rounded to F16.
Fault downcast_input(size_t index) {
  return [index](const KernelRun& real, KernelCall call) {
    Tensor narrowed(call.inputs[index]);
    for (float& value : narrowed.values<float>()) {
      value = widen(narrow<Half>(value));
    }
    call.inputs[index] = narrowed.view();
    real(call);
  };
}

TEST(Run, FindsUndeclaredDowncast) {
  const char* long_row =
      R"({"op": "matmul", "parameters": {"width": 2049}, "backend": "blas", "batch": "all"})";
  const char* attention =
      R"({"op": "attention", "parameters": {"past": 500}, "backend": "blas", "batch": "all"})";
  EXPECT_THAT(failures(run_entries(long_row, planted("blas", "matmul", downcast_input(1)))),
              all_start_with("bound: the RMS error"));
  EXPECT_THAT(failures(run_entries(attention, planted("blas", "attention", downcast_input(0)))),
              all_start_with("bound:"));
}

TEST(Run, TakesADeclaredDowncastAsAStepAndNoOther) {
  const auto both_to_f16 = [](const auto& real, const KernelCall& call) {
    downcast_input(0)([&](const KernelCall& inner) { downcast_input(1)(real, inner); }, call);
  };
  EXPECT_THAT(
      failures(run_entries(kProduct, planted("blas", "matmul", both_to_f16, Downcast::kF16))),
      IsEmpty());
  EXPECT_THAT(
      failures(run_entries(kProduct, planted("blas", "matmul", both_to_f16, Downcast::kBf16))),
      all_start_with("bound:"));
  EXPECT_THAT(
      failures(run_entries(kProduct, planted("blas", "matmul", downcast_input(1), Downcast::kF16))),
      all_start_with("bound:"));
}

TEST(Run, FindsA32BitOffsetOnlyInTheFarLayout) {
  const auto wraps = [](const auto& real, const KernelCall& call) {
    for (int64_t token = 0; token < call.tokens; ++token) {
      KernelCall row = call;
      row.inputs[0] = call.inputs[0].slice(0, token, 1);
      row.output = call.output.slice(0, 0, 1);
      row.output.data += token * call.output.strides[0] % (int64_t{sizeof(float)} << 31);
      real(row);
    }
  };
  const char* far = R"({"op": "silu", "layout": "far", "backend": "cpu", "batch": "all"})";
  const Report clean = run_entries(far, standard_backends());
  if (clean.count(Status::kSkipped) > 0) {
    GTEST_SKIP() << clean.results.front().reason.value_or("");
  }
  EXPECT_THAT(failures(clean), IsEmpty());
  EXPECT_THAT(
      failures(run_entries(R"({"op": "silu", "backend": "cpu"})", planted("cpu", "silu", wraps))),
      IsEmpty());
  EXPECT_THAT(failures(run_entries(far, planted("cpu", "silu", wraps))), all_start_with("bound:"));
}

TEST(Run, FindsAnUnwrittenOutput) {
  const auto skips_a_token = [](const auto& real, KernelCall call) {
    call.output.shape[0] -= call.tokens > 1 ? 1 : 0;
    real(call);
  };
  EXPECT_THAT(failures(run_entries(R"({"op": "silu", "backend": "cpu"})",
                                   planted("cpu", "silu", skips_a_token))),
              AllOf(all_start_with("bound:"), Each(HasSubstr("nan"))));
}

TEST(Run, FindsWritesOutOfPlace) {
  const auto stray_write = [](float* (*target)(const KernelCall&)) {
    return failures(run_entries(
        kProduct, planted("cpu", "matmul", [=](const auto& real, const KernelCall& call) {
          real(call);
          *target(call) = 1;
        })));
  };
  EXPECT_THAT(stray_write([](const KernelCall& call) { return &last_output(call) + 1; }),
              all_start_with("guards: the kernel wrote outside its output"));
  EXPECT_THAT(stray_write([](const KernelCall& call) { return &call.inputs[1].at<float>(0); }),
              all_start_with("guards: the kernel wrote to input 1"));
  EXPECT_THAT(stray_write([](const KernelCall& call) {
                return reinterpret_cast<float*>(call.scratch) - 1;
              }),
              all_start_with("guards: the kernel wrote outside the scratch"));
}

TEST(Run, FindsAnIgnoredStride) {
  const BackendRegistry registry =
      planted("cpu", "rms_norm", [](const auto& real, KernelCall call) {
        call.inputs[0].strides[1] = sizeof(float);
        real(call);
      });
  EXPECT_THAT(failures(run_entries(R"({"op": "rms_norm", "backend": "cpu"})", registry)),
              IsEmpty());
  EXPECT_THAT(failures(run_entries(R"({"op": "rms_norm", "layout": "permuted", "backend": "cpu"})",
                                   registry)),
              Contains(StartsWith("bound:")));
}

TEST(Run, FindsAReadOfDeadCacheCells) {
  const auto one_key_more = [](const auto& real, KernelCall call) {
    Tensor positions(call.inputs[Attention::kPositions]);
    ++positions.values<int32_t>().back();
    call.inputs[Attention::kPositions] = positions.view();
    real(call);
  };
  const char* entry = R"({"op": "attention", "backend": "cpu", "batch": "all"})";
  EXPECT_THAT(failures(run_entries(entry, planted("cpu", "attention", one_key_more))),
              testing::ElementsAre(HasSubstr("nan")));
}

TEST(Run, FindsAResultThatDoesNotRepeat) {
  const auto wobbles = [calls = std::make_shared<int>()](const auto& real, const KernelCall& call) {
    real(call);
    last_output(call) *= 1 + 0x1p-23F * static_cast<float>(++*calls % 5);
  };
  const BackendRegistry registry = planted("blas", "matmul", wobbles);
  EXPECT_THAT(failures(run_entries(kProduct, registry)), all_start_with("repeat:"));
  EXPECT_THAT(failures(run_entries(kModel, registry)), all_start_with("repeat:"));
}

/// A known variance may excuse the first, so it must not hide the second.
TEST(Run, ChecksTheBoundsOfAResultThatDoesNotRepeat) {
  const auto fault = [calls = std::make_shared<int>()](const auto& real, const KernelCall& call) {
    real(call);
    last_output(call) *= call.tokens == 3 ? 2 : 1 + 0x1p-23F * static_cast<float>(++*calls % 5);
  };
  const Report report =
      run_entries(R"({"model": "synth:tiny", "sequences": [7], "backend": "blas", "batch": 4})",
                  planted("blas", "matmul", fault));
  EXPECT_THAT(report.results.at(0).failed_checks(),
              testing::IsSupersetOf({CheckKind::kBound, CheckKind::kRepeat}));
}

TEST(Run, SamplesTheFirstBatchWithLogitsAndTheLast) {
  const char* entry =
      R"({"model": "synth:tiny", "chunk": 64, "chunks": 1, "backend": "blas", "batch": 14, "every_node": false})";
  for (const int32_t position : {28, 56}) {
    const auto fault = [=](const auto& real, const KernelCall& call) {
      real(call);
      last_output(call) += call.inputs[Attention::kPositions].at<int32_t>(0) == position ? 1 : 0;
    };
    EXPECT_THAT(failures(run_entries(entry, planted("blas", "attention", fault))),
                all_start_with("bound:"))
        << position;
  }
}

TEST(Run, ReportsACrashAndGoesOn) {
  const auto crashes = [](const auto& real, const KernelCall& call) {
    if (call.tokens == 5) {
      std::raise(SIGKILL);
    }
    real(call);
  };
  const Report report =
      run_entries(R"({"op": "silu", "backend": "cpu"}, {"op": "gelu", "backend": "cpu"})",
                  planted("cpu", "silu", crashes));
  EXPECT_THAT(failures(report),
              testing::ElementsAre(StartsWith("crash: the worker ended with signal 9")));
  EXPECT_EQ(std::ranges::find(report.results, Status::kFailed, &Result::status)->setup.batch(), 5);
  EXPECT_EQ(report.results.front().reason, "another setup of cpu crashed in the same case");
  EXPECT_EQ(report.results.back().status, Status::kPassed);
}

TEST(Run, NeverPassesOnNothing) {
  BackendRegistry registry = standard_backends();
  registry.add(
      {"absent", [](const RuntimeOptions&) -> Backend { throw Unavailable("no such hardware"); }});
  EXPECT_FALSE(run_entries("", registry).passed());

  const Report skipped = run_entries(R"({"op": "silu", "backend": "absent"})", registry);
  EXPECT_FALSE(skipped.passed());
  EXPECT_EQ(skipped.count(Status::kPassed), 0);
  EXPECT_EQ(skipped.results.at(0).reason, "no such hardware");
  EXPECT_THROW(run_cases({}, {.context = {.registry = &registry},
                              .required = {Setup::parse("backend=absent")}}),
               Unavailable);
}

}  // namespace
}  // namespace lockstep
