#pragma once

#include <span>
#include <string>

#include "cli/command.h"

// Only parser.cpp sees the parser library.
namespace caravan::cli {

/// The values of `words`, which follow the command's name. Required options are not checked: a job file may give them.
Values parse_words(const Command& command, std::span<const std::string> words);

/// A command line, from the command's name on, that gives these values.
std::vector<std::string> words_of(const Command& command, const Arguments& arguments);

}  // namespace caravan::cli
