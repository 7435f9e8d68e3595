#pragma once

#include <filesystem>
#include <list>
#include <memory>
#include <string>

#include "base/fields.h"
#include "runtime/train/fragment.h"
#include "runtime/train/stored_weight.h"

namespace caravan::train {

inline constexpr std::string_view kSingleFile = "model.safetensors";
inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";

/// The weights in a Hugging Face folder.
class StoredWeights {
 public:
  /// Null if the folder holds no weights. Weights in a form that cannot be read are refused, never passed over.
  /// `config` says how they are quantised. The names of a multimodal model's text model become those of one by itself.
  static std::unique_ptr<StoredWeights> open(const std::string& folder, const Field& config);

  /// Refuses files that lack one of the model's tensors, or hold it in another shape or type. Returns the names of
  /// the stored tensors that the model has no use for.
  std::vector<std::string> check(const nn::Parameters& whole_model) const;

  /// For a config that ties the head to the embedding. As in transformers, the table may be stored under either name
  /// or both; if the two differ, they stay apart and this is false.
  bool tie_head();

  /// How far each token's row of the head lies from the nearest of zero, the mean of all rows and any other row; 1 is a
  /// typical row's distance from the mean. Near 0, no hidden state makes the token the likeliest by far.
  std::vector<double> distinctness(const std::vector<int>& tokens) const;

  /// Whether some tensor's name ends so.
  bool holds(std::string_view ending) const;

  /// Tells these weights from others, by each tensor's name and first values.
  const std::string& fingerprint() const { return fingerprint_; }

  const std::string& folder() const { return folder_; }

  /// False for a piece that a stored model need not have, and that this one lacks.
  bool supplies(const nn::Piece& piece) const;
  /// Little else leaves the disk.
  void read(const Fragment& wanted) const;

  /// Where a piece that they supply lies.
  nn::Place place_of(const nn::Piece& piece) const;
  /// The type that a piece came in; for one that is quantised or absent, that of the model.
  at::ScalarType type_of(const nn::Piece& piece) const;
  /// That of its embedding.
  at::ScalarType type() const;
  bool is_quantised() const;
  /// Quantises those of `tensors` that are so here, by name.
  NamedTensors quantise_alike(NamedTensors tensors) const;

 private:
  void join_scales(const Field& config);
  const StoredWeight* find(const nn::Piece& piece, nn::Place& place) const;

  std::string folder_;
  std::string fingerprint_;
  std::list<SafetensorsFile> files_;
  std::map<std::string, StoredWeight> tensors_;
};

}  // namespace caravan::train
