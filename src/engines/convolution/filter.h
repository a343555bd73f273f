/* A convolution's weights, and the forms in which they are packed. */
#pragma once

#include "engines/convolution/convolution.h"
#include "engines/gemm/gemm.h"

typedef struct Filter Filter;

/* One way to pack the weights, which several algorithms may share. */
typedef struct WeightForm {
    /* Sets the filter's kernel and group_bytes. */
    void (*describe)(Filter *filter);
    /* `weights` is one group's, as [taps, inputs, outputs]. False if their values do not suit the
     * form, which only matters if they are constant. */
    bool (*pack)(const Filter *filter, void *packed, const Tensor *weights);
    /* For integers: the sum of the weights of each of a packed group's outputs. */
    const int32_t *(*column_sums)(const Filter *filter, const void *packed);
    /* A form whose algorithms can read this one too, or NULL. */
    const struct WeightForm *extends;
} WeightForm;

/* What is known once the weights' shape is, and so at load time for constant ones. */
struct Filter {
    const ConvolutionParameters *parameters;
    const Kernels *kernels;
    GemmSource source; /* its types and flags; and its sizes, if the form is a matrix */
    bool is_constant;
    int64_t groups, inputs, outputs; /* as the driver sees them */
    int64_t taps, width;             /* in all, and along the last axis */

    uint32_t algorithms; /* the rows that can run it */
    const WeightForm *form;
    const GemmKernel *kernel;
    /* Depthwise forms present all groups to the driver as one. `multiplier` is then the outputs of
     * each input, and `members` the inputs of each original group. Both are 0 in other forms. */
    int64_t multiplier, members;
    int64_t group_bytes, scratch_bytes; /* the second is what the kernel needs */
    const char *packed;                 /* NULL if the weights are given at run time */
};

/* `type` holds the weights, and `flags` are GEMM's. */
void filter_describe(Filter *filter, const Kernels *kernels,
                     const ConvolutionParameters *parameters, DataType type, unsigned flags);
bool filter_pack(const Filter *filter, char *packed, const Tensor *weights);

/* A GEMM's B with rows (tap, input), in the best format that GEMM has for it. */
extern const WeightForm matrix_form;

/* The same in plain float32 panels, whatever else GEMM has. */
extern const WeightForm panels_form;

/* These two serve other forms that are such a B for a plain float32 kernel. Runs of `width` taps
 * become columns, which are then (tap, output), while the rows are (run, input). */
void filter_describe_panels(Filter *filter, int64_t width);
bool filter_pack_panels(const Filter *filter, void *packed, const Tensor *weights);

/* For one or all groups of packed float32. */
bool filter_is_finite(const Filter *filter, const void *packed, int64_t groups);

/* Counts from 1 for the last. Before the first spatial axis come unit ones. */
const WindowAxis *filter_axis(const Filter *filter, int from_end);

/* The axis that has all the taps, as filter_axis counts; 1 if none of the last three has. */
int filter_tapped_axis(const Filter *filter);

static inline bool filter_is_integer(const Filter *filter) {
    return type_in(filter->source.a_type, TYPES_BYTE);
}

/* Whether a plain GEMM would multiply in float32. */
static inline bool filter_is_float32(const Filter *filter) {
    return type_in(filter->source.a_type, TYPES_SINGLE_OR_HALF) &&
           !(filter->source.flags & GEMM_MAY_ROUND_TO_BFLOAT16);
}

/* The rows that each tap has in the matrix. */
static inline int64_t filter_k(const Filter *filter) {
    return round_up(filter->inputs, filter->kernel->group);
}
