#include "harness/support/json.h"

#include <cmath>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(JsonLine, SpellsValuesAsGoldensAndHashesHaveThem) {
  EXPECT_EQ(json_line({1.0, 0.0, -0.0, 1e-7, 0.1F, HUGE_VAL, NAN, "a\xFF\n"}),
            "[1, 0, -0.0, 1e-07, 0.10000000149011612, null, null, \"a\uFFFD\\n\"]");
}

TEST(JsonFile, ExpandsTheNamedContainersAndOmitsEmptyOptionals) {
  const Json document = {{"absent", std::optional<int>()},
                         {"z", {1, 2}},
                         {"none", Json::array()},
                         {"a", {{"x", {3, 4}}}}};
  EXPECT_EQ(json_file(document, {"/a", "/none"}),
            "{\n  \"z\": [1, 2],\n  \"none\": [],\n  \"a\": {\n    \"x\": [3, 4]\n  }\n}\n");
}

}  // namespace
}  // namespace lockstep
