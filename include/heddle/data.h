// Datasets and loaders.
#pragma once

#include <heddle/data/collate.h>
#include <heddle/data/dataset.h>
#include <heddle/data/images.h>
#include <heddle/data/loader.h>
#include <heddle/data/tables.h>
#include <heddle/data/tokens.h>
#include <heddle/data/value.h>
