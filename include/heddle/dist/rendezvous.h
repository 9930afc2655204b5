#pragma once

#include <optional>
#include <string>

namespace heddle::dist {

/// Where the processes of a job meet, and which of them this one is.
struct Rendezvous {
  /// Of rank 0's machine. Rank 0 listens on every interface, unless this is "localhost" or a
  /// loopback address.
  std::string address = "127.0.0.1";
  int port = 19500;
  int rank = 0;
  /// Up to 1,024.
  int world_size = 1;
  /// The same on every rank. It keeps jobs apart, and is no password.
  std::string job_id = {};
  /// Its place among the ranks of its machine. Where it is left out, they go by their host names.
  std::optional<int> local_rank = {};

  /// What `torchrun`, `mpirun` or `srun` has set; nothing under no launcher. Throws `ValueError`
  /// naming a variable that is wrong or missing. docs/distributed.md lists them.
  static std::optional<Rendezvous> from_environment();
};

}  // namespace heddle::dist
