/* Preloaded into slurmd, so that it finds the memory of the instance type rather than the host's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

long sysconf(int name) {
    long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
    const char *mib = getenv("SANDBOX_MEMORY_MIB");
    return name == _SC_PHYS_PAGES && mib ? atol(mib) * (1048576 / real(_SC_PAGESIZE)) : real(name);
}
