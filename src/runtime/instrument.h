// Turns `print`, `assert_` and bounds checks into ordinary writes to a log, so that every back end
// has them and none knows of them.
#pragma once

#include <vector>

#include "ir/kernel.h"
#include "ir/message.h"

namespace heddle::runtime {

/// Where things lie in a log, which is an array of u64. A record is the launch's tag, the site's
/// number and then the site's words.
struct LogLayout {
  /// How many words of printed records were asked for.
  static constexpr int kPrinted = 0;
  /// Nonzero once a thread has claimed the one record for a fault.
  static constexpr int kFaulted = 1;
  /// That thread's position and its block's, then its record.
  static constexpr int kFaultPlace = 2;
  static constexpr int kFaultRecord = kFaultPlace + 6;
  static constexpr int kLongestRecord = 3 + ir::Message::kMostLanes;
  static constexpr int kFirstPrint = kFaultRecord + kLongestRecord;
  /// A printed record is kept if it starts within so many words.
  static constexpr int kPrintRoom = 1 << 17;
  static constexpr int kWords = kFirstPrint + kPrintRoom + kLongestRecord;
};

/// A place in a kernel that writes to the log.
struct Site {
  /// The words of the first three are the message's lanes, and for `stray`, an assertion about an
  /// element, then its index. Those of the others are an index and a size.
  enum class Kind : std::uint8_t { print, assertion, stray, out_of_bounds, misaligned };

  Kind kind;
  Location location;
  /// For an access, its format is the verb.
  ir::Message message;
  std::string memory{};
  int parameter = -1;       ///< That holds the memory, if one does.
  std::int64_t offset = 0;  ///< Else where the memory starts.
  int element_bytes = 0;
};

/// Whether `instrument` would have anything to do.
bool needs_log(const ir::Kernel& kernel, bool check_bounds);

/// Takes an optimised kernel and leaves one, with two more parameters: the log and the launch's u64
/// tag. With `check_bounds`, an access that is out of bounds or misaligned is reported and skipped.
std::vector<Site> instrument(ir::Kernel& kernel, bool check_bounds);

}  // namespace heddle::runtime
