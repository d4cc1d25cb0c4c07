#include "consumer.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>

namespace {

constexpr unsigned stream_count = 3;
constexpr std::uint32_t threshold = 900;
constexpr std::size_t pool_size = std::size_t{256} << 20;

std::unique_ptr<Backend> load_backend(const std::string& plugin) {
  void* module = dlopen(plugin.c_str(), RTLD_NOW);
  void* create = module ? dlsym(module, "create_backend") : nullptr;
  if (!create) throw std::runtime_error(std::string("cannot load the backend: ") + dlerror());
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&create_backend)>(create)(stream_count));
}

Summary summarise_on_cpu(const Page& page, std::uint32_t sample_count) {
  Summary summary{};
  std::for_each_n(page, sample_count, [&](std::uint32_t value) {
    if (value <= threshold) return;
    summary = {summary.hits + 1, summary.charge + value, std::max(summary.peak, value)};
  });
  return summary;
}

}  // namespace

/// A stream's part of the pool. Its sectors take turns in it, which stream order makes safe.
struct Consumer::Workspace {
  Page pages[pages_per_sector];
  PageTask tasks[pages_per_sector];
  Summary summaries[pages_per_sector];
};

Consumer::Consumer(const std::string& plugin, const std::vector<Frame*>& segments)
    : tasks_(page_count), summaries_(page_count), backend_(load_backend(plugin)) {
  for (Frame* segment : segments) backend_->register_memory(segment, sizeof *segment);
  backend_->register_memory(tasks_.data(), page_count * sizeof(PageTask));
  backend_->register_memory(summaries_.data(), page_count * sizeof(Summary));
  static_assert(stream_count * sizeof(Workspace) <= pool_size);
  workspaces_ = reinterpret_cast<Workspace*>(backend_->allocate_pool(pool_size));
}

void Consumer::process(const Frame& frame) {
  for (unsigned sector = 0; sector < sector_count; ++sector) enqueue_sector(frame, sector);
  backend_->synchronize();
  check(frame);
  ++frames_;
}

// Nothing here waits, so one sector uploads while another computes and a third downloads.
void Consumer::enqueue_sector(const Frame& frame, unsigned sector) {
  const unsigned stream = sector % stream_count, first = sector * pages_per_sector;
  Workspace* device = workspaces_ + stream;  // The host takes addresses in it, and never reads it.

  for (unsigned slot = 0; slot < pages_per_sector; ++slot) {
    const unsigned page = first + slot;
    const std::uint32_t samples = frame.sample_counts[page];
    backend_->copy(stream, device->pages[slot], frame.pages[page], samples * sizeof(std::uint32_t));
    tasks_[page] = {device->pages[slot], &device->summaries[slot], samples, threshold};
  }
  backend_->copy(stream, device->tasks, &tasks_[first], sizeof device->tasks);
  backend_->summarise(stream, device->tasks, pages_per_sector);
  for (unsigned slot = 0; slot < pages_per_sector; ++slot) {
    backend_->copy(stream, &summaries_[first + slot], &device->summaries[slot], sizeof(Summary));
  }
}

void Consumer::check(const Frame& frame) {
  for (unsigned page = 0; page < page_count; ++page) {
    const Summary& got = summaries_[page];
    const Summary expected = summarise_on_cpu(frame.pages[page], frame.sample_counts[page]);
    if (got.hits != expected.hits || got.charge != expected.charge || got.peak != expected.peak) {
      throw std::runtime_error("page " + std::to_string(page) + " differs from the CPU's result");
    }
    hits_ += got.hits;
  }
}

std::string Consumer::report() const {
  return std::to_string(frames_) + " frames with " + std::to_string(hits_) +
         " hits, all as on the CPU; " + backend_->report();
}
