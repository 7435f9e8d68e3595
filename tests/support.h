#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"

#define EXPECT_REFUSED(statement, words) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<caravan::InputError>(testing::HasSubstr(words)))
