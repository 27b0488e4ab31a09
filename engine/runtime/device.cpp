#include "engine/runtime/device.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {

void Device::out_of_memory(int64_t bytes, std::string_view purpose) const {
  throw Unavailable(fmt::format("out of memory on {}: {} needed for {}, {} free", name(),
                                human_bytes(bytes), purpose, human_bytes(free_bytes())));
}

}  // namespace lockstep
