/* Host memory that changes under the library, or has no pages to give. */
#include <fcntl.h>

#include "guest.h"

static void check_replaced_pages(bool is_shared, size_t size, size_t offset) {
  char *pages = map(is_shared ? memory_file(size) : -1, size);
  memset(pages, 1, size);
  OK(vkf_host_register(context, pages, size, 0));
  int flags = MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
  ENSURE(mmap(pages, size, PROT_READ | PROT_WRITE, flags, is_shared ? memory_file(size) : -1, 0) == pages);
  memset(pages, 2, size);

  VkfStats before = {.struct_size = sizeof before}, after = before;
  VkfPointerInfo info = {.struct_size = sizeof info};
  char *bytes = pages + offset;
  size -= offset;
  OK(vkf_context_stats(context, &before));
  OK(vkf_host_register(context, bytes, size, 0));
  OK(vkf_context_stats(context, &after));
  OK(vkf_mem_query(context, bytes, &info));
  OK(vkf_mem_copy_async(stream, device, bytes, size));
  ENSURE(device_has(2, size));
  if (info.flags & VKF_POINTER_PINNED) {
    /* A software device pins nothing, and so shows no stale bytes. */
    ENSURE(after.driver_allocations > before.driver_allocations);
    OK(vkf_mem_set_async(stream, device, 0, size));
    OK(copy_by_kernel(stream, device, bytes, size));
    ENSURE(device_has(2, size));
  }
}

CASE(a_registration_over_replaced_pages_has_the_new_ones) {
  start();
  for (int is_shared = 0; is_shared < 2; is_shared++) {
    check_replaced_pages(is_shared, 4 * KIB, 0);
    check_replaced_pages(is_shared, 4 * KIB, 64);
    check_replaced_pages(is_shared, 8 * MIB, 0);
  }
}

CASE(a_kernel_is_refused_a_registration_of_which_a_part_was_replaced) {
  start();
  char *pages = map(memory_file(2 * MIB), 2 * MIB);
  OK(vkf_host_register(context, pages, 2 * MIB, 0));
  ENSURE(mmap(pages + MIB, MIB, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, memory_file(MIB), 0) == pages + MIB);
  OK(vkf_host_register(context, pages + MIB, MIB, 0));
  REFUSED(copy_by_kernel(stream, device, pages, 2 * MIB), VKF_ERROR_INVALID_ARGUMENT, "other pages");
}

CASE(a_large_staged_registration_takes_no_memory) {
  setenv("VKFERRY_DISABLE", "unified,host_import", 1);
  start();
  char *file = mmap(NULL, 256 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, memory_file(256 * MIB), 0);
  unsigned long long before = proc_number("/proc/self/status", "VmRSS:", 10);
  OK(vkf_host_register(context, file, 256 * MIB, 0));
  OK(vkf_host_register(context, map(-1, 256 * MIB), 256 * MIB, 0));
  ENSURE(proc_number("/proc/self/status", "VmRSS:", 10) < before + 128 * KIB);
}

static int disk_file(size_t size) {
  char path[] = "guest-XXXXXX";
  int file = mkstemp(path);
  ENSURE(file >= 0 && !unlink(path) && !ftruncate(file, (off_t)size));
  return file;
}

#define NO_PAGES(call) REFUSED(call, VKF_ERROR_INVALID_ARGUMENT, "end of its file")

static void check_no_pages(char *pages, size_t size) {
  char *managed = allocate(VKF_MEMORY_MANAGED, size);
  NO_PAGES(vkf_mem_copy_async(stream, device, pages, size));
  NO_PAGES(vkf_mem_copy_async(stream, device, pages + size - 8, 8));
  NO_PAGES(vkf_mem_copy(context, pages, device, size));
  NO_PAGES(vkf_mem_copy_async(stream, managed, pages, size));
  NO_PAGES(vkf_mem_set_async(stream, pages, 1, size));
  NO_PAGES(vkf_mem_copy_2d_async(stream, device, 8, pages, size / 4, 8, 4));
  NO_PAGES(vkf_mem_copy_batch_async(stream, &(VkfCopy){device, pages, size}, 1));
  OK(vkf_mem_copy_async(stream, device, pages, size / 2));
  ENSURE(device_has(0, size / 2));
}

CASE(pages_past_the_end_of_a_file_are_refused) {
  start();
  for (size_t size = 256 * KIB; size <= 16 * MIB; size *= 64) {
    int in_memory = memory_file(size / 2), on_disk = disk_file(size / 2);
    char *all[] = {map(in_memory, size), map(on_disk, size), mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, on_disk, 0)};
    for (int i = 0; i < 3; i++) {
      NO_PAGES(vkf_host_register(context, all[i], size, 0));
      check_no_pages(all[i], size);
    }
  }
}

CASE(a_staged_file_that_is_cut_after_its_registration_is_refused) {
  setenv("VKFERRY_DISABLE", "unified,host_import", 1);
  start();
  int file = memory_file(MIB);
  char *pages = map(file, MIB);
  OK(vkf_host_register(context, pages, MIB, 0));
  OK(vkf_mem_copy_async(stream, device, pages + MIB - 8, 8));
  OK(vkf_stream_synchronize(stream));
  ENSURE(!ftruncate(file, MIB / 2));
  check_no_pages(pages, MIB);
}

CASE(huge_pages_that_the_system_lacks_are_refused) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE;
  char *pages = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED || proc_number("/proc/meminfo", "HugePages_Free:", 10) > 0)
    skip("the system has huge pages to give, or knows none");
  start();
  REFUSED(vkf_host_register(context, pages, 2 * MIB, 0), VKF_ERROR_INVALID_ARGUMENT, "huge pages");
  REFUSED(vkf_mem_copy(context, pages, device, 64), VKF_ERROR_INVALID_ARGUMENT, "huge pages");
}

CASE(a_pitched_copy_gives_a_file_no_pages_between_its_rows) {
  start();
  int file = memory_file(64 * MIB);
  OK(vkf_mem_copy_2d_async(stream, map(file, 64 * MIB), 16 * MIB, device, 8, 8, 4));
  ENSURE(lseek(file, 8 * (off_t)MIB, SEEK_DATA) == 16 * (off_t)MIB);
}

CASE(registered_memory_of_the_library_outlasts_its_free) {
  start();
  VkfContext *other;
  OK(vkf_context_create(NULL, &other));
  char *own = allocate(VKF_MEMORY_HOST, 32 * MIB), *managed = allocate(VKF_MEMORY_MANAGED, 32 * MIB), *foreign;
  OK(vkf_mem_alloc(other, 0, VKF_MEMORY_HOST, 32 * MIB, 0, 0, (void **)&foreign));
  char *all[] = {own, managed, foreign};
  for (char i = 0; i < 3; i++) {
    memset(all[+i], i + 1, 8 * MIB);
    OK(vkf_host_register(context, all[+i], 8 * MIB, 0));
  }
  OK(vkf_mem_free(context, own));
  OK(vkf_mem_free(context, managed));
  OK(vkf_mem_trim(context, 0));
  OK(vkf_context_destroy(other));
  for (char i = 0; i < 3; i++) {
    /* A later registration keeps it too. */
    OK(vkf_host_register(context, all[+i] + 8, 8 * MIB - 8, 0));
    OK(vkf_host_unregister(context, all[+i]));
    OK(vkf_mem_copy_async(stream, device, all[+i], 8 * MIB));
    ENSURE(device_has(i + 1, 8 * MIB));
    OK(vkf_host_unregister(context, all[+i] + 8));
  }
}

CASE(copies_and_registrations_do_not_read_the_list_of_mappings) {
  enum { MAPPINGS = 20000 };
  if (access("/proc/self/io", R_OK)) skip("the kernel does not count the bytes that a process reads");
  char *pages = map(-1, 8 * MIB), *file = map(memory_file(8 * MIB), 8 * MIB), word[8] = "";
  start();
  use_everything();
  for (int i = 0; i < MAPPINGS; i++)
    ENSURE(mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  unsigned long long before = proc_number("/proc/self/io", "rchar:", 10);
  OK(vkf_mem_copy_async(stream, device, word, sizeof word));
  OK(vkf_mem_copy_async(stream, word, device, sizeof word));
  OK(vkf_mem_copy(context, pages, device, 8 * MIB));
  OK(vkf_mem_copy(context, device, file, 8 * MIB));
  OK(vkf_host_register(context, pages + 1, 8 * MIB - 1, 0));
  OK(vkf_host_register(context, word, sizeof word, 0));
  /* A line of the list has 40 bytes at least. */
  ENSURE(proc_number("/proc/self/io", "rchar:", 10) - before < MAPPINGS * 4);
}
