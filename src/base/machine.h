/* The one description of the processor, for choosing kernels and for sizing blocks.
 *
 * It is the same for the whole life of a process, and does not depend on the number of threads. So
 * whatever is derived from it keeps the promise that every thread count gives the same bits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum CpuFeature {
    CPU_AVX2, /* with FMA and F16C */
    CPU_AVX_VNNI,
    CPU_AVX512, /* F, BW, DQ and VL */
    CPU_AVX512_VNNI,
    CPU_AVX512_BF16,
    /* It sustains two vector additions beside two multiply-adds in each cycle. No flag of the
     * processor says so: this comes from its family's row. */
    CPU_SEPARATE_ADDERS,
    CPU_ARM_DOT_PRODUCT,
} CpuFeature;

/* What cost models need, and no system reports. Rates are one core's, and are rough. */
typedef struct CpuFamily {
    const char *name;
    int multiply_add_lanes;    /* float32 multiply-adds in a cycle, with its widest vectors */
    int l2_bytes_per_cycle;    /* streamed from the second-level cache */
    int far_bytes_per_cycle;   /* streamed from beyond it */
    bool wants_streams;        /* several distant reads at once are faster than one */
    uint32_t implied_features; /* bits, numbered by CpuFeature */
} CpuFamily;

typedef struct Machine {
    uint32_t features; /* bits, numbered by CpuFeature */
    const CpuFamily *family;
    /* Data caches in bytes. Each is within the range that blocks sized from it are made for. */
    int64_t l1_bytes;         /* one core's: 32 to 64 KiB */
    int64_t l2_bytes;         /* one core's, or its share of a cluster's: 256 KiB to 2 MiB */
    int64_t last_level_bytes; /* all of it, as neighbouring cores share it: 2 to 64 MiB */
} Machine;

/* The first call asks the system; later ones cost a few instructions. Thread-safe. */
const Machine *machine(void);

static inline bool machine_has(CpuFeature feature) { return machine()->features >> feature & 1; }

/* How many multiply-adds of vectors with that many float32 lanes a core starts in a cycle. It
 * turns the family's rates into bytes per multiply-add, the unit of the GEMM cost models. */
static inline double machine_multiply_adds_per_cycle(int lanes) {
    double rate = (double)machine()->family->multiply_add_lanes / lanes;
    return rate < 2 ? rate : 2;
}

/* The default number of threads: the physical cores that the calling thread may run on, within the
 * cgroup's quota. Two threads on one core would only share its multipliers and caches. */
int machine_thread_count(void);
