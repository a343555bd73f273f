/* The block of a convolution's output that an algorithm is asked for, and the ways to address it.
 */
#pragma once

#include "engines/gemm/gemm.h"

typedef struct Convolution Convolution;
typedef struct ConvolutionRun ConvolutionRun;
typedef struct Work Work;

/* What a Work's prefetcher can have under way. The driver starts on the next tile's inputs, and,
 * unless the algorithm does so itself, on its outputs and addends. */
enum { PREFETCH_INPUTS, PREFETCH_OUTPUTS, PREFETCH_ADDENDS, PREFETCH_WEIGHTS, PREFETCH_MATRICES };

/* Columns are output channels, counted within the group. */
struct Work {
    const Call *call;
    const Convolution *convolution;
    const ConvolutionRun *run;
    int64_t begin[MAX_RANK], size[MAX_RANK];
    int64_t group, column, columns;
    const char *weights; /* the group's */
    const char *bias;    /* of the first column, or NULL */
    char *sums;          /* where the first result goes, as the kernel's c_type */
    int64_t sum_strides[MAX_RANK];
    int64_t row, row_strides[MAX_RANK];
    char *scratch;
    Prefetcher *prefetcher;
    const char *inputs; /* for `load` to leave something to `compute` */
};

/* The work's first element in the output. */
char *work_output(const Work *work);

/* The planes of a tile are its positions along all axes but the last two. */
int64_t plane_count(int rank, const int64_t *size);
int64_t plane_offset(int rank, const int64_t *size, int64_t plane, const int64_t *strides);

/* One plane of the work's results, with its epilogue; A and B are left to the caller. */
GemmBlock work_plane(const Work *work, int64_t plane);

/* Points the block at the work's columns of weights that are a matrix with rows (tap, input). */
void work_use_weights(const Work *work, GemmBlock *block);

/* Where the window of the work's first output starts, which may be in the padding. */
void work_first_inputs(const Work *work, int64_t *start);

/* Has the work's outputs and addends prefetched in the course of the microkernel's next so many
 * steps of a row. */
void work_prefetch(const Work *work, int64_t multiply_steps);

/* Along one axis, keeps `count` outputs that are `step` apart, starting with its own `first`. */
void work_narrow(Work *work, int axis, int64_t first, int64_t count, int64_t step);
