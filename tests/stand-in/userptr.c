// Preloaded beside Mesa's stand-in for amdgpu, which accepts an import but writes no handle for it.
// libdrm sizes a table by that handle, so it could take gigabytes. This supplies a real one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

// Two of amdgpu's commands, and their arguments.
enum { GEM_CREATE = 0x00, GEM_USERPTR = 0x11 };

union Create {
  uint64_t size_and_placement[4];
  uint32_t handle;
};

struct Userptr {
  uint64_t address, size;
  uint32_t flags, handle;
};

int drmCommandWriteRead(int fd, unsigned long command, void *arguments, unsigned long size) {
  // The driver is loaded with RTLD_LOCAL, so RTLD_NEXT would not find its libdrm.
  void *libdrm = dlopen("libdrm.so.2", RTLD_LAZY | RTLD_NOLOAD);
  int (*next)(int, unsigned long, void *, unsigned long);
  *(void **)&next = dlsym(libdrm, "drmCommandWriteRead");
  dlclose(libdrm);
  if (command != GEM_USERPTR) return next(fd, command, arguments, size);

  union Create create = {{4096}};
  int result = next(fd, GEM_CREATE, &create, sizeof create);
  ((struct Userptr *)arguments)->handle = create.handle;
  return result;
}
