// The exception that every failure throws.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_ERROR_HPP
#define VKFERRY_ERROR_HPP

#include <stdexcept>
#include <string>

#include "../vkferry.h"

namespace vkferry {

/// A failure. what() is one sentence with the cause and the values.
class Error : public std::runtime_error {
 public:
  Error(VkfStatus status, const std::string& sentence)
      : std::runtime_error(sentence), status_(status) {}

  /// A VKF_ERROR_* value.
  VkfStatus status() const noexcept { return status_; }

 private:
  VkfStatus status_;
};

}  // namespace vkferry

#endif
