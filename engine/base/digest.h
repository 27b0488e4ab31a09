// XXH3-128 of a stream of bytes.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace lockstep {

class Digest {
 public:
  Digest();

  Digest& add(std::string_view text) { return add_bytes(text.data(), text.size()); }

  template <typename Element>
  Digest& add_values(std::span<const Element> values) {
    return add_bytes(values.data(), values.size_bytes());
  }

  /// 32 hexadecimal digits, of the bytes so far.
  std::string hex() const;

 private:
  Digest& add_bytes(const void* data, size_t bytes);

  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

}  // namespace lockstep
