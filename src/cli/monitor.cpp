#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "base/presets.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "monitor/endpoint.h"
#include "monitor/monitor_report.h"

namespace caravan::cli {
namespace {

using monitor::Snapshot;

std::optional<Seconds> read_time(const Arguments& arguments, const std::string& flag, Seconds least) {
  if (!arguments.has(flag)) return std::nullopt;
  const Seconds time = parse_seconds(arguments[flag], flag);
  if (time < least || time > Seconds(86400))
    throw InputError("{} is {}, but must be from {} to 1d", flag, quote(arguments[flag]), to_string(least));
  return time;
}

monitor::Monitor::Sources read_sources(const Arguments& arguments) {
  monitor::JobLimits limits{read_time(arguments, "--stall-after", Seconds(1))};
  limits.low_mfu = arguments.number("--low-mfu", 0, 1).value_or(limits.low_mfu);
  return {arguments.list("--from"), arguments.text("--run"), limits};
}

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
  print(fmt::format("{}\n{}{}\n", monitor::monitor_text(snapshot), notes, footer));
}

[[noreturn]] void watch(const Arguments& arguments, monitor::Monitor& monitor, const Snapshot& first,
                        Seconds interval) {
  // Nothing is written that could be left half done, so it ends at once, even inside a driver that hangs.
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, [](int) { _exit(0); }));
  std::optional<monitor::Endpoint> endpoint;
  std::string footer = fmt::format("Every {}; Ctrl-C ends it.", to_string(interval));
  if (const auto address = arguments.text("--listen")) {
    const std::string url = endpoint.emplace(*address, monitor::monitor_metrics(first)).url();
    complain(fmt::format("serving {}", url));
    footer += fmt::format(" Serving {}", url);
  }
  AlertLog log;
  for (const Snapshot* snapshot = &first;; snapshot = &monitor.look()) {
    if (endpoint) endpoint->publish(monitor::monitor_metrics(*snapshot));
    if (isatty(STDOUT_FILENO) != 0 && !arguments.has("--json")) {
      redraw(*snapshot, footer);
    } else if (endpoint) {
      log.update(*snapshot);
    } else {
      print((arguments.has("--json") ? monitor::monitor_json(*snapshot).on_one_line()
                                     : monitor::monitor_text(*snapshot)) +
            '\n');
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(interval.value()));
  }
}

ExitCode run(const Arguments& arguments) {
  if (arguments.has("--rules")) {
    print(find_preset("alerts", "prometheus").value_or(""));
    return ExitCode::Done;
  }
  for (const char* const other : {"--json", "--listen", "--interval"}) {
    if (arguments.has("--metrics") && arguments.has(other)) throw InputError("--metrics does not go with {}", other);
  }
  const std::optional<Seconds> interval = read_time(arguments, "--interval", Seconds(0.01));
  monitor::Monitor monitor(read_sources(arguments));
  const Snapshot& snapshot = monitor.look();
  for (const std::string& note : snapshot.notes) complain(printable(note));
  const bool json = arguments.has("--json");
  const bool live_view = isatty(STDOUT_FILENO) != 0 && !json && !arguments.has("--from") &&
                         !arguments.has("--metrics") && (snapshot.job || !snapshot.devices.empty());
  if (json && arguments.has("--listen")) print(monitor::monitor_json(snapshot).indented() + '\n');
  if (live_view || interval || arguments.has("--listen"))
    watch(arguments, monitor, snapshot, interval.value_or(Seconds(2)));
  if (arguments.has("--metrics")) {
    print(monitor::monitor_metrics(snapshot));
  } else {
    print(json ? monitor::monitor_json(snapshot).indented() + '\n' : monitor::monitor_text(snapshot));
  }
  return ExitCode::Done;
}

}  // namespace

Command monitor_command() {
  return {
      "monitor",
      "Watch GPUs and a running job",
      "caravan monitor --run runs/first --listen 9410",
      {{"Sources",
        {{"--from", "FILE...", "Output of nvidia-smi, rocm-smi, dcgm-exporter or dmesg (default: this machine's GPUs)"},
         {"--run", "PATH", "The --out folder of caravan train, or another framework's log"}}},
       {"Alerts",
        {{"--stall-after", "TIME", "A job without a step for this long has stalled (default: from its steps)"},
         {"--low-mfu", "X", "Busy GPUs are flagged below this MFU (default 0.15)"}}},
       {"Output",
        {{"--listen", "ADDRESS", "Serve /metrics to Prometheus at PORT, on loopback, or at HOST:PORT"},
         {"--interval", "TIME", "Keep looking, this often (default 2s on a terminal or with --listen)"},
         {"--metrics", "", "Print Prometheus's metrics once"},
         {"--rules", "", "Print Prometheus's alert rules"},
         {"--json", "", "Print one JSON object; with --interval, one on each line"}}}},
      run};
}

}  // namespace caravan::cli
