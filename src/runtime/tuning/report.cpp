#include <array>

#include "base/fail.h"
#include "runtime/tuning/key.h"

namespace heddle::autotune {

std::string_view to_string(Verdict verdict) {
  // Files hold these names.
  constexpr std::array<std::string_view, 11> kNames{
      "reference", "won",       "beaten",   "small_gain", "unsteady",       "wrong",
      "failed",    "no_memory", "unsuited", "not_tried",  "changed_results"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

bool Report::applies_to(const Device& other) const {
  return build == build_name() && device == describe_device(other);
}

std::string Report::text() const {
  std::string text = fmt::format("{}: {}\n  {}: {}\n", operation, call,
                                 winner.empty() ? "put off" : "runs " + winner, reason);
  std::size_t width = 0;
  for (const Trial& trial : trials) width = std::max(width, trial.candidate.name.size());
  for (const Trial& trial : trials) {
    std::string line =
        fmt::format("    {:{}}  {:10}", trial.candidate.name, width, to_string(trial.verdict));
    // A device's speed drifts, so a time means something only beside the reference's of that
    // moment.
    if (trial.pairs > 0 && trial.verdict != Verdict::reference) {
      line += fmt::format(" {:10.1f} us against {:.1f} us, gain {:.1f}%, spread {:.1f}%",
                          trial.seconds * 1e6, trial.reference_seconds * 1e6, 100 * trial.gain,
                          100 * trial.spread);
    }
    line += " " + trial.detail;
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace heddle::autotune
