#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "data/hub_files.h"
#include "model/hub.h"

namespace caravan::run {

/// `hub.json` in a run's folder: the commit that each id stood for. The first rank to need one asks the Hub, and the
/// others, like all that resume the run, read its answer here. docs/formats.md has the format.
class HubRecord {
 public:
  /// Touches no file until an id is looked up.
  HubRecord(std::string out, bool resumes);

  std::string commit(const model::HubId& id, data::HubPart part) const;
  /// The folder that holds `part` of that commit.
  std::string fetch(const model::HubId& id, data::HubPart part) const;

 private:
  struct Pin {
    std::string id;
    std::string commit;
    Seconds time;
    /// Each part that was fetched whole, and the files that the snapshot then had.
    std::vector<std::string> parts;
    std::vector<std::string> files;
  };
  std::string path() const;
  std::vector<Pin> read() const;
  void write(const std::vector<Pin>& pins) const;
  /// Null if neither this launch nor the run that it resumes has one.
  Pin* find(std::vector<Pin>& pins, const model::HubId& id) const;

  std::string out_;
  bool resumes_;
};

}  // namespace caravan::run
