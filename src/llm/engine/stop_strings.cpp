#include "llm/engine/stop_strings.h"

#include <algorithm>

#include "base/fail.h"
#include "llm/unicode.h"

namespace heddle::llm {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
  // Each token is matched against all of them, on the thread that every request shares.
  constexpr std::size_t kMostStops = 64;
  constexpr std::size_t kLongestStop = 256;
  HEDDLE_REQUIRE(stops_.size() <= kMostStops, "generate: {} stop strings are past the limit of {}",
                 stops_.size(), kMostStops);
  for (const std::string& stop : stops_) {
    HEDDLE_REQUIRE(!stop.empty() && stop.size() <= kLongestStop,
                   "generate: a stop string must have from 1 to {} bytes, not {}", kLongestStop,
                   stop.size());
    require_utf8(stop, "generate: a stop string");
  }
}

std::string StopStrings::push(std::string_view piece) {
  held_ += piece;
  std::size_t cut = std::string::npos;
  for (const std::string& stop : stops_) cut = std::min(cut, held_.find(stop));
  if (cut != std::string::npos) {
    has_stopped_ = true;
    return std::exchange(held_, {}).substr(0, cut);
  }
  const auto may_begin_at = [&](std::size_t place) {
    const std::string_view rest = std::string_view(held_).substr(place);
    return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(rest); });
  };
  for (cut = 0; cut < held_.size() && !may_begin_at(cut);) ++cut;
  std::string clear = held_.substr(0, cut);
  held_.erase(0, cut);
  return clear;
}

}  // namespace heddle::llm
