/* The product of bytes for two panels, with a Requantization, on processors with 32 vector
 * registers. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/integer/requantize.h"

/* Where one row is in A, in C and in the addend, which are all bytes. */
typedef struct PipelinedRow {
    int32_t input, result, addend;
} PipelinedRow;

/* Steps that follow each other in A and in B. The offsets are in bytes. */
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
    const GemmBlock *block; /* for just the addresses of A, B, C, the bias and the addend */
    int64_t panel_bytes;
    const Requantization *requantization;
    int64_t first_column;
    const PipelinedPart *parts;
    int part_count;
    /* What to fetch meanwhile, and how many bytes further on at each step. */
    const void *upcoming;
    int64_t upcoming_pace;
} PipelinedStrip;

typedef struct PipelinedKernel {
    int columns, mr;
    void (*multiply)(const PipelinedStrip *strip); /* NULL if there is none */
} PipelinedKernel;
