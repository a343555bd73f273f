/* Instance and group normalisation, in three launches: measure, find the scalings, and normalise.
 */
#pragma once

#include "cuda/kernels/walk.h"

/* Of x - pivot, where the pivot is the first element that shares x's statistics. */
typedef struct PowerSums {
    double sum, squares;
} PowerSums;

/* What a kernel that gathers statistics needs to know. Each of its blocks leaves a part. */
typedef struct Measurement {
    const void *input;
    DataType type;
    int64_t batch_stride, channel_stride;
    uint32_t channels, parts;
    Divisor sharing;     /* adjacent channels with common statistics */
    PowerSums *partials; /* [batch][channels][parts] */
} Measurement;

/* y = (x - mean) * scale + shift, as on the CPU. */
typedef struct ChannelScaling {
    float mean, scale, shift;
} ChannelScaling;

typedef struct ScalingJob {
    Measurement measurement;
    uint32_t batch, pixel_count;
    Walk pixels; /* of one channel */
    double epsilon;
    const void *gamma, *beta;
    void *mean, *variance;    /* may be NULL */
    DataType small_type;      /* of those four */
    ChannelScaling *scalings; /* [batch][channels] */
} ScalingJob;

/* Leaky ReLU, then a clamp whose bounds are not NaN. */
typedef struct Activation {
    float slope, low, high;
} Activation;

/* The elements are [groups][rows][width] packets. With channels last, a group is an image and a row
 * its channels. Otherwise a group is a channel of an image, and the width is 1. A block takes
 * `lanes` packets of `height` rows at a time, so each thread stays with its channels. */
typedef struct NormJob {
    Measurement measurement;
    bool planar, packed;
    uint32_t groups, rows, width;
    uint32_t lanes, height, tiles, part_rows;
    Walk from_walk;
    /* For normalising. */
    void *to;
    Walk to_walk;
    const ChannelScaling *scalings;
    Activation activation;
} NormJob;

LAUNCHER launch_measure(const NormJob *job, cudaStream_t stream);
LAUNCHER launch_find_scalings(const ScalingJob *job, cudaStream_t stream);
LAUNCHER launch_normalize(const NormJob *job, cudaStream_t stream);
