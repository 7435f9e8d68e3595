#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace caravan {

/// Names the work that is under way for as long as it lives. Once the program has been silent for two seconds, standard
/// error shows the newest such work: on a terminal as one line that is redrawn and then erased, elsewhere as a line now
/// and then. CARAVAN_PROGRESS=off hides it.
class ProgressNote {
 public:
  /// `what` is a phrase such as "searching layouts"; if empty, nothing is shown. `total` is 0 if it is not known.
  explicit ProgressNote(std::string_view what, std::int64_t total = 0);
  ProgressNote(const ProgressNote&) = delete;
  ProgressNote& operator=(const ProgressNote&) = delete;
  ~ProgressNote();

  /// From any thread.
  void advance() { ++done_; }

  /// "pricing machines, 3 of 12"
  std::string text() const;

 private:
  std::string what_;
  std::int64_t total_;
  std::atomic<std::int64_t> done_ = 0;
};

/// Writes and flushes without tearing the line of progress. Control characters are escaped, so that no name or cell
/// can steer the terminal. Returns whether all was written.
bool write_beside_progress(std::FILE* stream, std::string_view text);
/// The same for the program's own escape sequences, with no text of the user's among them.
bool write_styled(std::FILE* stream, std::string_view text);

/// For a signal's handler.
void erase_progress();

}  // namespace caravan
