// A time frame as it lies in a shared-memory segment: sectors of 8 KiB pages with ragged tails.
#pragma once

#include <cstdint>

constexpr unsigned sector_count = 36;
constexpr unsigned pages_per_sector = 32;
constexpr unsigned page_count = sector_count * pages_per_sector;
constexpr unsigned page_capacity = 2048;

using Page = std::uint32_t[page_capacity];

struct Frame {
  std::uint32_t sample_counts[page_count];
  Page pages[page_count];
};
