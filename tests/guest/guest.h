/* What the cases share. Each runs in a process of its own, from the root of the project. */
#pragma once
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vkferry.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* Defines a case. It passes if its process ends with status 0. */
#define CASE(name)                                                                                  \
  static void name(void);                                                                           \
  __attribute__((constructor)) static void add_##name(void) { add_case(__FILE__ " " #name, name); } \
  static void name(void)
#define ENSURE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) ENSURE((call) == VKF_OK)
#define REFUSED(call, status, word) ENSURE((call) == (status) && strstr(vkf_last_error(), word))

void add_case(const char *name, void (*run)(void));
_Noreturn void fail(const char *file, int line, const char *condition);
_Noreturn void skip(const char *reason);
/* Runs `body` in a child, which then exits, and gives its status as `wait` does. */
int in_child(void (*body)(void));

/* Set by `start`. `device` has 16 MiB. */
extern VkfContext *context;
extern VkfStream *stream;
extern char *device;

void start(void);
VkfStream *new_stream(void);
void *allocate(uint32_t kind, size_t size);
/* Private pages, or those of a file, all read and write. */
char *map(int file, size_t size);
int memory_file(size_t size);
bool all_are(const char *bytes, char value, size_t size);
/* Whether the first bytes of `device` all have this value. */
bool device_has(char value, size_t size);
/* Enqueues a callback that returns only once the result is posted, and waits until it runs. */
sem_t *hold(VkfStream *held);
/* Has a kernel copy whole words. */
VkfStatus copy_by_kernel(VkfStream *on, void *dst, const void *src, size_t size);
/* Starts a thread and gives what it ends with. */
void *on_thread(void *(*body)(void *));
/* The number after `key` in a file of /proc. */
unsigned long long proc_number(const char *path, const char *key, int base);
/* Calls that between them take every kind of lock and start every kind of thread. */
void use_everything(void);
