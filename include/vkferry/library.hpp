// Finding the function table, and calling through it.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_LIBRARY_HPP
#define VKFERRY_LIBRARY_HPP

#include <dlfcn.h>

#include <cstdint>
#include <string>
#include <vector>

#include "error.hpp"

namespace vkferry {
namespace detail {
template <class Handle, class Release>
class Owner;
}

/// The function table, checked against this header. It is a pointer: copy it freely.
class Library {
 public:
  /// The library that the program is linked to. Only a program that calls this needs the link.
  static Library linked() { return Library(&vkf_get_api, "the linked vkferry library"); }

  /// Loads the library for the rest of the process. A name without a slash is searched for as
  /// dlopen does. It touches no driver.
  static Library load(const std::string& path = "libvkferry.so.1") {
    // dlopen takes an empty path for the program itself.
    if (path.empty()) fail_to_load("an empty path");
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!module) {
      const char* cause = dlerror();
      fail_to_load(path + " (" + (cause ? cause : "no cause given") + ")");
    }
    try {
      const auto get_api = reinterpret_cast<VkfGetApi>(dlsym(module, "vkf_get_api"));
      if (!get_api) fail_to_load(path + " (it has no vkf_get_api, so it is another library)");
      return Library(get_api, path);
    } catch (...) {
      dlclose(module);
      throw;
    }
  }

  /// For a vkf_get_api that the caller has found. Errors call the library `name`.
  Library(VkfGetApi get_api, const std::string& name) : api_(get_api(VKF_API_VERSION)) {
    if (!api_) fail_as_too_old(name, "it lacks API version " + std::to_string(VKF_API_VERSION));
    if (api_->struct_size < sizeof(VkfApi)) {
      fail_as_too_old(name, "its function table has " + std::to_string(api_->struct_size) +
                                " bytes, and " + std::to_string(sizeof(VkfApi)) + " are needed");
    }
  }

  /// The slots, unchecked: `library->mem_trim(context.get(), 0)`.
  const VkfApi* operator->() const noexcept { return api_; }

  /// Throws if `status`, from this thread's latest call, is a failure. True for VKF_OK, and false
  /// for VKF_NOT_READY.
  bool check(VkfStatus status) const {
    if (status < 0) throw Error(status, api_->last_error());
    return status == VKF_OK;
  }

  /// Calls a slot and checks its status: `library.call(&VkfApi::mem_trim, context.get(), 0)`.
  template <class Slot, class... Args>
  bool call(Slot VkfApi::*slot, Args... args) const {
    return check((api_->*slot)(args...));
  }

  /// Calls a slot whose last parameter is an output struct, and returns that struct.
  template <class Out, class Slot, class... Args>
  Out query(Slot VkfApi::*slot, Args... args) const {
    Out out{};
    out.struct_size = sizeof out;
    call(slot, args..., &out);
    return out;
  }

  /// The library's release, such as "0.1.0".
  const char* version() const noexcept { return api_->version_string(); }

  /// The usable devices, best first.
  std::vector<VkfDeviceProperties> devices() const {
    std::uint32_t count = 0;
    call(&VkfApi::device_count, &count);
    std::vector<VkfDeviceProperties> devices;
    for (std::uint32_t index = 0; index < count; ++index) {
      devices.push_back(query<VkfDeviceProperties>(&VkfApi::device_properties, index));
    }
    return devices;
  }

  /// Sends the process's log lines of `level` (VKF_LOG_*) and graver to `sink(level, message)`.
  /// The sink must live until the next set_log or clear_log, and is held to the rules of
  /// VkfLogCallback. If it throws, that line is dropped.
  template <class Sink>
  void set_log(std::uint32_t level, Sink& sink) const {
    const VkfLogCallback forward = [](void* user, std::uint32_t line_level, const char* message) {
      try {
        (*static_cast<Sink*>(user))(line_level, message);
      } catch (...) {
        // The log is where this would be reported.
      }
    };
    call(&VkfApi::log_set_callback, forward, const_cast<void*>(static_cast<const void*>(&sink)),
         level);
  }

  /// Stops the log, and waits for running calls of the sink.
  void clear_log() const { check(api_->log_set_callback(nullptr, nullptr, VKF_LOG_ERROR)); }

 private:
  // Only an empty owner has a Library without a table.
  template <class Handle, class Release>
  friend class detail::Owner;
  Library() = default;

  [[noreturn]] static void fail_to_load(const std::string& source) {
    throw Error(VKF_ERROR_INVALID_ARGUMENT,
                "cannot load vkferry from " + source +
                    ": give the full path of libvkferry.so, or add its folder to LD_LIBRARY_PATH");
  }

  [[noreturn]] static void fail_as_too_old(const std::string& name, const std::string& cause) {
    throw Error(VKF_ERROR_UNSUPPORTED,
                name + " is too old for this program (" + cause +
                    "): install a newer vkferry, or rebuild with that library's own headers");
  }

  const VkfApi* api_ = nullptr;
};

}  // namespace vkferry

#endif
