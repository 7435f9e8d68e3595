#include "base/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>
#include <vector>

#include "base/terminal.h"
#include "base/text.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr seconds kPatience(2);
constexpr seconds kBetweenLoggedLines(30);
constexpr std::chrono::milliseconds kBetweenRedraws(200);
constexpr std::string_view kEraseLine = "\r\x1b[K";

std::atomic<bool> line_is_drawn = false;

void write_raw(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

/// A line that wrapped could not be erased.
std::string fit_to_terminal(const std::string& line) {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? line.substr(0, size.ws_col - 1) : line;
}

/// Its thread lives only while there is work, so that a process may fork between pieces of work.
class Display {
 public:
  void add(const ProgressNote* work) {
    const std::scoped_lock lock(membership_, mutex_);
    works_.push_back(work);
    if (works_.size() > 1 || wanted_off()) return;
    started_ = Clock::now();
    patience_ = kPatience;
    due_ = started_ + patience_;
    start_thread();
  }

  void remove(const ProgressNote* work) {
    const std::scoped_lock membership(membership_);
    {
      const std::scoped_lock lock(mutex_);
      std::erase(works_, work);
      if (!works_.empty()) return;
      erase_progress();
    }
    idle_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  bool write(std::FILE* stream, std::string_view text) {
    const std::scoped_lock lock(mutex_);
    erase_progress();
    const bool whole = std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
    due_ = Clock::now() + patience_;
    return whole;
  }

 private:
  static bool wanted_off() {
    const char* const value = std::getenv("CARAVAN_PROGRESS");
    const std::string setting = to_lower(value != nullptr ? value : "");
    return setting == "off" || setting == "0";
  }

  void start_thread() {
    // The thread inherits this mask, so handlers keep running on the threads that they interrupt.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      thread_ = std::thread([this] { show(); });
    } catch (const std::system_error&) {
      thread_ = {};  // past a limit on threads or memory, the work matters more than its progress
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void show() {
    const bool redraws = is_terminal(STDERR_FILENO);
    std::unique_lock lock(mutex_);
    while (!idle_.wait_for(lock, kBetweenRedraws, [this] { return works_.empty(); })) {
      const Clock::time_point now = Clock::now();
      const std::string work = works_.back()->text();
      if (work.empty()) erase_progress();
      if (now < due_ || work.empty()) continue;
      const auto elapsed = std::chrono::duration_cast<seconds>(now - started_);
      const std::string line = fmt::format("caravan: {} ({} s)", work, elapsed.count());
      if (!redraws) {
        write_raw(line + '\n');
        patience_ = kBetweenLoggedLines;
        due_ = now + patience_;
      } else if (const pid_t foreground = tcgetpgrp(STDERR_FILENO); foreground < 0 || foreground == getpgrp()) {
        line_is_drawn = true;
        write_raw(fmt::format("{}{}", kEraseLine, fit_to_terminal(line)));
      }
    }
  }

  /// Held across the start and the end of the thread.
  std::mutex membership_;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::vector<const ProgressNote*> works_;
  Clock::time_point started_;
  seconds patience_ = kPatience;
  Clock::time_point due_;
  std::thread thread_;
};

/// Never destroyed, since a program may exit in the middle of its work.
Display& display() {
  static auto* const kDisplay = new Display;
  return *kDisplay;
}

}  // namespace

ProgressNote::ProgressNote(std::string_view what, std::int64_t total) : what_(printable(what)), total_(total) {
  display().add(this);
}

ProgressNote::~ProgressNote() { display().remove(this); }

std::string ProgressNote::text() const {
  return total_ > 0 ? fmt::format("{}, {} of {}", what_, done_.load(), total_) : what_;
}

bool write_beside_progress(std::FILE* stream, std::string_view text) {
  return display().write(stream, escape_controls(text));
}

bool write_styled(std::FILE* stream, std::string_view text) { return display().write(stream, text); }

void erase_progress() {
  if (line_is_drawn.exchange(false)) write_raw(kEraseLine);
}

}  // namespace caravan
