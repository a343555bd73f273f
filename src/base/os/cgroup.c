/* Each line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". Version 1 has a hierarchy for each set
 * of controllers, mounted at /sys/fs/cgroup/CONTROLLER. Version 2 has one, whose line names none.
 */
#include "base/os/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/os/facts.h"

enum { NUMBER_BYTES = 64 };

/* The limit that the group in `folder` sets. */
typedef int64_t ReadLimit(const char *folder);

/* "max", -1 and a missing file all mean that there is none. */
static int64_t limit_or_none(int64_t limit) { return limit > 0 ? limit : INT64_MAX; }

static int64_t read_number(const char *folder, const char *name) {
    char text[NUMBER_BYTES];
    return strtoll(read_fact(text, sizeof text, "%s/%s", folder, name), NULL, 10);
}

static int64_t whole_processors(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

static int64_t processors_v1(const char *folder) {
    return whole_processors(read_number(folder, "cpu.cfs_quota_us"),
                            read_number(folder, "cpu.cfs_period_us"));
}

static int64_t processors_v2(const char *folder) {
    char text[NUMBER_BYTES];
    char *period = NULL;
    int64_t quota = strtoll(read_fact(text, sizeof text, "%s/cpu.max", folder), &period, 10);
    return whole_processors(quota, strtoll(period, NULL, 10));
}

static int64_t memory_v1(const char *folder) {
    return limit_or_none(read_number(folder, "memory.limit_in_bytes"));
}

/* This one also covers the ancestors that a container cannot see. */
static int64_t inherited_memory_v1(const char *folder) {
    char text[2048];
    read_fact(text, sizeof text, "%s/memory.stat", folder);
    return limit_or_none(labelled_number(text, "hierarchical_memory_limit"));
}

static int64_t memory_v2(const char *folder) {
    return limit_or_none(read_number(folder, "memory.max"));
}

/* The path of this process in the hierarchy of `controller`, or NULL. It cuts `lines` up. */
static const char *find_group(char *lines, const char *controller) {
    for (char *line = NULL; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        for (const char *name = NULL; line && (name = strsep(&controllers, ","));) {
            if (strcmp(name, controller) == 0) {
                return line;
            }
        }
    }
    return NULL;
}

/* The smallest of `each` in the process's group and its ancestors, and of `own` in its group. */
static int64_t tightest_limit(const char *root, const char *controller, ReadLimit *each,
                              ReadLimit *own) {
    char lines[2 * PATH_MAX];
    read_fact(lines, sizeof lines, "%s/proc/self/cgroup", root);
    const char *group = find_group(lines, controller);
    char folder[PATH_MAX];
    int mount_length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root,
                                *controller ? "/" : "", controller);
    /* A container mounts only its own subtree, but may be told the whole path. So leading names
     * are dropped until the rest exists. */
    for (; group && group[0] && group[1]; group = strchr(group + 1, '/')) {
        snprintf(folder + mount_length, sizeof folder - mount_length, "%s", group);
        if (access(folder, F_OK) == 0) {
            break;
        }
        folder[mount_length] = '\0';
    }
    int64_t limit = minimum(each(folder), own ? own(folder) : INT64_MAX);
    for (char *slash = NULL; (slash = strrchr(folder + mount_length, '/'));) {
        *slash = '\0';
        limit = minimum(limit, each(folder));
    }
    return limit;
}

int64_t os_cgroup_processors(const char *root) {
    return minimum(tightest_limit(root, "cpu", processors_v1, NULL),
                   tightest_limit(root, "", processors_v2, NULL));
}

int64_t os_cgroup_memory_bytes(const char *root) {
    return minimum(tightest_limit(root, "memory", memory_v1, inherited_memory_v1),
                   tightest_limit(root, "", memory_v2, NULL));
}
