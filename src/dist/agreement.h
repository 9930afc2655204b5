// How the layers above have the ranks decide something as one. These wait for the other hosts, and
// never for a device. `what` says where a rank is, such as "the end of a save".
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <heddle/dist/group.h>

namespace heddle::dist {

/// Gives what `work` has given on each rank. Where it throws on any, this throws on all: there the
/// same error, and elsewhere a `DistError` that quotes it. The job stays sound.
std::vector<std::string> together(Team& team, const char* operation, const std::string& what,
                                  const std::function<std::string()>& work);
/// Without a group, this process is the only rank.
std::vector<std::string> together(const std::optional<Group>& group, const char* operation,
                                  const std::string& what,
                                  const std::function<std::string()>& work);
/// The same for work that gives nothing.
void all_do(const std::optional<Group>& group, const char* operation, const std::string& what,
            const std::function<void()>& work);

/// Throws `ValueError` on every rank unless all have the same lines, quoting the first that differ.
void require_same(const std::optional<Group>& group, const char* operation, const std::string& what,
                  const std::vector<std::string>& lines);

}  // namespace heddle::dist
