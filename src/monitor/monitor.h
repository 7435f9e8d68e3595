#pragma once

#include <memory>

#include "importers/nvml.h"
#include "monitor/job.h"

namespace caravan::monitor {

struct Snapshot {
  Seconds unix_time;
  std::vector<importers::Device> devices;
  std::vector<importers::KernelLog> kernel_logs;
  std::optional<Job> job;
  /// The critical ones first.
  std::vector<importers::Alert> alerts;
  std::vector<std::string> notes;
};

/// Looks at GPUs and a job, again and again.
class Monitor {
 public:
  struct Sources {
    /// Without any, this machine's GPUs.
    std::vector<std::string> files;
    /// A run's folder, or a log.
    std::optional<std::string> run;
    JobLimits limits;
  };
  explicit Monitor(Sources sources);

  /// The first look refuses a source that it cannot read. Later ones keep its last reading, and raise an alert.
  const Snapshot& look();

 private:
  void read_devices();
  void read_job();

  Sources sources_;
  std::unique_ptr<importers::Nvml> nvml_;
  Snapshot snapshot_;
  bool first_ = true;
  /// Files are read again only once they have changed.
  std::string files_stamp_;
  std::string log_stamp_;
};

}  // namespace caravan::monitor
