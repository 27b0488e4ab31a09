#include <gtest/gtest.h>

#include "harness/run/golden/golden.h"
#include "harness/support/files.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

TEST(GoldenStore, WritesTheShippedFilesAgainByteForByte) {
  const GoldenStore shipped = GoldenStore::read(golden_folder());
  ASSERT_FALSE(shipped.digests.empty() || shipped.baselines.empty());
  const ScratchFolder scratch;
  shipped.write(scratch / "copy");
  EXPECT_EQ(GoldenStore::read(scratch / "copy").digest, shipped.digest);
}

}  // namespace
}  // namespace lockstep
