#include "harness/golden/store.h"

#include <gtest/gtest.h>

#include "harness/support/home.h"
#include "harness/support/scratch_folder.h"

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
