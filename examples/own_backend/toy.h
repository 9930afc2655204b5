#pragma once

/// Makes the device "toy:0" known to Heddle.
void register_toy();
