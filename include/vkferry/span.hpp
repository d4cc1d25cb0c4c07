// Typed views of memory of any kind.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef VKFERRY_SPAN_HPP
#define VKFERRY_SPAN_HPP

#include <cstddef>
#include <iterator>
#include <string>
#include <type_traits>
#include <utility>

#include "error.hpp"

namespace vkferry {
namespace detail {

/// The element type, const included, of an array or of anything with data() and size().
template <class Elements>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Elements&>()))>;

/// Adding const is allowed. Derived to base is not, since the stride would be wrong.
template <class From, class To>
using IfViewable = std::enable_if_t<std::is_convertible_v<From (*)[], To (*)[]>>;

}  // namespace detail

/// A pointer and a count of elements. It owns nothing. Only memory that the host may touch can be
/// indexed or iterated; the rest of the class works for device memory too.
template <class T>
class Span {
 public:
  constexpr Span() noexcept = default;
  constexpr Span(T* data, std::size_t size) noexcept : data_(data), size_(size) {}

  /// Views an array, a Buffer, a std::vector, a std::span or the like.
  template <class Elements, class = detail::IfViewable<detail::ElementOf<Elements>, T>>
  constexpr Span(Elements&& elements) noexcept : Span(std::data(elements), std::size(elements)) {}

  constexpr T* data() const noexcept { return data_; }
  constexpr std::size_t size() const noexcept { return size_; }
  constexpr std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  constexpr bool empty() const noexcept { return size_ == 0; }
  constexpr T* begin() const noexcept { return data_; }
  constexpr T* end() const noexcept { return data_ + size_; }
  constexpr T& operator[](std::size_t index) const noexcept { return data_[index]; }

  /// `count` elements from `offset`. Throws VKF_ERROR_OUT_OF_RANGE if they do not fit.
  Span subspan(std::size_t offset, std::size_t count) const {
    if (offset > size_ || count > size_ - offset) {
      throw Error(VKF_ERROR_OUT_OF_RANGE, std::to_string(count) + " elements from offset " +
                                              std::to_string(offset) + " do not fit in a span of " +
                                              std::to_string(size_));
    }
    return {data_ + offset, count};
  }

  /// The elements from `offset` to the end.
  Span subspan(std::size_t offset) const {
    return subspan(offset, offset <= size_ ? size_ - offset : 0);
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

template <class Elements>
Span(Elements&&) -> Span<detail::ElementOf<Elements>>;

namespace detail {

/// A view of elements that are about to be written as bytes.
template <class Elements>
Span<ElementOf<Elements>> writable(Elements& elements) noexcept {
  static_assert(!std::is_const_v<ElementOf<Elements>>, "const elements cannot be written");
  static_assert(std::is_trivially_copyable_v<ElementOf<Elements>>,
                "the elements must be trivially copyable");
  return elements;
}

/// A typed copy as bytes, once its two sides are known to match.
template <class Dst, class Src>
VkfCopy checked_copy(Dst& dst, const Src& src) {
  static_assert(std::is_same_v<const ElementOf<Dst>, const ElementOf<const Src>>,
                "both sides of a copy must have the same element type");
  const auto to = writable(dst);
  if (to.size() != std::size(src)) {
    throw Error(VKF_ERROR_OUT_OF_RANGE, "cannot copy " + std::to_string(std::size(src)) +
                                            " elements into " + std::to_string(to.size()) +
                                            ": take a subspan of the longer side");
  }
  return {to.data(), std::data(src), to.size_bytes()};
}

}  // namespace detail
}  // namespace vkferry

#endif
