// vkferry for C++17: header-only, over a library that is linked or loaded at run time.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// vkferry.h states what each call means. These headers add:
// - Errors: a failure throws vkferry::Error, whose what() is the library's sentence.
// - Owners: they are move-only, and their destructors never throw. One that outlives its context,
//   or dies in a static destructor, does nothing.
// - Types: copies and launch ranges take anything with data() and size(), and count in elements.
// Nothing here allocates on the way to a copy, a set or a launch that succeeds.

#ifndef VKFERRY_HPP
#define VKFERRY_HPP

#include "vkferry/context.hpp"
#include "vkferry/event.hpp"
#include "vkferry/kernel.hpp"
#include "vkferry/library.hpp"
#include "vkferry/memory.hpp"
#include "vkferry/resource.hpp"
#include "vkferry/span.hpp"
#include "vkferry/stream.hpp"

#endif
