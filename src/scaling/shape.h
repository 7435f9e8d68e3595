#pragma once

#include "base/json_writer.h"
#include "model/config.h"
#include "scaling/law.h"

// Models of any size in the proportions of Qwen3, which every framework trains and every engine serves.
namespace caravan::scaling {

/// GPT-2's, padded; the published laws had that or a smaller one.
inline constexpr int kDefaultVocabulary = 50'304;
/// The `_source` of such a config.
inline constexpr std::string_view kMadeBySize = "caravan size";

struct Shape {
  int hidden = 0;
  int layers = 0;
  /// The experts, over those that a token is routed to; 1 for a dense model.
  int expansion = 1;
  int vocabulary = kDefaultVocabulary;
  int context = 4096;

  Json json() const;
  model::Config config() const;
};

/// Like `kind`, in every size from a few thousand active parameters to a few trillion, a few percent apart.
std::vector<Shape> all_sizes(Shape kind);

Training training_of(const model::Model& model, double tokens = 0);
/// Of a shape with so many parameters for each active one.
double expansion_of(double sparsity);

}  // namespace caravan::scaling
