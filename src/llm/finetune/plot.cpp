#include "llm/finetune/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace heddle::llm::tuning {
namespace {

constexpr double kLeft = 64;
constexpr double kRight = 776;
constexpr double kTop = 44;
constexpr double kBottom = 392;
constexpr std::size_t kMostPoints = 500;
constexpr std::size_t kMostDots = 50;

/// Neighbours are averaged.
std::vector<LossPoint> thinned(const std::vector<LossPoint>& points) {
  const std::size_t count = std::min(points.size(), kMostPoints);
  std::vector<LossPoint> means(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * points.size() / count;
    const std::size_t end = (i + 1) * points.size() / count;
    for (std::size_t j = first; j < end; ++j) {
      means[i].step += points[j].step / double(end - first);
      means[i].loss += points[j].loss / double(end - first);
    }
  }
  return means;
}

/// 1, 2 or 5 times a power of ten, of which the range holds at most eight.
double tick_spacing(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 8)));
  for (const double factor : {1, 2, 5}) {
    if (8 * factor * power >= range) return factor * power;
  }
  return 10 * power;
}

class Chart {
 public:
  Chart(double steps, double loss)
      : steps_(steps), spacing_(tick_spacing(loss)), ticks_(int(std::ceil(loss / spacing_))) {}

  std::string axes() const {
    std::string svg;
    for (int i = 0; i <= ticks_; ++i) {
      svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="{}"/>)", kLeft, y(i * spacing_), kRight,
                         i == 0 ? "#444" : "#ddd");
      svg += label(kLeft - 8, y(i * spacing_) + 4, "end", fmt::format("{:g}", i * spacing_));
    }
    const auto stride = std::max<std::int64_t>(std::llround(tick_spacing(steps_)), 1);
    for (std::int64_t step = 0; double(step) <= steps_; step += stride)
      svg += label(x(double(step)), kBottom + 20, "middle", std::to_string(step));
    return svg + label((kLeft + kRight) / 2, kBottom + 40, "middle", "step") +
           label(kLeft, 26, "start", "loss per supervised token");
  }

  /// Its name stands in the legend at `legend`.
  std::string curve(const std::vector<LossPoint>& points, const char* name, const char* colour,
                    double legend) const {
    if (points.empty()) return "";
    std::string places;
    std::string dots;
    for (const auto& [step, loss] : points) {
      places += fmt::format("{:.1f},{:.1f} ", x(step), y(loss));
      if (points.size() <= kMostDots)
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x(step), y(loss));
    }
    return fmt::format(R"(<g stroke="{0}" fill="{0}" stroke-width="1.5">)"
                       R"(<polyline fill="none" points="{1}"/>{2}<path d="M{3} 22h20"/></g>)",
                       colour, places, dots, legend) +
           label(legend + 26, 26, "start", name);
  }

 private:
  static std::string label(double left, double top, const char* anchor, const std::string& text) {
    return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", left, top,
                       anchor, text);
  }
  double x(double step) const { return kLeft + (kRight - kLeft) * step / steps_; }
  double y(double loss) const { return kBottom - (kBottom - kTop) * loss / (ticks_ * spacing_); }

  double steps_;
  double spacing_;
  int ticks_;
};

}  // namespace

std::string plot_losses(const std::vector<LossPoint>& training,
                        const std::vector<LossPoint>& held_out, std::int64_t total_steps) {
  const std::vector<LossPoint> first = thinned(training);
  const std::vector<LossPoint> second = thinned(held_out);
  double highest = 1e-3;
  for (const auto* points : {&first, &second}) {
    for (const LossPoint& point : *points) highest = std::max(highest, point.loss);
  }
  const Chart chart(double(total_steps), highest);
  return R"(<svg xmlns="http://www.w3.org/2000/svg" width="800" height="444" viewBox="0 0 800 444" )"
         R"(font-family="sans-serif" font-size="13"><rect width="800" height="444" fill="#fff"/>)" +
         chart.axes() + chart.curve(first, "training", "#2166ac", kRight - 190) +
         chart.curve(second, "held out", "#d6604d", kRight - 86) + "</svg>\n";
}

}  // namespace heddle::llm::tuning
