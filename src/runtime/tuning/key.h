// What a decision is filed under.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// Defined by a file that the build writes.
const char* build_name();

std::string describe_device(const Device& device);

/// Where the buffer starts, in bytes. Those of buffers that overlap have one origin.
std::int64_t start_of(const AnyBuffer& buffer);

/// The device and all that `blank_report` says of the call, as integers, which are quick to get.
std::vector<std::int64_t> signature_of(const Device& device, const Call& call);

/// A report that has its key, and in which nothing has been tried.
Report blank_report(const std::string& operation, const std::vector<Candidate>& candidates,
                    const Device& device, const Call& call);

std::string key_of(const Report& report);

/// The index of the winner's trial; 0 where there is none.
std::size_t winner_index(const Report& report);

}  // namespace heddle::autotune
