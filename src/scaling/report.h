#pragma once

#include "base/error.h"
#include "base/report/document.h"
#include "scaling/sizing.h"

// The result of `size`.
namespace caravan::scaling {

/// A kind of model of which no size will do.
struct Rejected {
  int expansion = 1;
  std::string reason;
};

struct Sizing {
  Goal goal;
  std::shared_ptr<const Law> law;
  std::string accelerator;
  /// The best size of each kind, best first.
  std::vector<Option> options;
  std::vector<Rejected> rejected;
  /// The folder, and the option that is in it.
  std::optional<std::pair<std::string, int>> saved;
};

void list_columns(Columns<Sizing>& columns);
void compose(Document& document, const Sizing& sizing);
std::string to_csv(const Sizing& sizing);

inline ExitCode exit_code(const Sizing& sizing) {
  return sizing.options.empty() ? ExitCode::NothingFits : ExitCode::Done;
}

}  // namespace caravan::scaling
