#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace heddle::llm::tuning {

struct LossPoint {
  double step;
  double loss;
};

/// An SVG picture, whose size does not grow with the number of steps.
std::string plot_losses(const std::vector<LossPoint>& training,
                        const std::vector<LossPoint>& held_out, std::int64_t total_steps);

}  // namespace heddle::llm::tuning
