// Uploads a vector, doubles it in a kernel, and downloads it.
#include <cstdio>
#include <numeric>
#include <vector>
#include <vkferry.hpp>

#include "scale.hpp"

int main() try {
  const vkferry::Context context(vkferry::Library::linked());
  const vkferry::Stream stream(context);
  const vkferry::Kernel scale(context, scale_spv);

  constexpr std::uint32_t count = 1000;
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0f);
  vkferry::Buffer<float> source(context, vkferry::Memory::device, count);
  vkferry::Buffer<float> result(context, vkferry::Memory::device, count);

  stream.copy(source, values);
  stream.launch(scale, scale_groups(count), ScaleArgs{nullptr, nullptr, count, 2.0f},
                vkferry::reads(source).as(&ScaleArgs::source),
                vkferry::overwrites(result).as(&ScaleArgs::result));
  stream.copy(values, result);
  stream.synchronize();

  std::printf("%s: 2 * 999 = %g\n", context.properties().name, values[999]);
  return values[999] == 1998.0f ? 0 : 1;
} catch (const vkferry::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
