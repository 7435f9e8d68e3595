#include "scaling/law.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace caravan::scaling {
namespace {

/// What lies beyond `fresh` is worth less with every repeat, and `half_life` times that in all.
double with_repeats(double all, double fresh, double half_life) {
  return all <= fresh ? all : fresh * (1 + half_life * (1 - std::exp((1 - all / fresh) / half_life)));
}

/// floor + a / N^alpha + b / D^beta
struct PowerLaw {
  double floor;
  double a;
  double alpha;
  double b;
  double beta;

  double loss(double parameters, double tokens) const {
    return floor + a / std::pow(parameters, alpha) + b / std::pow(tokens, beta);
  }
  /// The parameters for which these tokens are the best use of FLOPs.
  double parameters_for(double tokens) const {
    return std::pow(alpha * a / (beta * b) * std::pow(tokens, beta), 1 / alpha);
  }
  /// The least loss for 6 N D FLOPs.
  double best(double flops) const {
    const double parameters = std::pow(alpha * a / (beta * b) * std::pow(flops / 6, beta), 1 / (alpha + beta));
    return loss(parameters, flops / 6 / parameters);
  }
};

constexpr double kParametersHalfLife = 5.309743;
constexpr PowerLaw kChinchilla{1.8172, 482.01, 0.3478, 2085.43, 0.3658};

PowerLaw joint_moe(double expansion) {
  constexpr double kStart = 2.0732;
  constexpr double kMost = 290.4521;
  const double experts = 1 / (1 / (expansion - 1 + 1 / (1 / kStart - 1 / kMost)) + 1 / kMost);
  return {1.3637, 35.91 * std::pow(experts, -0.2285), 0.1889 - 0.0098 * std::log(experts),
          35.98 * std::pow(experts, 0.5529), 0.1775 + 0.0259 * std::log(experts)};
}

/// The least value from `low` to `high` that is `enough`, on a logarithmic scale.
double least(double low, double high, const std::function<bool(double)>& enough) {
  constexpr int kHalvings = 50;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = std::sqrt(low * high);
    (enough(middle) ? high : low) = middle;
  }
  return high;
}

/// How many times the FLOPs a dense model needs to match an MoE, near the top of the joint law's runs.
double compute_multiplier(double expansion) {
  constexpr double kFlops = 5e20;
  const double loss = joint_moe(expansion).best(kFlops);
  return expansion <= 1 ? 1 : least(1, 100, [&](double times) { return joint_moe(1).best(times * kFlops) <= loss; });
}

/// Parameters beyond those that suit the unique tokens lose their worth as repeats do.
double credited(const Training& training) {
  return with_repeats(training.active - training.surplus, kChinchilla.parameters_for(training.unique),
                      kParametersHalfLife);
}

double chinchilla(const Training& training) { return kChinchilla.loss(credited(training), effective_tokens(training)); }

double chinchilla_moe(const Training& training) {
  return kChinchilla.loss(credited(training) * compute_multiplier(training.expansion), effective_tokens(training));
}

double joint(const Training& training) {
  return joint_moe(training.expansion).loss(credited(training), effective_tokens(training));
}

double data_constrained(const Training& training) {
  const PowerLaw law{std::exp(0.6254804), std::exp(6.255414), 0.3526596, std::exp(7.3049974), 0.3526596};
  const double suited = law.parameters_for(std::min(training.tokens, training.unique));
  return law.loss(with_repeats(training.active - training.surplus, suited, kParametersHalfLife),
                  effective_tokens(training));
}

class PublishedLaw : public Law {
 public:
  PublishedLaw(Provenance provenance, double (*formula)(const Training&))
      : Law(std::move(provenance)), formula_(formula) {}

  double loss(const Training& training) const override { return formula_(training); }

  double error(const Training& training) const override {
    // Assumed: the scatter of runs about a law, and how much of an MoE's gain may not carry over to our shapes.
    constexpr double kScatter = 0.005;
    constexpr double kDoubtfulGain = 1.0 / 3;
    // The standard error of Chinchilla's exponents (arXiv 2404.10102).
    constexpr double kExponent = 0.02;
    const Provenance& runs = provenance();
    const double here = loss(training);
    const double reducible = here - loss({1e30, 1e30, training.expansion, 1e30});
    const double distance =
        std::log(std::max({1.0, training.active / runs.most_active, runs.fewest_active / training.active,
                           training.tokens / runs.most_tokens}));
    Training dense = training;
    dense.expansion = 1;
    return std::hypot(kScatter * here, kExponent * distance * reducible, kDoubtfulGain * (loss(dense) - here));
  }

 private:
  double (*formula_)(const Training&);
};

std::vector<std::pair<Provenance, double (*)(const Training&)>> published() {
  return {
      {{kDefaultLaw, "chinchilla, with the gain of experts from joint-moe", "MassiveText", 70e6, 16e9, 500e9, true, 32},
       chinchilla_moe},
      {{"chinchilla", "Hoffmann et al., arXiv 2203.15556, as refitted in arXiv 2404.10102", "MassiveText", 70e6, 16e9,
        500e9},
       chinchilla},
      {{"joint-moe", "Ludziejewski et al., arXiv 2502.05172", "FineWeb-Edu", 79e6, 2.7e9, 80e9, true, 32}, joint},
      {{"data-constrained", "Muennighoff et al., arXiv 2305.16264", "C4", 10e6, 9e9, 900e9}, data_constrained}};
}

}  // namespace

double effective_tokens(const Training& training) { return with_repeats(training.tokens, training.unique, 15.387756); }

std::optional<double> Law::tokens_for(Training training, double target) const {
  constexpr double kMostTokens = 1e16;
  const auto reaches = [&](double tokens) {
    training.tokens = tokens;
    return loss(training) <= target;
  };
  return reaches(kMostTokens) ? std::optional(least(1, kMostTokens, reaches)) : std::nullopt;
}

std::vector<std::string> Law::beyond(const Training& training) const {
  constexpr double kNotable = 1.1;
  std::vector<std::string> ways;
  const auto add = [&](double times, std::string_view before, std::string_view after) {
    if (times > kNotable) ways.push_back(fmt::format("{}{:.{}f}{}", before, times, times < 10 ? 1 : 0, after));
  };
  add(training.active / provenance_.most_active, "", "x the parameters");
  add(provenance_.fewest_active / training.active, "1/", " of the parameters");
  add(training.tokens / provenance_.most_tokens, "", "x the tokens");
  return ways;
}

std::vector<std::string> published_names() {
  std::vector<std::string> names;
  for (const auto& [provenance, formula] : published()) names.push_back(provenance.name);
  return names;
}

std::unique_ptr<Law> published_law(std::string_view name) {
  for (auto& [provenance, formula] : published()) {
    if (provenance.name == name) return std::make_unique<PublishedLaw>(std::move(provenance), formula);
  }
  return nullptr;
}

}  // namespace caravan::scaling
