#include "engine/base/error.h"

namespace lockstep {

void assertion_failed(const char* condition, const char* file, int line) {
  throw std::logic_error(fmt::format("internal error at {}:{}: {}", file, line, condition));
}

}  // namespace lockstep
