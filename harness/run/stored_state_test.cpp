// The saved sequences in harness/tests/stored, which hold the tokens 1, 2 and 3.
#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/file.h"
#include "engine/inference/session.h"
#include "engine/models/open.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

TEST(StoredSequences, OfEveryFormatGoOnAsIfUninterrupted) {
  Model model(open_model("synth:tiny"));
  Runtime runtime(standard_backends(), {});
  Session plain(model, runtime, {});
  plain.evaluate(std::vector<BatchToken>{{1}, {2}, {3}, {4}});
  int formats = 0;
  for (const auto& folder : std::filesystem::directory_iterator(home() / "harness/tests/stored")) {
    Session restored(model, runtime, {});
    restored.restore(0, parse_saved_sequence(read_file(folder.path() / "sequence.bin")));
    restored.evaluate(std::vector<BatchToken>{{4}});
    EXPECT_TRUE(std::ranges::equal(restored.logits(0), plain.logits(3))) << folder.path();
    ++formats;
  }
  EXPECT_GT(formats, 0);
}

}  // namespace
}  // namespace lockstep
