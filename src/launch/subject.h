#pragma once

#include <initializer_list>

#include "launch/launch.h"

namespace caravan::launch {

/// A plan on its way to one target.
struct Subject {
  Target target;
  const model::Config& config;
  const model::Model& model;
  const cluster::Cluster& cluster;
  const layout::Job& job;
  const framework::Software& software;
  const layout::Layout& layout;
  const estimate::Plan& plan;

  /// Throws "TARGET cannot express `what`; `advice`".
  [[noreturn]] void refuse(std::string_view what, std::string_view advice) const;
  /// The same for a choice of the user's or the planner's, which `flags` would change.
  void refuse_if(bool condition, std::string_view what, std::string_view flags) const;
  /// The same for a part of the model.
  void refuse_model_if(bool condition, std::string_view what) const;

  bool is_family(std::initializer_list<std::string_view> families) const;
  /// Whether some layers are recomputed in full and others not at all.
  bool recomputes_partly() const;
  /// As many as fit a node and divide the job, since torchrun starts the same number everywhere.
  int ranks_per_node() const;
  /// "torchrun" with its options for the size of the job.
  std::string torchrun() const;
  /// Comment lines, for a shell or Python, that say which plan this is.
  std::string heading() const;
};

/// Adds what holds of the plan whatever runs it.
void add_cautions(const Subject& subject, std::vector<std::string>& notes);

/// A Python literal for any text.
std::string python_text(std::string_view text);
inline std::string_view python_flag(bool value) { return value ? "True" : "False"; }

Launch to_megatron(const Subject& subject);
Launch to_torchtitan(const Subject& subject);
Launch to_deepspeed(const Subject& subject);
Launch to_trl(const Subject& subject);

/// The `zero_optimization` section of a DeepSpeed config, which TRL uses too.
Json zero_section(const Subject& subject);
/// Refuses what neither DeepSpeed's config nor TRL can ask of a model from transformers.
void require_transformers_trainer(const Subject& subject);

}  // namespace caravan::launch
