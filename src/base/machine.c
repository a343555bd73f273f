/* Identifies the processor, and completes what the system says of its caches. */
#include "base/machine.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "base/os/cgroup.h"
#include "base/os/lock.h"
#include "base/os/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum { KIB = 1 << 10, MIB = 1 << 20 };

typedef enum FamilyIndex { ZEN_5, ZEN, INTEL_AVX512, OTHER_X86, OTHER } FamilyIndex;

/* The cost models were fitted on Zen 5. The other rows scale its rates by the widths of their data
 * paths, and were not fitted. */
static const CpuFamily families[] = {
    [ZEN_5] = {"AMD Zen 5", 32, 64, 16, false, 1U << CPU_SEPARATE_ADDERS},
    [ZEN] = {"AMD before Zen 5", 16, 32, 16, true},
    [INTEL_AVX512] = {"Intel with AVX-512", 32, 48, 8, true},
    [OTHER_X86] = {"x86-64", 16, 32, 12, true},
    [OTHER] = {"other", 8, 32, 12, true},
};

static uint32_t bit_if(CpuFeature feature, bool present) { return (uint32_t)present << feature; }

#if defined(__x86_64__)

static uint32_t find_features(void) {
    __builtin_cpu_init();
    /* Clang 14 can ask for neither F16C nor AVX-VNNI. All that have AVX2 and FMA have F16C. */
    unsigned words[4] = {0};
    __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]);
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return bit_if(CPU_AVX2, avx2) | bit_if(CPU_AVX_VNNI, avx2 && (words[0] >> 4 & 1)) |
           bit_if(CPU_AVX512, avx512) |
           bit_if(CPU_AVX512_VNNI, avx512 && __builtin_cpu_supports("avx512vnni")) |
           bit_if(CPU_AVX512_BF16, avx512 && __builtin_cpu_supports("avx512bf16"));
}

static FamilyIndex find_family(void) {
    if (__builtin_cpu_is("amd")) {
        /* Zen 5 is the first of AMD's with this instruction. Its successors count as Zen 5. */
        return __builtin_cpu_supports("avx512vp2intersect") ? ZEN_5 : ZEN;
    }
    return __builtin_cpu_supports("avx512f") ? INTEL_AVX512 : OTHER_X86;
}

#else

static uint32_t find_features(void) {
    return bit_if(CPU_ARM_DOT_PRODUCT, os_has_arm_dot_product());
}

static FamilyIndex find_family(void) { return OTHER; }

#endif

/* Sandboxes and some Arm boards report no caches, and virtual machines report a whole socket's. */
static int64_t cache_size(int64_t reported, int64_t fallback, int64_t least, int64_t most) {
    return reported > 0 ? clamp(reported, least, most) : fallback;
}

static Machine description;

static void describe(void) {
    description.features = find_features();
    description.family = &families[find_family()];
    description.features |= description.family->implied_features;
    CacheSizes caches = os_cache_sizes("");
    description.l1_bytes = cache_size(caches.l1, 32L * KIB, 32L * KIB, 64L * KIB);
    description.l2_bytes = cache_size(caches.l2, 512L * KIB, 256L * KIB, 2L * MIB);
    description.last_level_bytes = cache_size(caches.last_level, 16L * MIB, 2L * MIB, 64L * MIB);
}

const Machine *machine(void) {
    static Once once = ONCE_INITIALIZER;
    os_once(&once, describe);
    return &description;
}

int machine_thread_count(void) {
    return (int)clamp(minimum(os_allowed_cores(), os_cgroup_processors("")), 1, MAX_THREADS);
}
