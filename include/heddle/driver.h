// For writing a back end: the interface that it implements, the IR that it is given, and a printer
// of that IR as C. <heddle/heddle.h> leaves it out.
#pragma once

#include <heddle/codegen.h>
#include <heddle/runtime.h>
#include <heddle/runtime/driver.h>
