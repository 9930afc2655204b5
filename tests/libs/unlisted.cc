// Must not compile.
#include "libs/kernels.h"

const heddle::libs::KernelName name = "unlisted";
