// Holds the toy device to the tests that Heddle's own devices pass.
#include <heddle/conformance.h>

#include "toy.h"

int main(int count, char** arguments) {
  register_toy();
  return heddle::run_conformance("toy:0", count, arguments);
}
