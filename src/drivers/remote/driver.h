#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// Devices that a worker serves. It finds none by itself, and opens "remote://HOST:PORT/DEVICE".
runtime::Backend remote_backend();

}  // namespace heddle::drivers
