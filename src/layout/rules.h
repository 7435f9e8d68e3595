#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layout/framework.h"
#include "layout/layout.h"
#include "model/model.h"

namespace caravan::layout {

/// Which layouts can run one job. The model and the framework must outlive it.
class Rulebook {
 public:
  Rulebook(const Job& job, const model::Model& model, const Framework& framework);

  /// The first rule that a layout breaks, with the arithmetic that fails; nothing if it can run.
  std::optional<std::string> broken_by(const Layout& layout) const;
  /// Throws that rule as bad input.
  void require_legal(const Layout& layout) const;

  // The same in parts, so that a search can stop at the first bad choice. The later ones assume legal degrees.
  std::optional<std::string> broken_by_degrees(const Layout& layout) const;
  std::optional<std::string> broken_by_pipeline(const Layout& layout) const;
  std::optional<std::string> broken_by_batch(const Layout& layout) const;
  std::optional<std::string> broken_by_memory_savers(const Layout& layout) const;

  std::optional<std::string> broken_by_order(const Layout& layout) const;
  std::optional<std::string> broken_by_chunks(const Layout& layout) const;

  bool suits_heads(int tp) const;

 private:
  struct Heads {
    std::int64_t queries;
    std::int64_t kv;
  };

  Job job_;
  const model::Model& model_;
  const Framework& framework_;
  int experts_;
  // The greatest common divisors of the widths that tensor parallelism cuts.
  std::int64_t dense_width_ = 0;
  std::int64_t expert_width_ = 0;
  std::vector<Heads> heads_;
};

}  // namespace caravan::layout
