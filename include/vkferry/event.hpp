// Positions in a stream.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_EVENT_HPP
#define VKFERRY_EVENT_HPP

#include <chrono>
#include <cstdint>
#include <optional>

#include "context.hpp"

namespace vkferry {

/// Owns a VkfEvent. Stream::record places it.
class Event : public detail::Owner<VkfEvent, detail::Destroy<&VkfApi::event_destroy>> {
 public:
  Event() = default;

  /// `flags` are VKF_EVENT_* bits.
  explicit Event(const Context& context, std::uint32_t flags = 0)
      : Event(context.library(), context.get(), flags) {}

  /// For a context that is held as a C handle.
  Event(const Library& library, VkfContext* context, std::uint32_t flags = 0) : Owner(library) {
    library.call(&VkfApi::event_create, context, flags, out());
  }

  /// Whether the latest record is complete. It does not wait.
  [[nodiscard]] bool ready() const { return call(&VkfApi::event_query); }

  void wait() const { call(&VkfApi::event_wait, UINT64_MAX); }

  /// False if the time runs out first. A timeout of zero or less is a query.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout) const {
    const auto count = timeout.count();
    return call(&VkfApi::event_wait, static_cast<std::uint64_t>(count < 0 ? 0 : count));
  }

  /// The device's time from `start` to this event, or nothing while either is pending.
  std::optional<std::chrono::nanoseconds> elapsed_since(const Event& start) const {
    std::int64_t elapsed = 0;
    if (!library().call(&VkfApi::event_elapsed, start.get(), get(), &elapsed)) return std::nullopt;
    return std::chrono::nanoseconds(elapsed);
  }
};

}  // namespace vkferry

#endif
