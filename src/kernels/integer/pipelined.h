/* The product of bytes for two panels, with a Requantization, on processors with 32 vector
 * registers. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/integer/requantize.h"

/* Where one row is in A, in C and in the addend, which are all bytes. */
typedef struct PipelinedRow {
    int32_t input, result, addend;
} PipelinedRow;

/* Steps that follow each other in A, from `input` on, and take the rows [begin, end) of B. */
typedef struct PipelinedRun {
    int32_t input, begin, end;
} PipelinedRun;

/* Rows that take the same runs. There are at least as many runs as the kernel has mr, since
 * one row is requantized before each; and mr more rows can be read than count. */
typedef struct PipelinedPart {
    const PipelinedRow *rows;
    const PipelinedRun *runs;
    int64_t row_count, run_count;
} PipelinedPart;

typedef struct PipelinedStrip {
    const GemmBlock *block; /* for just the places of A, B, C, the bias and the addend */
    const Requantization *requantization;
    int64_t first_column;
    const PipelinedPart *parts;
    int part_count;
    int64_t steps; /* that all tiles take together, and over which the next panels are prefetched */
} PipelinedStrip;

typedef struct PipelinedKernel {
    int columns, mr;
    void (*multiply)(const PipelinedStrip *strip); /* NULL if there is none */
} PipelinedKernel;
