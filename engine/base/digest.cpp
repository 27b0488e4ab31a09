#include "engine/base/digest.h"

#include <new>

#include <fmt/core.h>
#include <xxhash.h>

namespace lockstep {

Digest::Digest() : state_(XXH3_createState()) {
  if (!state_) {
    throw std::bad_alloc();
  }
  XXH3_128bits_reset(state_.get());
}

Digest& Digest::add_bytes(const void* data, size_t bytes) {
  XXH3_128bits_update(state_.get(), data, bytes);
  return *this;
}

std::string Digest::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

void Digest::Free::operator()(XXH3_state_s* state) const {
  XXH3_freeState(state);
}

}  // namespace lockstep
