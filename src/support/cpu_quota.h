#pragma once

// The CPU quota of this process's control groups, of version 1 or 2. It is C, for standalone/entry.c.

#include <stdbool.h>
#include <stddef.h>

#if __STDC_HOSTED__
#include <stdio.h>
#include <string.h>
#else
typedef struct File FILE;
FILE* fopen(const char* path, const char* mode);
int fclose(FILE* file);
int fscanf(FILE* file, const char* format, ...);
int snprintf(char* text, size_t room, const char* format, ...);
size_t strlen(const char* text);
int strcmp(const char* a, const char* b);
int strncmp(const char* a, const char* b, size_t most);
char* strstr(const char* text, const char* part);
char* fgets(char* line, int room, FILE* file);
int sscanf(const char* text, const char* format, ...);
#endif

// NOLINTBEGIN(modernize-use-nullptr, bugprone-unchecked-string-to-number-conversion): this is C.

/// The buffers hold two paths as long as the formats below allow, and the rest of their line.
#define FERRULE_PATH_ROOM 4096

static inline FILE* open_within(const char* folder, const char* name) {
  char path[FERRULE_PATH_ROOM];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < FERRULE_PATH_ROOM ? fopen(path, "re") : NULL;
}

/// 0 if there is no such file, or no number where `format` has it.
static inline long long number_within(const char* folder, const char* name, const char* format) {
  long long number = 0;
  FILE* file = open_within(folder, name);
  if (file == NULL) return 0;
  if (fscanf(file, format, &number) != 1) number = 0;
  fclose(file);
  return number;
}

/// The lesser of `cores` and a group's own quota. One with none has `max` in version 2, and -1 in version 1.
static inline int limit_by_group(int cores, const char* folder, bool is_v2) {
  long long quota = number_within(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", "%lld");
  if (quota <= 0) return cores;
  long long period = is_v2 ? number_within(folder, "cpu.max", "%*s %lld")
                           : number_within(folder, "cpu.cfs_period_us", "%lld");
  return period > 0 && (quota - 1) / period < cores ? (int)((quota - 1) / period) + 1 : cores;
}

static inline bool lists_cpu(const char* controllers) {
  char list[FERRULE_PATH_ROOM];
  return snprintf(list, sizeof list, ",%s,", controllers) > 0 && strstr(list, ",cpu,") != NULL;
}

/// Writes the path of this process's group, or leaves `group` as it is.
static inline void find_own_group(const char* root, bool is_v2, char* group) {
  FILE* file = open_within(root, "proc/self/cgroup");
  if (file == NULL) return;
  for (char line[FERRULE_PATH_ROOM], controllers[256]; fgets(line, sizeof line, file) != NULL;) {
    if (is_v2) {
      sscanf(line, "0::%1999[^\n]", group);
    } else if (sscanf(line, "%*d:%255[^:]", controllers) == 1 && lists_cpu(controllers)) {
      sscanf(line, "%*d:%*[^:]:%1999[^\n]", group);
    }
  }
  fclose(file);
}

/// The least of `cores` and the quotas from this process's group up to `top`, the group that is mounted.
static inline int limit_by_mount(int cores, const char* root, const char* mount_point, const char* top,
                                 bool is_v2) {
  char group[FERRULE_PATH_ROOM / 2] = "", folder[FERRULE_PATH_ROOM];
  find_own_group(root, is_v2, group);
  size_t shared = strcmp(top, "/") == 0 ? 0 : strlen(top), mounted = strlen(root) + strlen(mount_point);
  bool is_below =
      strncmp(group, top, shared) == 0 && group[shared] == '/' && strncmp(group + shared, "/..", 3) != 0;
  int length = snprintf(folder, sizeof folder, "%s%s%s/", root, mount_point, is_below ? group + shared : "");
  if (length >= FERRULE_PATH_ROOM) return cores;
  for (size_t end = (size_t)length; end-- > mounted;) {
    if (folder[end] != '/') continue;
    folder[end] = '\0';
    cores = limit_by_group(cores, folder, is_v2);
  }
  return cores;
}

/// The table of mounts writes a space or a backslash as `\040` or `\134`.
static inline const char* unescape_octal(char* path) {
  char* to = path;
  for (const char* from = path; *from != '\0'; ++to) {
    unsigned code = 0;
    int length = 0;
    bool is_escape = sscanf(from, "\\%3o%n", &code, &length) == 1;
    *to = (char)(is_escape ? (int)code : *from);
    from += is_escape ? length : 1;
  }
  *to = '\0';
  return path;
}

/// The lesser of `cores` and the cores' worth of time that the process may use, rounded up. `root` goes
/// before each path, and is empty but in tests.
static inline int limit_by_cpu_quota(int cores, const char* root) {
  // The usual places come first, as a sandbox may hide the table of mounts or leave them out of it.
  cores = limit_by_mount(cores, root, "/sys/fs/cgroup", "/", true);
  cores = limit_by_mount(cores, root, "/sys/fs/cgroup/cpu", "/", false);
  cores = limit_by_mount(cores, root, "/sys/fs/cgroup/cpu,cpuacct", "/", false);
  FILE* mounts = open_within(root, "proc/self/mountinfo");
  if (mounts == NULL) return cores;
  for (char line[FERRULE_PATH_ROOM]; fgets(line, sizeof line, mounts) != NULL;) {
    char top[FERRULE_PATH_ROOM / 2], mount_point[FERRULE_PATH_ROOM / 2], type[16], options[256];
    const char* rest = strstr(line, " - cgroup");
    if (rest == NULL || sscanf(rest, " - %15s %*s %255s", type, options) != 2 ||
        sscanf(line, "%*s %*s %*s %1999s %1999s", top, mount_point) != 2)
      continue;
    bool is_v2 = strcmp(type, "cgroup2") == 0;
    if (is_v2 || lists_cpu(options))
      cores = limit_by_mount(cores, root, unescape_octal(mount_point), unescape_octal(top), is_v2);
  }
  fclose(mounts);
  return cores;
}

// NOLINTEND(modernize-use-nullptr, bugprone-unchecked-string-to-number-conversion)
