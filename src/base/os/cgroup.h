/* The limits that control groups, of version 1 or 2, put on this process: the tightest of its own
 * group and all that contain it, or INT64_MAX. `root` is put before every path: "" except in tests.
 */
#pragma once

#include <stdint.h>

/* The quota of processor time, in whole processors, rounded up. */
int64_t os_cgroup_processors(const char *root);

int64_t os_cgroup_memory_bytes(const char *root);
