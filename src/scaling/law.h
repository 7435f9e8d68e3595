#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// Scaling laws: the loss that a model reaches, from its size and its tokens.
namespace caravan::scaling {

struct Training {
  /// Parameters, with the embeddings.
  double active = 0;
  double total = active;
  /// The experts, over those that a token is routed to; 1 for a dense model.
  double expansion = 1;
  double tokens = 0;
  /// Of the data, which is repeated if there are more tokens than this.
  double unique = INFINITY;
  /// Of `active`, the embeddings of a larger vocabulary than published laws had, which give them no credit.
  double surplus = 0;
};

/// Where a law comes from, and the runs that it was fitted to.
struct Provenance {
  std::string name;
  std::string source;
  /// What its losses are of.
  std::string data;
  double fewest_active = 0;
  double most_active = 0;
  double most_tokens = 0;
  bool knows_dense = true;
  /// 1 if it knows no MoE.
  double most_expansion = 1;
};

class Law {
 public:
  explicit Law(Provenance provenance) : provenance_(std::move(provenance)) {}
  Law(const Law&) = delete;
  Law& operator=(const Law&) = delete;
  virtual ~Law() = default;

  const Provenance& provenance() const { return provenance_; }

  /// In nats for each token. It never rises with the tokens.
  virtual double loss(const Training& training) const = 0;
  /// The standard deviation of that.
  virtual double error(const Training& training) const = 0;

  /// Nothing if no number of tokens gets there.
  std::optional<double> tokens_for(Training training, double target) const;
  /// Each way in which it lies beyond the law's runs: "4.4x the parameters".
  std::vector<std::string> beyond(const Training& training) const;

 private:
  Provenance provenance_;
};

/// The fresh tokens that teach as much as these, some of which are repeats (arXiv 2305.16264).
double effective_tokens(const Training& training);

inline constexpr const char* kDefaultLaw = "chinchilla-moe";
std::vector<std::string> published_names();
/// Null if there is none of that name.
std::unique_ptr<Law> published_law(std::string_view name);

}  // namespace caravan::scaling
