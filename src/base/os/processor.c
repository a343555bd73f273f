/* Reads sysfs. sysconf would be shorter, but musl and Arm's glibc know no caches, and on AMD glibc
 * gives the last-level cache of the whole socket, of which a core can use only its chiplet's. */
#include "base/os/processor.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/os/facts.h"

#define CPU_FOLDER "%s/sys/devices/system/cpu/cpu%d/"

/* The length of a list of processors such as "0-3,64-67", and at least 1. */
static int64_t list_length(char *list) {
    int64_t length = 0;
    for (char *next = list; *next >= '0' && *next <= '9'; next += *next == ',') {
        int64_t first = strtoll(next, &next, 10);
        length += 1 + (*next == '-' ? strtoll(next + 1, &next, 10) - first : 0);
    }
    return maximum(length, 1);
}

static char *read_siblings(char *text, size_t size, const char *root, int processor) {
    return read_fact(text, size, CPU_FOLDER "topology/thread_siblings_list", root, processor);
}

enum { TEXT_BYTES = 256 };

static char *read_cache(char *text, const char *root, int index, const char *name) {
    return read_fact(text, TEXT_BYTES, CPU_FOLDER "cache/index%d/%s", root, 0, index, name);
}

CacheSizes os_cache_sizes(const char *root) {
    CacheSizes sizes = {0};
    char text[TEXT_BYTES];
    for (int index = 0; *read_cache(text, root, index, "type"); index++) {
        if (text[0] == 'I') {
            continue; /* "Instruction" */
        }
        int64_t level = strtoll(read_cache(text, root, index, "level"), NULL, 10);
        int64_t bytes = strtoll(read_cache(text, root, index, "size"), NULL, 10) << 10; /* "48K" */
        if (level == 1) {
            sizes.l1 = bytes;
        } else if (level == 2) {
            int64_t sharers = list_length(read_cache(text, root, index, "shared_cpu_list"));
            int64_t siblings = list_length(read_siblings(text, sizeof text, root, 0));
            sizes.l2 = bytes / divide_up(sharers, siblings);
        }
        sizes.last_level = level > 1 ? maximum(sizes.last_level, bytes) : sizes.last_level;
    }
    return sizes;
}

int os_cores_among(const char *root, const int *processors, int count) {
    cpu_set_t cores; /* each goes by its first hardware thread */
    CPU_ZERO(&cores);
    for (int index = 0; index < count; index++) {
        char text[TEXT_BYTES];
        read_siblings(text, sizeof text, root, processors[index]);
        CPU_SET(*text ? strtol(text, NULL, 10) % CPU_SETSIZE : processors[index], &cores);
    }
    return CPU_COUNT(&cores);
}

int os_allowed_cores(void) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0) {
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    }
    int processors[CPU_SETSIZE];
    int count = 0;
    for (int processor = 0; processor < CPU_SETSIZE; processor++) {
        if (CPU_ISSET(processor, &mask)) {
            processors[count++] = processor;
        }
    }
    return os_cores_among("", processors, count);
}

bool os_has_arm_dot_product(void) {
#if defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}
