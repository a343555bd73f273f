/* Asks Linux and the processor about features and limits. */
#include "base/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/limits.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Clang 14 cannot ask for it, and the instruction is too slow to repeat in a virtual machine. */
static bool has_avx_vnni(void) {
    static atomic_int known; /* 1 + the answer */
    if (!atomic_load(&known)) {
        unsigned words[4] = {0};
        __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]);
        atomic_store(&known, 1 + (words[0] >> 4 & 1));
    }
    return atomic_load(&known) > 1;
}
#endif

bool machine_has(CpuFeature feature) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    /* Every processor with AVX2 and FMA has F16C, which Clang 14 cannot ask for. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return (feature == CPU_AVX2 && avx2) || (feature == CPU_AVX512 && avx512) ||
           (feature == CPU_AVX_VNNI && avx2 && has_avx_vnni()) ||
           (feature == CPU_AVX512_VNNI && avx512 && __builtin_cpu_supports("avx512vnni")) ||
           /* No flag says so. Zen 5 does, and is the first of AMD's with this instruction. */
           (feature == CPU_SEPARATE_ADDERS && __builtin_cpu_is("amd") &&
            __builtin_cpu_supports("avx512vp2intersect")) ||
           (feature == CPU_AVX512_BF16 && avx512 && __builtin_cpu_supports("avx512bf16"));
#elif defined(__aarch64__)
    return feature == CPU_ARM_DOT_PRODUCT && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
#else
    (void)feature;
    return false;
#endif
}

/* Gives an empty text for a file that cannot be read. */
static void read_text(const char *path, char *text, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    text[maximum(length, 0)] = '\0';
    if (file >= 0) {
        close(file);
    }
}

/* Reads "LIMIT" or "LIMIT PERIOD" and gives LIMIT / PERIOD. "max" and -1 mean that there is none.
 */
static int64_t read_limit(const char *path, int64_t period) {
    char text[64];
    read_text(path, text, sizeof text);
    char *end = NULL;
    int64_t limit = strtoll(text, &end, 10);
    int64_t own_period = strtoll(end, NULL, 10);
    return limit > 0 ? divide_up(limit, own_period > 0 ? own_period : period) : INT64_MAX;
}

/* The tightest limit in the version 2 cgroup of this process and in its ancestors. */
static int64_t cgroup_limit(const char *name) {
    char groups[PATH_MAX];
    read_text("/proc/self/cgroup", groups, sizeof groups);
    char *line = strstr(groups, "0::/");
    if (!line) {
        return INT64_MAX;
    }
    char *group = line + strlen("0::");
    int64_t limit = INT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        char path[PATH_MAX + 64];
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
        limit = minimum(limit, read_limit(path, 1));
    }
    return limit;
}

int machine_thread_count(void) {
    cpu_set_t mask;
    int64_t count = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                                  : sysconf(_SC_NPROCESSORS_ONLN);
    int64_t version1_period = read_limit("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 1);
    count = minimum(count, read_limit("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", version1_period));
    return (int)clamp(minimum(count, cgroup_limit("cpu.max")), 1, MAX_THREADS);
}

size_t machine_memory_bytes(void) {
    int64_t bytes = saturating_multiply(sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGESIZE));
    bytes = minimum(bytes, read_limit("/sys/fs/cgroup/memory/memory.limit_in_bytes", 1));
    return (size_t)minimum(bytes, cgroup_limit("memory.max"));
}

size_t machine_available_bytes(void) {
    char text[4096];
    read_text("/proc/meminfo", text, sizeof text);
    const char *memory = strstr(text, "MemAvailable:");
    const char *swap = strstr(text, "SwapFree:");
    if (!memory || !swap) {
        return SIZE_MAX;
    }
    return 1024 * (strtoull(strchr(memory, ':') + 1, NULL, 10) +
                   strtoull(strchr(swap, ':') + 1, NULL, 10));
}

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double machine_seconds(void) { return read_clock(CLOCK_MONOTONIC); }

double machine_rough_seconds(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }
