#include "tune/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/math.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace caravan::tune {

namespace fs = std::filesystem;

Folder::Folder(const std::string& path) : path_(path) {
  // A trial whose tune was killed has been told to stop, and may take a moment.
  constexpr Seconds kLongestWait{15};
  std::error_code failed;
  fs::create_directories(path_, failed);
  if (failed) throw InputError("--out is {}, which cannot be made: {}", quote(path), failed.message());
  const fs::path mark = path_ / "tune.lock";
  if (!fs::exists(mark) && (fs::exists(runs()) || fs::exists(plan_file()) || !trial_numbers().empty()))
    throw InputError("{} holds a runs.csv, a plan.json or trials that tune did not write; name another --out",
                     quote(path));
  // Trials inherit it.
  lock_ = open(mark.c_str(), O_RDWR | O_CREAT, 0666);  // NOLINT(android-cloexec-open)
  if (lock_ < 0) throw InputError("cannot write in {}: {}", quote(path), std::generic_category().message(errno));
  for (const Stopwatch clock; flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
    if (clock.elapsed() > kLongestWait)
      throw InputError("another tune, or its trial, is still running in {}", quote(path));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

Folder::~Folder() { close(lock_); }

void Folder::hold_to(const std::string& flags, bool has_trials) const {
  const fs::path file = path_ / "flags.txt";
  const std::string before = fs::exists(file) ? std::string(trim(read_text(file))) : flags;
  if (has_trials && before != flags) {
    throw InputError("the trials in {} were made with {}; name another --out, and give their runs.csv as --measured",
                     quote(path_.string()),
                     before.empty() ? "no flags of the software or the layout" : printable(before));
  }
  write_text(file, flags + '\n');
}

std::vector<int> Folder::trial_numbers() const {
  constexpr std::string_view kPrefix = "trial-";
  std::vector<int> numbers;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    int number = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), number);
    if (number > 0 && name == fmt::format("{}{}", kPrefix, number)) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::string Folder::make_up_data(const layout::Job& job) const {
  // Each word is at least one token.
  constexpr int kSteps = 3;
  constexpr int kWordsInText = 500;
  constexpr std::int64_t kMostWords = 16'000'000;
  const std::int64_t texts = ceil_div<std::int64_t>(std::min(kMostWords, kSteps * job.tokens_per_step()), kWordsInText);
  std::string text;
  for (std::int64_t line = 0; line <= texts; ++line) {
    text += R"({"text": ")";
    for (int word = 0; word < kWordsInText; ++word) {
      std::uint64_t letters = mix(line, word);
      for (int i = 0; i < 3; ++i, letters /= 26) text += static_cast<char>('a' + letters % 26);
      text += ' ';
    }
    text += "\"}\n";
  }
  const fs::path file = fs::absolute(path_ / "random-words.jsonl").lexically_normal();
  write_text(file, text);
  return file;
}

}  // namespace caravan::tune
