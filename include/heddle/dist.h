// Collectives between processes.
#pragma once

#include <heddle/dist/differentiable.h>
#include <heddle/dist/group.h>
#include <heddle/dist/rendezvous.h>
