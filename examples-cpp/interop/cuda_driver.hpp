// The little of CUDA's driver API that cuda.cpp needs, loaded at run time so that the example
// builds without the CUDA toolkit. With the toolkit, include <cuda.h> and call the same functions.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <string>

#include "../example.hpp"

namespace cuda {

using DevicePointer = std::uint64_t;

/// CUDA_EXTERNAL_MEMORY_HANDLE_DESC, for an opaque descriptor of a dedicated allocation.
struct ImportDesc {
  int type = 1;  // CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD
  alignas(void*) int fd = -1;
  int other_handle_types[3] = {};
  std::uint64_t size = 0;
  unsigned flags = 1;  // CUDA_EXTERNAL_MEMORY_DEDICATED
  unsigned reserved[16] = {};
};
static_assert(sizeof(ImportDesc) == 104);

/// CUDA_EXTERNAL_MEMORY_BUFFER_DESC.
struct MapDesc {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  unsigned flags = 0;
  unsigned reserved[16] = {};
};

class Driver {
 public:
  Driver() : module_(dlopen("libcuda.so.1", RTLD_NOW)) {
    if (!module_) throw Skipped("there is no CUDA driver (libcuda.so.1) on this machine");
    constexpr int stub_library = 34, no_device = 100;
    const int result = try_call("cuInit", 0u);
    if (result == stub_library || result == no_device) throw Skipped("CUDA finds no device");
    check("cuInit", result);
  }

  /// The arguments must have exactly the types of the function's parameters.
  template <class... Args>
  void operator()(const char* function, Args... args) const {
    check(function, try_call(function, args...));
  }

 private:
  template <class... Args>
  int try_call(const char* function, Args... args) const {
    void* address = dlsym(module_, function);
    require(address, std::string("the CUDA driver is too old: it lacks ") + function);
    return reinterpret_cast<int (*)(Args...)>(address)(args...);
  }

  void check(const char* function, int result) const {
    if (result == 0) return;
    const char* text = nullptr;
    try_call("cuGetErrorString", result, &text);
    throw std::runtime_error(std::string(function) + " failed: " + (text ? text : "unknown error"));
  }

  void* module_;
};

}  // namespace cuda
