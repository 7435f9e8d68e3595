#pragma once

#include <optional>
#include <string>
#include <vector>

#include "framework/framework.h"
#include "layout/layout.h"
#include "model/model.h"

namespace caravan::framework {

/// Which layouts can run one job. The model and the framework must outlive it.
class Rulebook {
 public:
  Rulebook(const layout::Job& job, const model::Model& model, const Framework& framework);

  /// The first rule that a layout breaks, with the arithmetic that fails; nothing if it can run.
  std::optional<std::string> broken_by(const layout::Layout& layout) const;
  /// Throws that rule as bad input.
  void require_legal(const layout::Layout& layout) const;

  // The same in parts, so that a search can stop at the first bad choice. The later ones assume legal degrees.
  std::optional<std::string> broken_by_degrees(const layout::Layout& layout) const;
  std::optional<std::string> broken_by_pipeline(const layout::Layout& layout) const;
  std::optional<std::string> broken_by_batch(const layout::Layout& layout) const;
  std::optional<std::string> broken_by_memory_savers(const layout::Layout& layout) const;

  std::optional<std::string> broken_by_order(const layout::Layout& layout) const;
  std::optional<std::string> broken_by_chunks(const layout::Layout& layout) const;

  bool suits_heads(int tp) const;

 private:
  std::optional<std::string> broken_by_context(const layout::Layout& layout) const;
  std::optional<std::string> broken_by_shard_degree(const layout::Layout& layout) const;

  struct Heads {
    std::int64_t queries;
    std::int64_t kv;
  };

  layout::Job job_;
  const model::Model& model_;
  const Framework& framework_;
  int experts_;
  // The greatest common divisors of the widths that tensor parallelism cuts.
  std::int64_t dense_width_ = 0;
  std::int64_t expert_width_ = 0;
  std::vector<Heads> heads_;
};

}  // namespace caravan::framework
