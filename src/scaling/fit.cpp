// The most probable power law for a ladder, by Levenberg-Marquardt on the logarithms of its losses.
#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "base/cholesky.h"
#include "base/error.h"
#include "base/text.h"
#include "scaling/ladder.h"

namespace caravan::scaling {
namespace {

using Vector = Cholesky::Vector;

/// The logarithms of the constants of floor + a / (N S^gain)^alpha + b / D^beta, where S is all parameters over the
/// active ones, and N and D are in units of the ladder's middle.
enum Constant { kFloor, kA, kAlpha, kB, kBeta, kGain, kConstants };

/// Wide enough for a good ladder to overrule, and they keep a short one from absurd exponents.
constexpr std::array<double, kConstants> kPriorSpread{1.5, 2, 0.6, 2, 0.6, 0.7};
/// The scatter of runs that is assumed until the ladder shows its own; it counts as one run.
constexpr double kPriorScatter = 0.005;
/// No power law holds without end: this share of the change in loss beyond the runs is in doubt.
constexpr double kDrift = 0.1;

class Fit {
 public:
  explicit Fit(std::vector<Rung> rungs) : rungs_(std::move(rungs)) {
    const auto middle = [&](auto figure) {
      double sum = 0;
      for (const Rung& rung : rungs_) sum += std::log(figure(rung));
      return std::exp(sum / static_cast<double>(rungs_.size()));
    };
    active_ = middle([](const Rung& rung) { return rung.training.active; });
    tokens_ = middle([](const Rung& rung) { return effective_tokens(rung.training); });
    const double loss = middle([](const Rung& rung) { return rung.loss; });
    for (const double value : {loss / 2, loss / 4, 0.35, loss / 4, 0.35, 0.4}) prior_.push_back(std::log(value));
    logs_ = prior_;
    // The scatter weighs the runs against the priors, and follows from the fit in turn.
    for (int round = 0; round < 4; ++round) {
      descend();
      scatter_ = estimate_scatter();
    }
    curvature_ = normal_equations(0).first;
  }

  double value(Constant constant) const { return std::exp(logs_[constant]); }
  double log_loss(const Training& training) const { return log_loss(training, logs_); }
  double log_error(const Training& training) const {
    return std::sqrt(scatter_ * scatter_ + curvature_.quadratic(slopes(training)));
  }

 private:
  double log_loss(const Training& training, const Vector& logs) const {
    const auto at = [&](Constant constant) { return std::exp(logs[constant]); };
    const double size = training.active / active_ * std::pow(training.total / training.active, at(kGain));
    return std::log(at(kFloor) + at(kA) / std::pow(size, at(kAlpha)) +
                    at(kB) / std::pow(effective_tokens(training) / tokens_, at(kBeta)));
  }

  Vector slopes(const Training& training) const {
    constexpr double kStep = 1e-6;
    Vector all;
    for (std::size_t i = 0; i < kConstants; ++i) {
      Vector moved = logs_;
      moved[i] += kStep;
      all.push_back((log_loss(training, moved) - log_loss(training)) / kStep);
    }
    return all;
  }

  double miss(const Rung& rung, const Vector& logs) const {
    return std::log(rung.loss) - log_loss(rung.training, logs);
  }

  double misfit(const Vector& logs) const {
    double sum = 0;
    for (const Rung& rung : rungs_) sum += std::pow(miss(rung, logs) / scatter_, 2);
    for (std::size_t i = 0; i < kConstants; ++i) sum += std::pow((logs[i] - prior_[i]) / kPriorSpread[i], 2);
    return sum;
  }

  std::pair<Cholesky, Vector> normal_equations(double damping) const {
    std::vector<Vector> rows;
    Vector pull;
    for (std::size_t i = 0; i < kConstants; ++i) {
      const double precision = std::pow(kPriorSpread[i], -2);
      rows.emplace_back(i + 1).back() = precision + damping;
      pull.push_back((prior_[i] - logs_[i]) * precision);
    }
    const double weight = std::pow(scatter_, -2);
    for (const Rung& rung : rungs_) {
      const Vector slope = slopes(rung.training);
      for (std::size_t i = 0; i < kConstants; ++i) {
        pull[i] += weight * slope[i] * miss(rung, logs_);
        for (std::size_t j = 0; j <= i; ++j) rows[i][j] += weight * slope[i] * slope[j];
      }
    }
    Cholesky matrix;
    for (Vector& row : rows) matrix.append(std::move(row));
    return {std::move(matrix), std::move(pull)};
  }

  void descend() {
    double damping = 1;
    for (int step = 0; step < 200 && damping < 1e12; ++step) {
      const auto [matrix, pull] = normal_equations(damping);
      Vector next = matrix.solve(pull);
      std::ranges::transform(next, logs_, next.begin(), std::plus());
      const bool is_better = misfit(next) < misfit(logs_);
      if (is_better) logs_ = next;
      damping *= is_better ? 0.3 : 10;
    }
  }

  double estimate_scatter() const {
    const Cholesky matrix = normal_equations(0).first;
    double squares = kPriorScatter * kPriorScatter;
    double freedom = 1;
    for (const Rung& rung : rungs_) {
      squares += std::pow(miss(rung, logs_), 2);
      freedom += 1 - matrix.quadratic(slopes(rung.training)) / (scatter_ * scatter_);
    }
    return std::sqrt(squares / std::max(1.0, freedom));
  }

  std::vector<Rung> rungs_;
  double active_ = 0;
  double tokens_ = 0;
  Vector prior_;
  Vector logs_;
  double scatter_ = kPriorScatter;
  Cholesky curvature_;
};

class FittedLaw : public Law {
 public:
  FittedLaw(Provenance provenance, Fit fit) : Law(std::move(provenance)), fit_(std::move(fit)) {}

  double loss(const Training& training) const override { return std::exp(fit_.log_loss(training)); }

  double error(const Training& training) const override {
    Training within = training;
    within.active = std::clamp(training.active, provenance().fewest_active, provenance().most_active);
    within.total *= within.active / training.active;
    within.tokens = std::min(training.tokens, provenance().most_tokens);
    return std::hypot(loss(training) * fit_.log_error(training), kDrift * (loss(within) - loss(training)));
  }

 private:
  Fit fit_;
};

/// How well the law holds, in words. Refuses it if a run lies far off.
std::string judge(const Fit& fit, const Ladder& ladder) {
  constexpr double kFarOff = 0.12;
  constexpr double kOneRatio = 1.3;
  const auto miss = [&](const Rung& rung) { return std::abs(std::log(rung.loss) - fit.log_loss(rung.training)); };
  const Rung& worst = *std::ranges::max_element(ladder.rungs, {}, miss);
  if (miss(worst) > kFarOff) {
    throw InputError(
        "{}: its loss of {:g} is far from the {:.3g} of the best law through these runs; leave out runs that "
        "diverged or were trained otherwise",
        worst.where, worst.loss, std::exp(fit.log_loss(worst.training)));
  }
  const auto ratio = [](const Rung& rung) { return rung.training.tokens / rung.training.active; };
  const auto [least, most] = std::ranges::minmax_element(ladder.rungs, {}, ratio);
  return fmt::format("no run is over {:.1f}% off{}", 100 * miss(worst),
                     ratio(*most) < kOneRatio * ratio(*least)
                         ? ", but all have one ratio of tokens to parameters, so the best ratio is a guess"
                         : "");
}

}  // namespace

std::unique_ptr<Law> fit_law(const Ladder& ladder) {
  constexpr std::size_t kFewestRuns = 5;
  constexpr double kLeastSpan = 1.5;
  std::set<std::pair<double, double>> distinct;
  Provenance runs{.name = ladder.name, .data = "your data", .fewest_active = INFINITY, .knows_dense = false};
  double fewest_tokens = INFINITY;
  for (const auto& [training, loss, where] : ladder.rungs) {
    distinct.emplace(training.total, training.tokens);
    runs.fewest_active = std::min(runs.fewest_active, training.active);
    runs.most_active = std::max(runs.most_active, training.active);
    fewest_tokens = std::min(fewest_tokens, training.tokens);
    runs.most_tokens = std::max(runs.most_tokens, training.tokens);
    runs.knows_dense |= training.expansion == 1;
    runs.most_expansion = std::max(runs.most_expansion, training.expansion);
  }
  if (distinct.size() < kFewestRuns || runs.most_active < kLeastSpan * runs.fewest_active ||
      runs.most_tokens < kLeastSpan * fewest_tokens) {
    throw InputError("--law: {} has {}, but a law needs {} or more, whose parameters and whose tokens each span {}x",
                     ladder.name, counted(std::ssize(distinct), "different run"), kFewestRuns, kLeastSpan);
  }
  Fit fit(ladder.rungs);
  const std::string quality = judge(fit, ladder);
  runs.source = fmt::format("{}: a floor of {:.3g}, and exponents of {:.2f} for parameters and {:.2f} for tokens; {}",
                            counted(std::ssize(ladder.rungs), "run"), fit.value(kFloor), fit.value(kAlpha),
                            fit.value(kBeta), quality);
  return std::make_unique<FittedLaw>(std::move(runs), std::move(fit));
}

}  // namespace caravan::scaling
