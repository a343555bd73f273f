/* The convolution engine, as operators and passes see it: Conv and ConvTranspose, on floats or on
 * bytes. They give it parameters, and may ask it to take over neighbouring work. Which algorithm
 * runs, and in which tiles, is its own affair: see algorithm.h. */
#pragma once

#include "engines/border.h"
#include "engines/window.h"

/* The inputs and outputs of the call. Those from INPUT_GATE on come with a fusion, and are each
 * [N, C, 1...] of float32. The operands of an epilogue follow the last that is in use. */
enum {
    INPUT_X,
    INPUT_WEIGHTS,
    INPUT_BIAS,
    INPUT_X_ZERO_POINT,
    INPUT_WEIGHT_ZERO_POINTS,
    INPUT_GATE,
    INPUT_MEAN,
    INPUT_SCALE,
    INPUT_SHIFT,
    CONVOLUTION_INPUT_COUNT,
};
enum { OUTPUT_Y, OUTPUT_MOMENTS, OUTPUT_LINE_MEANS, CONVOLUTION_OUTPUT_COUNT };

/* What a convolution means. While a model loads, the window has only its kernel, strides and
 * dilations, which have not been validated. */
typedef struct ConvolutionParameters {
    bool transposed;
    int64_t groups, inputs, outputs; /* channels are counted per group */
    Window window;
} ConvolutionParameters;

/* The hooks of an operator, in the order they are called. `convolution_start` ends its `infer`. */
Status convolution_pack(Packing *packing, const ConvolutionParameters *parameters);
Status convolution_start(Call *call, const ConvolutionParameters *parameters);
void convolution_layouts(Call *call, Layout *wanted);
Status convolution_prepare(Call *call);
Status convolution_run(Call *call);

/* NULL unless the call is an inferred convolution. */
const ConvolutionParameters *convolution_parameters(const Call *call);

/* The type that X is brought to before it is multiplied. An X of that type need not be copied. */
DataType convolution_operand_type(const Call *call);

/* Work that a convolution can do on the way. What precedes it has to be offered from the nearest
 * step backwards: padding, then upsampling, then a gate or a norm. */
typedef enum FusionKind {
    FUSE_PAD = 1 << 0,
    FUSE_UPSAMPLING = 1 << 1, /* each pixel of X is repeated */
    FUSE_GATE = 1 << 2,       /* X is multiplied by INPUT_GATE */
    FUSE_NORM = 1 << 3,       /* X becomes (X - mean) * scale + shift, and is then activated */
    FUSE_MOMENTS = 1 << 4,    /* OUTPUT_MOMENTS has the Moments of each image and channel of Y */
    FUSE_LINE_MEANS = 1 << 5, /* OUTPUT_LINE_MEANS has the means of Y along its last axis */
    FUSE_BFLOAT16_OUTPUT = 1 << 6,
    FUSE_DEPTH_FIRST = 1 << 7, /* it runs a band of rows at a time: see depth_first.h */
} FusionKind;

typedef struct Fusion {
    FusionKind kind;
    /* For padding, which is zeros in PAD_CONSTANT, and for upsampling. Each is by axis of X. */
    PadMode mode;
    const int64_t *before, *after, *factors;
    /* For a norm: negative values are multiplied by `slope`, and all are then clamped. */
    float slope, low, high;
} Fusion;

/* False, with nothing changed, if the call is no convolution, or cannot do that, or would lose by
 * it. Otherwise the caller has to connect the inputs and outputs that the fusion names. */
bool convolution_fuse(Call *call, const Fusion *fusion);

/* Whether X goes into the products as it is, apart from padding, upsampling and its type. */
bool convolution_reads_x_unchanged(const Call *call);
