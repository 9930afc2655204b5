// Optimizers, schedules, clipping and loss scaling. All that changes from step to step lives on the
// device, so nothing here waits for it unless it says so, and a whole step can be captured.
#pragma once

#include <heddle/optim/optimizer.h>
#include <heddle/optim/rules.h>
#include <heddle/optim/scaler.h>
#include <heddle/optim/schedule.h>
