#include "data/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace heddle::data {
namespace {

// Narrower halves have too few round functions to make every order equally likely.
constexpr int kLeastHalfBits = 4;

/// One step of SplitMix64, which is a bijection.
std::uint64_t split_mix(std::uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

std::uint64_t derive_key(std::uint64_t key, std::uint64_t number) {
  return split_mix(split_mix(key) ^ number);
}

Permutation::Permutation(std::int64_t size, std::uint64_t key)
    : size_(size),
      half_bits_(std::max(kLeastHalfBits, (static_cast<int>(std::bit_width(size_)) + 1) / 2)) {
  for (std::size_t i = 0; i < round_keys_.size(); ++i) round_keys_[i] = derive_key(key, i);
}

// A Feistel network permutes the numbers of twice `half_bits_` bits. Following its cycle to the
// next number below the size leaves a permutation of just those.
std::int64_t Permutation::operator[](std::int64_t place) const {
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  std::uint64_t number = place;
  do {
    std::uint64_t high = number >> half_bits_;
    std::uint64_t low = number & mask;
    for (const std::uint64_t key : round_keys_)
      high = std::exchange(low, high ^ (split_mix(key ^ low) & mask));
    number = (high << half_bits_) | low;
  } while (number >= size_);
  return static_cast<std::int64_t>(number);
}

}  // namespace heddle::data
