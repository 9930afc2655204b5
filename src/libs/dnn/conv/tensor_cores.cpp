// Chooses among the tilings of the kernels for tensor cores.
#include "libs/dnn/conv/tensor_cores.h"

#include <cmath>
#include <variant>

namespace heddle::dnn {
namespace {

constexpr int kTensorCoreRevision = 2;

struct TensorCoreTiling {
  std::variant<GatherTiling, BoxTiling, BoxGradientTiling> kind;

  std::string name() const {
    return std::visit([](const auto& tiling) { return tiling.name(); }, kind);
  }

  friend bool operator==(const TensorCoreTiling&, const TensorCoreTiling&) = default;
};

class TensorCoreSchedule {
 public:
  TensorCoreSchedule(const char* name, std::initializer_list<GatherTiling> gathers,
                     std::initializer_list<int> box_pixels = {},
                     std::initializer_list<int> gradient_pixels = {})
      : tilings_(list(gathers, box_pixels, gradient_pixels)),
        tuner_(name, tilings_, kTensorCoreRevision) {}

  void run(const Stream& stream, const ConvProblem& problem) const {
    const Target& target = stream.device().target();
    const bool only_gathers = !has_boxes(problem);
    const auto cost = [&](const TensorCoreTiling& tiling) -> double {
      if (only_gathers && !std::holds_alternative<GatherTiling>(tiling.kind)) return INFINITY;
      return std::visit([&](const auto& kind) { return kind.cost(target, problem); }, tiling.kind);
    };
    std::vector<double> costs(tilings_.size());
    std::ranges::transform(tilings_, costs.begin(), cost);
    tuner_.run(
        stream, problem.call(), tilings_[std::ranges::min_element(costs) - costs.begin()],
        [&](const TensorCoreTiling& tiling) { return std::isfinite(cost(tiling)); },
        [&](const TensorCoreTiling& tiling, const std::vector<autotune::Operand>& operands) {
          std::visit([&](const auto& kind) { kind.run(stream, problem.moved(operands)); },
                     tiling.kind);
        });
  }

 private:
  static std::vector<TensorCoreTiling> list(std::initializer_list<GatherTiling> gathers,
                                            std::initializer_list<int> box_pixels,
                                            std::initializer_list<int> gradient_pixels) {
    std::vector<TensorCoreTiling> tilings;
    for (const GatherTiling& tiling : gathers) tilings.push_back({tiling});
    for (const int pixels : box_pixels) {
      for (const bool pairs_boxes : {false, true})
        tilings.push_back({BoxTiling{pixels, pairs_boxes}});
    }
    for (const int pixels : gradient_pixels) tilings.push_back({BoxGradientTiling{pixels}});
    return tilings;
  }

  std::vector<TensorCoreTiling> tilings_;
  libs::Tuner<TensorCoreTiling> tuner_;
};

}  // namespace

void convolve_on_tensor_cores(const Stream& stream, const ConvProblem& problem, Schedule schedule) {
  static const std::initializer_list<GatherTiling> by_subgroups{{false, 2, 2, 128, 1},
                                                                {false, 2, 1, 128, 1},
                                                                {false, 2, 2, 64, 1},
                                                                {false, 1, 2, 64, 2},
                                                                {false, 1, 1, 64, 2}};
  static const TensorCoreSchedule general("conv_general", by_subgroups);
  static const TensorCoreSchedule hopper_tf32("conv_hopper_tf32", by_subgroups, {112, 128});
  static const TensorCoreSchedule hopper("conv_hopper",
                                         {{true, 3, 1, 256, 1},
                                          {true, 2, 1, 256, 1},
                                          {true, 2, 1, 128, 2},
                                          {true, 1, 3, 64, 2},
                                          {true, 1, 2, 64, 3},
                                          {true, 1, 1, 64, 4}},
                                         {112, 128, 224, 256}, {64, 112, 128});
  if (schedule == Schedule::general) return general.run(stream, problem);
  (problem.x.dtype() == DType::f32 ? hopper_tf32 : hopper).run(stream, problem);
}

}  // namespace heddle::dnn
