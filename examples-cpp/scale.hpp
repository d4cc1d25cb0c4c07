// The kernel of scale.comp, for the examples that need one.
#pragma once

#include <cstdint>

#include "scale.spv.h"

struct ScaleArgs {
  const float* source;
  float* result;
  std::uint32_t count;
  float factor;
};

constexpr std::uint32_t scale_groups(std::uint32_t count) { return (count + 63) / 64; }
