#pragma once

#include <memory>
#include <vector>

#include "launch/shell/text.h"

// The grammar of bash. Words stay as they were written, quotes and all.
namespace caravan::launch::shell {

struct HereDocument {
  Text body;
  bool expands = true;
};

struct Command {
  enum class Kind {
    Simple,
    /// `parts`, in turn.
    List,
    Subshell,
    /// `parts` are conditions and bodies in pairs, and perhaps a last body.
    If,
    /// On `words[0]`. Each of `parts` is a list whose `words` are its patterns.
    Case,
    /// `words` are the variable and its values, and `parts[0]` is the body.
    For,
    /// `parts` are the condition and the body.
    While,
    Function,
    Arithmetic,
  };
  /// What the command before it in a list must have come to.
  enum class After { Anything, Success, Failure };

  Kind kind = Kind::List;
  After after = After::Anything;
  bool is_negated = false;
  std::vector<Text> words;
  std::vector<Command> parts;
  /// It is shared with the parser, which comes to its body only at the end of the line.
  std::shared_ptr<HereDocument> input;
  /// The file that standard output goes to.
  Text output;
};

/// Skips what it cannot parse.
Command parse(View script, Budget& budget);

/// The words between the parentheses of an array.
std::vector<Text> elements_of(View list, Budget& budget);

/// The end of the quotation, escape or substitution that starts at `at`, or else of the one byte there.
std::size_t end_of_piece(View text, std::size_t at, Budget& budget);

}  // namespace caravan::launch::shell
