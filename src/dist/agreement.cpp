#include "dist/agreement.h"

#include <algorithm>

#include "base/fail.h"
#include "base/hash.h"
#include "dist/job.h"

namespace heddle::dist {
namespace {

// The first byte of what a rank says.
constexpr char kSucceeded = '+';
constexpr char kFailed = '-';

/// The line of `text` that holds that position.
std::string line_at(std::string_view text, std::size_t position) {
  if (position == text.size()) return "nothing more";
  const std::size_t start = text.substr(0, position).rfind('\0') + 1;
  return std::string(text.substr(start, text.find('\0', position) - start));
}

}  // namespace

std::vector<std::string> together(Team& team, const char* operation, const std::string& what,
                                  const std::function<std::string()>& work) {
  std::string said;
  try {
    said = kSucceeded + work();
  } catch (const std::exception& error) {
    try {
      team.tell(operation, what, kFailed + gist_of(error));
    } catch (const DistError&) {  // NOLINT(bugprone-empty-catch): this rank's own error says more.
    }
    throw;
  }
  std::vector<std::string> all = team.exchange(operation, what, said);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const bool has_failed = all[rank].starts_with(kFailed);
    all[rank].erase(0, 1);
    if (has_failed) {
      fail<DistError>("{}: rank {} has failed: {}", operation, team.membership().world_ranks[rank],
                      all[rank]);
    }
  }
  return all;
}

std::vector<std::string> together(const std::optional<Group>& group, const char* operation,
                                  const std::string& what,
                                  const std::function<std::string()>& work) {
  if (!group) return {work()};
  return together(Access::usable_team(*group, operation), operation, what, work);
}

void all_do(const std::optional<Group>& group, const char* operation, const std::string& what,
            const std::function<void()>& work) {
  together(group, operation, what, [&] {
    work();
    return "";
  });
}

void require_same(const std::optional<Group>& group, const char* operation, const std::string& what,
                  const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + '\0';
  const auto hashes =
      together(group, operation, "the check of " + what, [&] { return content_hash(text); });
  const auto odd = std::ranges::find_if(hashes, [&](const auto& own) { return own != hashes[0]; }) -
                   hashes.begin();
  if (odd == std::ssize(hashes)) return;
  const auto texts = together(group, operation, "the comparison of " + what, [&] {
    return group->rank() == 0 || group->rank() == odd ? text : "";
  });
  const std::size_t place = std::ranges::mismatch(texts[0], texts[odd]).in1 - texts[0].begin();
  fail("{}: the ranks differ in {}: rank {} has {}, but rank {} has {}", operation, what,
       group->world_ranks()[0], line_at(texts[0], place), group->world_ranks()[odd],
       line_at(texts[odd], place));
}

}  // namespace heddle::dist
