// Datasets and loaders.
#pragma once
