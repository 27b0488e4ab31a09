// How devices share a model. It stands here since it needs a real backend.
#include "engine/runtime/offload.h"

#include <gmock/gmock.h>

#include "engine/backends/registry.h"
#include "engine/base/testing.h"
#include "engine/runtime/forwarding.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

class RoomyDevice final : public ForwardingDevice {
 public:
  RoomyDevice(std::shared_ptr<Device> inner, int64_t bytes)
      : ForwardingDevice(std::move(inner), [](auto stream) { return stream; }), bytes_(bytes) {}
  int64_t free_bytes() const override { return bytes_; }

 private:
  int64_t bytes_;
};

TEST(Offload, SharesByFreeMemoryAndInWholePanels) {
  Backend backend = standard_backends().find("cpu").make({});
  const auto real = backend.open_device;
  backend.device = std::make_shared<RoomyDevice>(real(0, 0), 0);
  backend.open_device = [&](int ordinal, int copy) {
    return std::make_shared<RoomyDevice>(real(0, copy), ordinal == 0 ? 60'100 : 19'900);
  };
  backend.device_count = 2;
  EXPECT_EQ(Offload({.devices = "cpu/cpu/cpu"}, backend).settings().at("tensor-split"), "1/1/1");
  const Offload offload({.split_mode = "row"}, backend);
  EXPECT_EQ(offload.settings().at("tensor-split"), "3/1");
  const auto parts = offload.split_rows(Matmul{}, *offload.main_device(), 515);
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(parts[0].second, (RowRange{0, 416}));
  EXPECT_EQ(parts[1].second, (RowRange{416, 99}));
  EXPECT_THAT(
      refusal([&] { return Offload({.devices = "cpu/cpu", .tensor_split = "1/1/1"}, backend); }),
      HasSubstr("has 3 shares"));
}

}  // namespace
}  // namespace lockstep
