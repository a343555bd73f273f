/* What the processor and the operating system offer this process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum CpuFeature {
    CPU_AVX2, /* with FMA and F16C */
    CPU_AVX_VNNI,
    CPU_AVX512, /* F, BW, DQ and VL */
    CPU_AVX512_VNNI,
    CPU_AVX512_BF16,
    CPU_SEPARATE_ADDERS, /* it does two vector additions beside two multiply-adds in each cycle */
    CPU_ARM_DOT_PRODUCT,
} CpuFeature;

bool machine_has(CpuFeature feature);

/* The processors that the affinity mask and the cgroup quota allow. */
int machine_thread_count(void);

/* The physical memory, or the cgroup's limit if that is lower. */
size_t machine_memory_bytes(void);

/* What could be used now without pushing anything else out, swap included. */
size_t machine_available_bytes(void);

/* A monotonic clock. */
double machine_seconds(void);

/* The same clock, several times cheaper to read, but up to 10 ms behind. */
double machine_rough_seconds(void);
