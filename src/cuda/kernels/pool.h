/* Maxima and means over windows of up to three axes, in either layout.
 *
 * A thread walks along the depth. It pools each plane's window once, and keeps the last two in
 * registers for the outputs that follow, so a 3x3x3 window takes 9 loads and not 27. */
#pragma once

#include "cuda/kernels/norm.h"
#include "cuda/kernels/window.h"

/* What a thread loads at a time. */
typedef enum PoolPacking {
    PACKING_NONE,
    PACKING_CHANNELS,
    PACKING_COLUMNS, /* for an even stride, or 3 taps, over a width that the stride divides */
} PoolPacking;

typedef struct PoolingJob {
    void *to;
    const void *from;
    DataType type;
    bool averages, counts_pads;
    PoolPacking packing;
    /* 2 or 3, if the height and the width both have so many taps, adjacent and never all padding.
     * Otherwise 0, which is also the only choice for PACKING_NONE, and none for PACKING_COLUMNS. */
    int taps;
    bool halves; /* windows of 2x2x2 cover each input once, and `taps` is 2 */
    SlidingAxis axes[SLIDING_AXES];
    int64_t from_batch_stride, to_batch_stride, from_channel_stride, to_channel_stride;

    /* The blocks are [batch][groups][runs][tiles], and the threads of all tiles are
     * [height][columns][lanes]. Channels are either the groups, or packets in the lanes. */
    uint32_t batch, threads, run_length;
    Divisor groups, runs, tiles, columns, lanes;

    /* For a pool that is done before the normalisation that it follows. Where gamma is negative,
     * it takes the minimum. Only a pool that `halves` can measure. */
    const void *gamma;
    DataType gamma_type;
    Measurement measurement;
} PoolingJob;

LAUNCHER launch_pool(const PoolingJob *job, cudaStream_t stream);
