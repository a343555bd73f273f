/* The product of bytes for two panels, with a Rescaling, on processors with 32 vector registers. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/rescale.h"

/* Where one row is in A, in C and in the addend, which are all bytes. */
typedef struct OverlappedRow {
    int32_t input, result, addend;
} OverlappedRow;

/* Steps that follow each other in A and in B. The offsets are in bytes. */
typedef struct OverlappedRun {
    int32_t input, begin, end;
} OverlappedRun;

/* Rows that take the same runs. There are at least as many runs as the kernel has tile_rows, since
 * one row is rescaled before each; and tile_rows more rows can be read than count. */
typedef struct OverlappedPart {
    const OverlappedRow *rows;
    const OverlappedRun *runs;
    int64_t row_count, run_count;
} OverlappedPart;

typedef struct OverlappedStrip {
    const GemmBlock *block; /* for just the addresses of A, B, C, the bias and the addend */
    int64_t panel_bytes;
    const Rescaling *rescaling;
    int64_t first_column;
    const OverlappedPart *parts;
    int part_count;
    /* What to fetch meanwhile, and how many bytes further on at each step. */
    const void *upcoming;
    int64_t upcoming_pace;
} OverlappedStrip;

typedef struct OverlappedKernel {
    int columns, tile_rows;
    void (*multiply)(const OverlappedStrip *strip); /* NULL if there is none */
} OverlappedKernel;
