#include "monitor/command.h"

#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "base/presets.h"
#include "base/progress.h"
#include "base/report/output.h"
#include "monitor/endpoint.h"
#include "monitor/report.h"

namespace caravan::monitor {
namespace {

constexpr Seconds kDefaultInterval{2};

/// For a service's log: each alert once as it comes, and once as it goes.
class AlertLog {
 public:
  void update(const Snapshot& snapshot) {
    std::set<std::string> now;
    for (const importers::Alert& alert : snapshot.alerts) {
      const std::string key = fmt::format("{} {} of {}", name_of(alert.severity), name_of(alert.kind), alert.subject);
      if (!raised_.contains(key)) complain(printable(fmt::format("{}: {}", key, alert.cause)));
      now.insert(key);
    }
    for (const std::string& key : raised_) {
      if (!now.contains(key)) complain(printable(fmt::format("cleared: {}", key)));
    }
    raised_ = std::move(now);
  }

 private:
  std::set<std::string> raised_;
};

void redraw(const Snapshot& snapshot, const std::string& footer) {
  constexpr std::string_view kHomeAndClear = "\x1b[H\x1b[J";
  std::string notes;
  for (const std::string& note : snapshot.notes) notes += printable(note) + '\n';
  write_styled(stdout, kHomeAndClear);
  print(fmt::format("{}\n{}{}\n", render(snapshot), notes, footer));
}

[[noreturn]] void watch(const MonitorRequest& request, Monitor& monitor, const Snapshot& first) {
  // Nothing is written that could be left half done, so it ends at once, even inside a driver that hangs.
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, [](int) { _exit(0); }));
  const Seconds interval = request.interval.value_or(kDefaultInterval);
  std::optional<Endpoint> endpoint;
  std::string footer = fmt::format("Every {}; Ctrl-C ends it.", to_string(interval));
  if (request.listen) {
    const std::string url = endpoint.emplace(*request.listen, monitor_metrics(first)).url();
    complain(fmt::format("serving {}", url));
    footer += fmt::format(" Serving {}", url);
  }
  AlertLog log;
  for (const Snapshot* snapshot = &first;; snapshot = &monitor.look()) {
    if (endpoint) endpoint->publish(monitor_metrics(*snapshot));
    if (isatty(STDOUT_FILENO) != 0 && !request.json) {
      redraw(*snapshot, footer);
    } else if (endpoint) {
      log.update(*snapshot);
    } else {
      print((request.json ? to_json(*snapshot).on_one_line() : render(*snapshot)) + '\n');
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(interval.value()));
  }
}

}  // namespace

void list_settings(Settings& settings, MonitorRequest& request) {
  constexpr Seconds kDay{86400};
  Monitor::Sources& sources = request.sources;
  settings.group("Sources");
  settings.add("--from", sources.files, "FILE...", "Output of nvidia-smi, rocm-smi, dcgm-exporter or dmesg")
      .input()
      .by_default("this machine's GPUs");
  settings.add("--run", sources.run, "PATH", "The --out folder of caravan train, or another framework's log").input();
  settings.group("Alerts");
  settings.add("--stall-after", sources.limits.stall_after, "TIME", "A job without a step for this long has stalled")
      .range(Seconds(1), kDay)
      .by_default("from its steps");
  settings.add("--low-mfu", sources.limits.low_mfu, "X", "Busy GPUs are flagged below this MFU").range(0, 1);
  settings.group("Output");
  settings.add("--listen", request.listen, "ADDRESS",
               "Serve /metrics to Prometheus at PORT, on loopback, or at HOST:PORT");
  settings.add("--interval", request.interval, "TIME", "Keep looking, this often")
      .range(Seconds(0.01), kDay)
      .by_default(fmt::format("{}s on a terminal or with --listen", kDefaultInterval.value()));
  settings.add("--metrics", request.metrics, "", "Print Prometheus's metrics once")
      .excludes("--json")
      .excludes("--listen")
      .excludes("--interval");
  settings.add("--rules", request.rules, "", "Print Prometheus's alert rules");
  settings.add("--json", request.json, "", "Print one JSON object; with --interval, one on each line");
}

ExitCode run_monitor(const MonitorRequest& request) {
  if (request.rules) {
    print(find_preset("alerts", "prometheus").value_or(""));
    return ExitCode::Done;
  }
  Monitor monitor(request.sources);
  const Snapshot& snapshot = monitor.look();
  for (const std::string& note : snapshot.notes) complain(printable(note));
  const bool live_view = isatty(STDOUT_FILENO) != 0 && !request.json && request.sources.files.empty() &&
                         !request.metrics && (snapshot.job || !snapshot.devices.empty());
  if (request.json && request.listen) present(snapshot, {.json = true});
  if (live_view || request.interval || request.listen) watch(request, monitor, snapshot);
  if (request.metrics) {
    print(monitor_metrics(snapshot));
  } else {
    present(snapshot, {.json = request.json});
  }
  return ExitCode::Done;
}

}  // namespace caravan::monitor
