// Seeded orders. Saved positions and users' splits rely on these exact numbers: never change them.
#pragma once

#include <array>
#include <cstdint>

namespace heddle::data {

/// A key that looks unrelated to `key`, and to that of any other `number`.
std::uint64_t derive_key(std::uint64_t key, std::uint64_t number);

/// What a key is derived for, so that one seed can serve them all.
enum KeyUse : std::uint8_t {
  kKeyForEpochs,
  kKeyForShuffle,
  kKeyForMaps,
  kKeyForSplit,
  kKeyForInner
};

inline std::uint64_t epoch_key(std::uint64_t seed, std::int64_t epoch) {
  return derive_key(derive_key(seed, kKeyForEpochs), epoch);
}

/// A pseudorandom order of the numbers below `size`. Any place in it is computed alone, so billions
/// of samples are shuffled in no memory, and a resume replays nothing.
class Permutation {
 public:
  Permutation(std::int64_t size, std::uint64_t key);

  std::int64_t operator[](std::int64_t place) const;

 private:
  std::uint64_t size_;
  int half_bits_;
  std::array<std::uint64_t, 12> round_keys_{};
};

}  // namespace heddle::data
