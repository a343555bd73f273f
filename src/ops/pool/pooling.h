/* The hooks that the pooling operators share. */
#pragma once

#include "engines/pool/pool.h"

#define POOL_ATTRIBUTES                                                                            \
    "auto_pad:string ceil_mode:int dilations:ints kernel_shape:ints! pads:ints strides:ints"

typedef enum PoolAlgorithm {
    POOL_DIRECTLY,
    POOL_BY_TILES,
    POOL_BY_SLIDING,   /* for windows that are long and overlap much */
    POOL_BY_PHASES,    /* the same, on a few lines */
    POOL_BY_SEARCH,    /* for the positions of the maxima */
    POOL_BY_REDUCTION, /* for windows so large that the reduce engine takes them */
} PoolAlgorithm;

/* A pooling call's state. Its `infer` sets the first three, and then calls pooling_set_outputs. */
typedef struct Pooling {
    PoolFunction function;
    int channel_axis;
    Window window;
    bool separable;
    PoolAlgorithm algorithm;
    Pool pool;
} Pooling;

/* What a MaxPool, MaxPool3D or AveragePool means, after `infer`. */
typedef struct PoolParameters {
    PoolFunction function;
    int channel_axis;
    const Window *window;
} PoolParameters;

PoolParameters pooling_parameters(const Call *call);

/* Output 1, if there is one, holds the positions of the maxima. */
void pooling_set_outputs(const Call *call);

void pooling_layouts(Call *call, Layout *wanted);
Status pooling_prepare(Call *call);
Status pooling_run(Call *call);

/* What pooling_prepare and pooling_run do, for an operator that pools tensors of its own. They have
 * channels on axis 1. */
void pooling_plan(Call *call, Pooling *state, const Tensor *input, const Tensor *output);
Status pooling_apply(const Call *call, const Pooling *state, const Tensor *input,
                     const Tensor *output);

/* The call's window, if it is a max-pool and nothing more, has its channels on that axis, and finds
 * some input in each window. Otherwise NULL. */
const Window *pooling_selecting_window(const Call *call, int channel_axis);
