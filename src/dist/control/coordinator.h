// Rank 0's part in a rendezvous. Every rank, that one too, says hello to it and gets one of:
//
//   refused  for good, and why
//   waiting  why there is no roster yet; more follows, unless the link closes
//   roster   each rank's host, port and machine, and a token with which they know each other
#pragma once

#include <heddle/dist/rendezvous.h>

#include "dist/control/network.h"

namespace heddle::dist {

/// Serves until the network ends, so that latecomers are told why they cannot join. Only a hello
/// with that `token` can be rank 0's. Throws `IoError` where it cannot listen.
void coordinate(Network& network, const Rendezvous& rendezvous, const std::string& token);

}  // namespace heddle::dist
