#pragma once

#include <span>
#include <string>

#include "cli/command.h"

// Only parser.cpp sees the parser library.
namespace caravan::cli {

/// The values of `words`, which follow the command's name. Required options are not checked: a job file may give them.
Values parse_words(const Command& command, std::span<const std::string> words);

/// What a user means by `word` as this option's value: their own file, if they keep one under a preset's name.
std::string meant_by(const Option& option, const std::string& word);

/// A command line, from the command's name on, that gives these values.
std::vector<std::string> words_of(const Command& command, const Arguments& arguments);

}  // namespace caravan::cli
