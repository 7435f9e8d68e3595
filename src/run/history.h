#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace caravan::run {

/// One figure over the steps of a run, in constant memory: as the run grows, neighbouring steps merge.
class Curve {
 public:
  struct Sample {
    double step = 0;
    double value = 0;
  };
  /// Neighbouring steps. Their extremes are kept, so that a spike of one step survives.
  struct Stretch {
    Sample low{0, std::numeric_limits<double>::infinity()};
    Sample high{0, -std::numeric_limits<double>::infinity()};
    Sample sum;
    double count = 0;

    Sample mean() const { return {sum.step / count, sum.value / count}; }
    void merge(const Stretch& other);
  };

  /// Steps count from 1, and may come in any order.
  void add(std::int64_t step, double value);

  /// In order, without the empty ones.
  std::vector<Stretch> stretches() const;
  Stretch whole() const;
  /// The steps in a stretch.
  std::int64_t width() const { return width_; }

 private:
  static constexpr std::int64_t kStretches = 400;

  std::vector<Stretch> stretches_ = std::vector<Stretch>(kStretches);
  std::int64_t width_ = 1;
};

struct History {
  std::int64_t last_step = 0;
  /// Of the first and last lines.
  double first_loss = 0;
  double last_loss = 0;
  Curve loss;
  Curve validation_loss;
  Curve gradient_norm;
  Curve tokens_per_s;
  Curve imbalance;
  /// Only for the steps that moved any.
  Curve experts_moved;
};

/// Reads a run's metrics.jsonl. A line that a crash cut short is skipped.
History read_history(const std::string& path);

}  // namespace caravan::run
