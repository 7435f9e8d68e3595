#pragma once

#include <string>
#include <vector>

#include "plan/problem_request.h"

namespace caravan::plan {

/// All that a user can say of a run.
struct RunSettings {
  ProblemRequest problem;
  layout::LayoutChoices layout;
};
/// In three groups: "Job", "Software" and "Layout".
void list_settings(Settings& settings, RunSettings& run);

/// What a log or a launch says of a run, and where it says so. Of two values for one field, the first holds.
class StatedRun {
 public:
  struct Source {
    /// The log's own name for the value, or the reason for assuming it.
    std::string text;
    bool assumed = false;
  };
  /// A value that `fill_in` took.
  struct Taken {
    /// As they would be typed: {"--tp", "4"}, or {"--no-overlap"}.
    std::vector<std::string> words;
    Source source;
  };

  /// `member` is of `Layout`, `Software`, `SoftwareRequest` or `ProblemRequest`.
  template <typename Value, typename Owner>
  void state(Value Owner::*member, std::type_identity_t<Value> value, Source source) {
    const auto put = [&]<typename Part>(Part& part) {
      if constexpr (std::same_as<Part, Owner>) {
        if (record(&(part.*member), std::move(source))) part.*member = std::move(value);
      } else {
        if (record(&((*part).*member), std::move(source))) part.set(member, std::move(value), Origin::EarlierRun);
      }
    };
    if constexpr (std::same_as<Owner, layout::Layout>) {
      put(values_.layout);
    } else if constexpr (std::same_as<Owner, framework::Software>) {
      put(values_.problem.software.settings);
    } else if constexpr (std::same_as<Owner, framework::SoftwareRequest>) {
      put(values_.problem.software);
    } else {
      put(values_.problem);
    }
  }
  /// The same for a count that may be of any size. One below 1 says nothing.
  template <typename Member>
  void state_count(Member member, double count, Source source) {
    if (count >= 1) state(member, to_int(count), std::move(source));
  }
  /// Flags of `RunSettings`, as they would be typed.
  void state_flags(std::string_view flags, const Source& source);
  /// Rounded. One that is too large stays so for every setting.
  static int to_int(double count);

  /// An argument of the run's that says what an export says with others, or exported ones that the run lacks.
  struct OtherSpelling {
    /// Empty if the run has nothing in their place.
    std::string argument;
    std::vector<std::string> in_place_of;
    /// An exported argument whose change would outdate it too.
    std::string depends_on;
  };
  std::vector<OtherSpelling> other_spellings;

  const RunSettings& values() const { return values_; }

  /// Gives `run` the values that it has neither settled itself nor overridden, and lists them in the order in which
  /// they were stated. One that is out of its setting's range is refused.
  std::vector<Taken> fill_in(Partial<RunSettings>& run) const;
  /// The same for those of its flags that `settings` has.
  std::vector<Taken> fill_in(Settings& settings) const;

 private:
  struct Statement {
    /// Of the field, in `RunSettings`.
    std::ptrdiff_t offset = 0;
    Source source;
  };

  /// False if the field has a value already.
  bool record(const void* field, Source source);

  RunSettings values_;
  std::vector<Statement> statements_;
};

/// Leaves open those settings of the software that were stated but follow from a layout, so that a search may change
/// them.
void forget_what_suits_one_layout(Settings settings);

}  // namespace caravan::plan
