#include <atomic>
#include <map>
#include <numeric>

#include <gmock/gmock.h>

#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/base/testing.h"
#include "engine/base/thread_pool.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;

GroupLimits limits_among(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text);
  }
  return group_limits(root.path());
}

TEST(ControlGroups, TheTightestLimitOnTheWayDownCounts) {
  const GroupLimits limits = limits_among({{"proc/self/cgroup", "0::/slurm/job_7/step_0\n"},
                                           {"sys/fs/cgroup/slurm/memory.max", "9000\n"},
                                           {"sys/fs/cgroup/slurm/cpu.max", "max 100000\n"},
                                           {"sys/fs/cgroup/slurm/job_7/memory.max", "4096\n"},
                                           {"sys/fs/cgroup/slurm/job_7/cpu.max", "250000 100000\n"},
                                           {"sys/fs/cgroup/slurm/job_7/step_0/memory.max", "max\n"},
                                           {"sys/fs/cgroup/slurm/job_8/memory.max", "1\n"}});
  EXPECT_EQ(limits.memory, 4096);
  EXPECT_EQ(limits.cores, 3);
}

TEST(ControlGroups, VersionOneHasATreeForEachController) {
  const GroupLimits limits =
      limits_among({{"proc/self/cgroup", "5:memory:/job\n4:cpu,cpuacct:/job\n0::/\n"},
                    {"sys/fs/cgroup/memory/job/memory.limit_in_bytes", "8192\n"},
                    {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                    {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                    {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n"},
                    {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.memory, 8192);
  EXPECT_EQ(limits.cores, 2);
}

TEST(Strings, FormatNumbers) {
  EXPECT_EQ(with_commas(91226112), "91,226,112");
  EXPECT_EQ(with_commas(-999), "-999");
  EXPECT_EQ(with_commas(-1000), "-1,000");
  EXPECT_EQ(human_bytes(3 << 29), "1.5 GiB");
}

TEST(Strings, ParseOnlyWholeIntegers) {
  EXPECT_EQ(parse_integer("-12"), -12);
  for (const char* text : {"", "1.5", "8x", " 8", "99999999999999999999"}) {
    EXPECT_EQ(parse_integer(text), std::nullopt) << text;
  }
}

TEST(Strings, SuggestOnlyNearWords) {
  EXPECT_THAT(refusal([] {
                refuse_unknown("axis", "thread", {"batch", "threads"});
              }),
              HasSubstr("did you mean \"threads\"?"));
  EXPECT_THAT(refusal([] {
                refuse_unknown("axis", "colour", {"batch", "threads"});
              }),
              Not(HasSubstr("did you mean")));
  EXPECT_EQ(printable("a\nb"), "a\\x0ab");
  EXPECT_EQ(printable("é\xb5€\xe2\x82"), "é\\xb5€\\xe2\\x82");
}

TEST(Digest, IsXxh3) {
  EXPECT_EQ(Digest().hex(), "99aa06d3014798d86001c324468d497f");
  EXPECT_EQ(Digest().add("ab").add("c").hex(), Digest().add("abc").hex());
}

TEST(AtomicFile, LeavesTheOldContentUntilCommitted) {
  const TemporaryFolder folder;
  write_file(folder / "file", "old");
  {
    AtomicFile file(folder / "file");
    file.write("new");
    EXPECT_EQ(read_file(folder / "file"), "old");
  }
  EXPECT_EQ(read_file(folder / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_THAT(refusal([&] { read_file(folder / "absent"); }), HasSubstr("absent: cannot open"));
}

TEST(ThreadPool, RunsEachTaskOnceOnAWorkerOfItsOwn) {
  for (const int threads : {1, 2, 3, 32}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> busy(threads);
    std::atomic<int> clashes = 0;
    for (int64_t count = 0; count < 300; ++count) {
      pool.shuffle(count % 2 * count * 7919);
      std::vector<int> runs(count);
      pool.for_each(count, [&](int64_t task, int worker) {
        clashes += busy.at(worker)++;
        ++runs.at(task);
        --busy.at(worker);
      });
      ASSERT_EQ(runs, std::vector<int>(count, 1)) << threads << " threads";
    }
    EXPECT_EQ(clashes, 0);
  }
}

TEST(ThreadPool, ShufflesTasks) {
  ThreadPool pool(1);
  pool.shuffle(5);
  std::vector<int64_t> order;
  pool.for_each(10, [&](int64_t task, int /*worker*/) { order.push_back(task); });
  EXPECT_FALSE(std::is_sorted(order.begin(), order.end()));
}

TEST(ThreadPool, PassesOnAnExceptionAndStillWorks) {
  ThreadPool pool(3);
  const auto task = [](int64_t index, int /*worker*/) {
    if (index == 77) {
      refuse("task 77");
    }
  };
  EXPECT_EQ(refusal([&] { pool.for_each(100, task); }), "task 77");
  EXPECT_EQ(refusal([&] { pool.for_each(50, task); }), "accepted");
}

}  // namespace
}  // namespace lockstep
