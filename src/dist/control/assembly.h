// From a rendezvous to a link between each two ranks.
#pragma once

#include <heddle/dist/rendezvous.h>

#include "dist/control/mesh.h"

namespace heddle::dist {

/// Where the job has put this rank.
struct Seating {
  /// The address at which the others reach it.
  std::string host;
  int local_rank = 0;
};

/// Gives the mesh its links. Throws `DistError`.
Seating assemble(Network& network, const std::shared_ptr<Mesh>& mesh, const Rendezvous& rendezvous);

}  // namespace heddle::dist
