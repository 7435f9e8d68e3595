#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/python_source.h"

namespace caravan::launch::torchtitan {

/// All that a config sets, by dotted paths such as "training.steps", and which of it has been understood. An object is
/// a `Call` of its class, followed by its fields. One in a list has its class for a name: "transforms.LoRATransform".
class Options {
 public:
  /// The names that one option has had. The first that is there counts.
  using Paths = std::initializer_list<std::string_view>;

  /// `shown` is how the user would know it.
  void add(std::string path, PythonValue value, std::string shown);

  /// Null if it is not there. This alone does not count as reading it.
  const PythonValue* find(Paths paths) const;

  // Nothing if it is not there, or if it is of another type and so stays unread.
  std::optional<double> number(Paths paths);
  /// Whole, and from `least` up to what an `int` holds.
  std::optional<int> count(Paths paths, int least = 1);
  std::optional<bool> flag(Paths paths);
  /// In lower case, and one of `known` if there are any.
  std::optional<std::string> text(Paths paths, Paths known = {});
  std::optional<std::vector<std::string>> texts(Paths paths);
  /// Whether it is an object of one of these classes. Its fields are still to be read.
  bool object(std::string_view path, Paths classes);
  bool is_none(Paths paths);

  /// Counts these as read; `pass` also takes all that lies below them.
  void accept(Paths paths);
  void pass(Paths paths);
  /// Takes that back, for a value that cannot be priced as it is.
  void doubt(Paths paths);

  std::vector<std::string> unread() const;

 private:
  struct Option {
    std::string path;
    PythonValue value;
    std::string shown;
    bool is_read = false;
  };

  const PythonValue* take(Paths paths, PythonValue::Kind kind);
  void mark(Paths paths, bool is_read);

  std::vector<Option> options_;
};

/// "Trainer" for "torchtitan.trainer.Trainer.Config".
std::string_view class_of(const PythonValue& object);

/// The tables of a job file, which releases up to 0.2 took. Nothing for any other text.
std::optional<Options> read_job_file(const std::string& path, std::string_view text);

}  // namespace caravan::launch::torchtitan
