// Preloaded, it denies a process what $DENIED lists, as sandboxes do:
//
//   memfd      files in memory
//   proc       any path under /proc
//   mprotect   turning memory into code

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static bool denies(const char* what) {
  if (strstr(getenv("DENIED"), what) == NULL) return false;
  errno = EACCES;
  return true;
}

static bool hides(const char* path) { return strncmp(path, "/proc/", 6) == 0 && denies("proc"); }

int memfd_create(const char* name, unsigned flags) {
  return denies("memfd") ? -1 : REAL(memfd_create)(name, flags);
}

int mprotect(void* start, size_t size, int rights) {
  return (rights & PROT_EXEC) != 0 && denies("mprotect") ? -1 : REAL(mprotect)(start, size, rights);
}

int access(const char* path, int mode) { return hides(path) ? -1 : REAL(access)(path, mode); }

FILE* fopen(const char* path, const char* mode) { return hides(path) ? NULL : REAL(fopen)(path, mode); }

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return hides(path) ? -1 : REAL(open)(path, flags, mode);
}

int open64(const char* path, int flags, ...) __attribute__((alias("open")));
