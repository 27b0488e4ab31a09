// `bench` of op cases.
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/engines/native/op_runner.h"
#include "harness/run/cases/case_file.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

/// Bytes read and written a second, by a copy that is far larger than any cache.
double copy_bandwidth(Runtime& runtime, int64_t calls) {
  constexpr int64_t kBytes = int64_t{1} << 29;
  Device& device = *runtime.device_slot_of({}).device;
  Stream& stream = runtime.stream(device);
  const Buffer memory = device.allocate(2 * kBytes, "a copy to time");
  stream.fill(memory.get(), std::byte{1}, 2 * kBytes);
  stream.finish();
  const Stopwatch stopwatch;
  for (int64_t call = 0; call < calls; ++call) {
    stream.copy({memory.get(), memory.get() + kBytes, kBytes});
  }
  stream.finish();
  return static_cast<double>(2 * kBytes * calls) / stopwatch.seconds();
}

/// Each operand once, and the output.
int64_t bytes_moved(const OpInstance& instance) {
  int64_t bytes = instance.output_type().bytes();
  for (const Operand& operand : instance.operands) {
    bytes += operand.tensor.type().bytes();
  }
  return bytes;
}

}  // namespace

Exit bench_ops(const Arguments& arguments) {
  for (const char* flag : {"--batch", "--ubatch", "--type", "--kv-type", "--n-prompt", "--n-gen",
                           "--depth", "--sequences", "--trace", "--output"}) {
    if (arguments.has(flag)) {
      refuse("{} does not go with a file of op cases, which have their own sizes and types", flag);
    }
  }
  const Setup setup = read_setup(arguments);
  const int64_t calls = arguments.count("--repetitions", 20);
  std::vector<Case> cases = read_cases({arguments.text("cases")}, registry());
  std::erase_if(cases, std::mem_fn(&Case::has_model));
  if (cases.empty()) {
    refuse("{} has no op case to time", arguments.text("cases"));
  }
  Runtime runtime(registry(), setup.runtime_options());
  const double copy = copy_bandwidth(runtime, calls);
  const bool json = arguments.has("--json");
  if (!json) {
    fmt::print(output(), "A copy moves {:.1f} GB/s.\n{:>10} {:>8} {:>8}  case\n", copy / 1e9, "ms",
               "GB/s", "of copy");
  }
  std::vector<Json> rows;
  for (const Case& test_case : cases) {
    const auto& spec = std::get<OpCase>(test_case.spec);
    const OpInstance instance =
        with_context(test_case.name, [&] { return make_instance(test_case.name, spec, 0); });
    const OpTiming timing = time_instance(instance, calls, runtime);
    const int64_t bytes = bytes_moved(instance);
    const double bandwidth = static_cast<double>(bytes) / timing.seconds;
    rows.push_back({{"case", test_case.name},
                    {"kernel", timing.kernel},
                    {"seconds", timing.seconds},
                    {"bytes", bytes},
                    {"share", bandwidth / copy}});
    if (!json) {
      fmt::print(output(), "{:>10.3f} {:>8.1f} {:>7.0f}%  {}\n", 1e3 * timing.seconds,
                 bandwidth / 1e9, 100 * bandwidth / copy, test_case.name);
    }
  }
  if (json) {
    print_json({{"copy", copy}, {"ops", rows}});
  }
  return kSuccess;
}

}  // namespace lockstep::cli
