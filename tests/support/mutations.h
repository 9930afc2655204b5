// Seeded damage to bytes, for fuzzing decoders. HEDDLE_FUZZ_SCALE=N runs N times as many cases.
#pragma once

#include <random>
#include <string>

#include "base/settings.h"

namespace heddle::test {

inline int fuzz_cases(int usual) {
  return usual * integer_setting("HEDDLE_FUZZ_SCALE", 1, 1, 10'000);
}

/// Most changes keep the length and are small, so that many results get past a decoder's first
/// checks.
inline std::string mutated(std::string bytes, std::mt19937& random) {
  for (unsigned changes = 1 + random() % 4 / 2 * (random() % 4); changes > 0 && !bytes.empty();
       --changes) {
    const std::size_t at = random() % bytes.size();
    const unsigned how = random() % 10;
    if (how < 4) {
      bytes[at] = static_cast<char>(bytes[at] + 2 * (static_cast<int>(random() % 9) - 4));
    } else if (how < 6) {
      bytes[at] = static_cast<char>(random() % 64 * 2);
    } else if (how == 6) {
      bytes[at] = static_cast<char>(random());
    } else if (how == 7) {
      // A number of up to 64 bits, near a limit of its width.
      const std::string filler(1 + random() % 9, random() % 2 == 0 ? '\xff' : '\x80');
      bytes.replace(at, 1, filler + '\x01');
    } else if (how == 8) {
      bytes.erase(at, 1 + random() % 8);
    } else {
      const std::string part = bytes.substr(random() % bytes.size(), 1 + random() % 16);
      bytes.insert(at, part);
    }
  }
  return bytes;
}

}  // namespace heddle::test
