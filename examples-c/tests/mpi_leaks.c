/* Linked into mpi_stack under ASan. Open MPI never frees some of what it starts with, in components
 * that are unloaded by the exit, so no suppression can name them. Whole call stacks could, but
 * ASan's slow unwinder deadlocks with lavapipe's JIT. */
#include <dlfcn.h>
#include <mpi.h>
#include <sanitizer/lsan_interface.h>

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
  __lsan_disable();
  int status = PMPI_Init_thread(argc, argv, required, provided);
  __lsan_enable();
  return status;
}

int MPI_Finalize(void) {
  dlopen("libpmix.so.2", RTLD_NOW | RTLD_NOLOAD); /* Keeps it loaded, for the suppression below. */
  __lsan_disable();
  int status = PMPI_Finalize();
  __lsan_enable();
  return status;
}

/* This one leaks on a thread of its own. */
const char *__lsan_default_suppressions(void) { return "leak:libpmix.so"; }
