// A hash table in one array. A tokenizer's tables have up to a million entries, and
// std::unordered_map spends most of a tokenizer's time allocating and chasing their nodes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace lockstep {

/// Entries are never erased. An insertion invalidates references to values.
template <typename Key, typename Value>
class FlatMap {
 public:
  FlatMap() : FlatMap(0) {}
  /// With room for that many entries.
  explicit FlatMap(size_t entries) : slots_(std::bit_ceil(std::max<size_t>(2 * entries, 2))) {}

  size_t size() const { return size_; }

  /// Null if there is none.
  const Value* find(const Key& key) const {
    const Slot& slot = slots_[place_of(key, hash_of(key))];
    return slot.hash != kEmpty ? &slot.value : nullptr;
  }

  /// The value under `key`, which is `value` unless there was one already.
  Value& insert(const Key& key, const Value& value) {
    if (2 * size_ == slots_.size()) {
      grow();
    }
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[place_of(key, hash)];
    if (slot.hash == kEmpty) {
      slot = {key, value, hash};
      ++size_;
    }
    return slot.value;
  }

 private:
  static constexpr uint32_t kEmpty = 0;

  struct Slot {
    Key key{};
    Value value{};
    uint32_t hash = kEmpty;
  };

  /// std::hash leaves an integer as it is, so it is mixed here.
  static uint32_t hash_of(const Key& key) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t plain = std::hash<Key>()(key);
    return static_cast<uint32_t>(((plain ^ (plain >> 29U)) * kGoldenRatio) >> 32U) | (1U << 31U);
  }

  /// The slot that has `key`, or else the empty one where it would go.
  size_t place_of(const Key& key, uint32_t hash) const {
    const size_t mask = slots_.size() - 1;
    size_t place = hash & mask;
    while (slots_[place].hash != kEmpty &&
           (slots_[place].hash != hash || slots_[place].key != key)) {
      place = (place + 1) & mask;
    }
    return place;
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.hash != kEmpty) {
        slots_[place_of(slot.key, slot.hash)] = slot;
      }
    }
  }

  std::vector<Slot> slots_;  ///< A power of two, and at most half full.
  size_t size_ = 0;
};

}  // namespace lockstep
