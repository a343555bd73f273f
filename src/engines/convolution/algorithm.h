/* The inside of the convolution engine: what an algorithm is, and what it can build on.
 *
 * The output is cut into tiles of pixels. For each tile and group, an algorithm first loads the
 * inputs that it needs into scratch, and then computes the output channels a few panels at a time.
 * The driver applies the epilogue to each such block while it is in cache.
 *
 * The batch counts as one more axis of the window, before the spatial ones, so that a tile can span
 * small images. A 1-D window gets a unit axis before that: there are always planes of lines. */
#pragma once

#include "base/machine.h"
#include "engines/convolution/convolution.h"
#include "engines/gemm/gemm.h"
#include "kernels/convolution/convolution.h"

typedef struct Algorithm Algorithm;
typedef struct Convolution Convolution;
typedef struct ConvolutionRun ConvolutionRun;
typedef struct Filter Filter;
typedef struct Work Work;

/* ---- The table's rows ------------------------------------------------------------------------ */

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

/* Rough times for one tile and group, in units of one vector multiply-add. */
typedef struct TileCost {
    double load, compute;
} TileCost;

/* The hooks are in the order of their calls. Those marked so are optional. */
struct Algorithm {
    const char *name; /* for profiles */
    const WeightForm *form;
    bool packs_a; /* it takes the GEMM kernels that have pack_a; other algorithms take the rest */
    /* If only one axis has taps, it wants that as the last, whatever the order in memory. */
    bool rotates;
    unsigned fusions; /* the FusionKinds that it can do */
    int variant;      /* tells apart rows that share their functions */
    size_t state_size;

    /* Judges by the weights alone, before any form has described them. */
    bool (*suits)(const Algorithm *algorithm, const Filter *filter);
    /* Optional. Once the input is known: starts on the schedule's zeroed state, sets its units, and
     * says whether the algorithm applies. */
    bool (*propose)(const Call *call, Convolution *convolution);
    TileCost (*cost)(const Convolution *convolution, const int64_t *tile);
    /* Optional. For the cheapest, and its best tile: completes the state, and sets
     * call->scratch_size. What it puts in call->kernel follows its name in profiles. */
    Status (*prepare)(Call *call, Convolution *convolution);
    /* Optional. At the start of each run, on the calling thread. */
    Status (*begin)(ConvolutionRun *run);
    /* The first is optional. */
    void (*load)(Work *work);
    void (*compute)(const Work *work);
};

/* What any algorithm can do that stages its input with patch_fill, and stores the kernel's c_type.
 */
enum { STAGED_FUSIONS = FUSE_PAD | FUSE_UPSAMPLING | FUSE_NORM | FUSE_MOMENTS };

/* algorithms.c */

/* As a bit for each row: those that suit the filter, of which the first decides the form. */
uint32_t algorithms_suiting(const Filter *filter);
const Algorithm *algorithms_first(uint32_t rows);

/* Those of the rows that have that form; and those that can read the filter as it is described. */
uint32_t algorithms_with_form(uint32_t rows, const WeightForm *form);
uint32_t algorithms_reading(uint32_t suitable, const Filter *filter);

/* Sets the schedule's algorithm, state and tile. */
Status algorithms_choose(Call *call, Convolution *convolution);

/* ---- The weights ----------------------------------------------------------------------------- */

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
    /* If not 0, the groups of a depthwise filter count as one, and each input has so many outputs.
     * So do small groups with `members` inputs and as many outputs. */
    int64_t multiplier, members;
    int64_t group_bytes, scratch_bytes; /* the second is what the kernel needs */
    const char *packed;                 /* NULL if the weights are given at run time */
};

/* filter.c */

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

/* Counted so: the one among the last three axes that has all the taps, or else the last. */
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

/* ---- One convolution ------------------------------------------------------------------------- */

/* How it runs, once all strides are final. */
typedef struct Schedule {
    /* In elements, but for the last, which counts the epilogue's rows. */
    int64_t input_strides[MAX_RANK], output_strides[MAX_RANK], row_strides[MAX_RANK];
    /* If not 0, one thread at a time makes about so many rows of one image: see depth_first.h. */
    int64_t band;
    int band_axis;
    int64_t band_unit;       /* outputs along that axis for each row */
    int threads;             /* that share its tiles */
    int64_t spans[MAX_RANK]; /* of the outputs that are made at a time */

    const Algorithm *algorithm;
    void *state;
    int64_t units[3]; /* along the last three axes, a tile's sizes are multiples of these */
    int64_t tile[MAX_RANK];
    bool stores_output_type; /* although the kernel's c_type is another */
    bool prefetches_outputs; /* itself; otherwise the driver prefetches those of the next tile */

    int64_t block_columns;
    int64_t kernel_offset, sums_offset; /* in scratch, behind the algorithm's own */
} Schedule;

/* The state of the call. */
struct Convolution {
    ConvolutionParameters parameters;
    Filter filter;
    Epilogue epilogue;

    /* The window with its fusions. X is normalised and activated, then each of its pixels is
     * repeated, and then it is padded; `axes` count the repeated pixels. */
    unsigned fusions;
    int rank, batch_axis;
    WindowAxis axes[MAX_RANK];
    Prologue activation; /* without its arrays */
    int64_t repeats[MAX_RANK];
    PadMode border;

    Schedule schedule;
};

static inline bool has_fused(const Convolution *convolution, unsigned kinds) {
    return convolution->fusions & kinds;
}

static inline bool keeps_images_apart(const Convolution *convolution) {
    return has_fused(convolution, FUSE_GATE | FUSE_NORM | FUSE_MOMENTS | FUSE_DEPTH_FIRST);
}

/* Whether the kernel's results cannot be left where the output's elements are. */
static inline bool stages_sums(const Call *call) {
    const Convolution *convolution = call->state;
    return call->outputs[OUTPUT_Y]->type != convolution->filter.kernel->c_type &&
           !convolution->schedule.stores_output_type;
}

/* fusion.c */

bool convolution_can_fuse(const Call *call, const Fusion *fusion);

/* driver.c */

/* What the tasks of a run share. */
struct ConvolutionRun {
    const Call *call;
    const char *weights, *bias;
    int padding;             /* for integers: X's zero point, in the kernel's type */
    const void *state;       /* what the algorithm's `begin` left */
    struct Moments *moments; /* by tile and channel, or NULL */
    Span outputs[MAX_RANK];  /* that are to be made */
    int64_t tile_count;
};

/* For one that has a `band`. The first is for `run`, and the second for its tasks. */
Status convolution_begin(const Call *call, ConvolutionRun *run);
void convolution_run_band(ConvolutionRun *run, int64_t image, Span rows, char *scratch);

/* ---- A block of the output ------------------------------------------------------------------- */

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

/* work.c */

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

/* Has the work's outputs and addends prefetched in the course of `pace_work`. */
void work_prefetch(const Work *work, int64_t pace_work);

/* Along one axis, keeps `count` outputs that are `step` apart, starting with its own `first`. */
void work_narrow(Work *work, int axis, int64_t first, int64_t count, int64_t step);

/* ---- Costs ----------------------------------------------------------------------------------- */

/* Weights this small stay in the cache from one tile to the next. */
static inline int64_t cached_weight_bytes(void) { return machine()->l2_bytes / 4; }

/* Prefetching more than this would push out what is in use. */
static inline int64_t most_prefetched_bytes(void) { return machine()->l2_bytes * 3 / 8; }

/* A working set that the second-level cache holds beside what streams through it. */
static inline int64_t cached_bytes(void) { return machine()->l2_bytes * 3 / 4; }

/* tiling.c */

/* For the schedule's algorithm: finds the tile with which `threads` finish soonest, and that time.
 */
double choose_tile(Convolution *convolution, int threads);

/* The time of `steps` steps of the microkernel on that many rows and columns. */
double multiply_cost(const GemmKernel *kernel, int64_t rows, int64_t columns, double steps);

/* The time that `bytes` take to arrive when they are part of a working set of `footprint`. */
double traffic_cost(double bytes, double footprint);

/* The time to read the inputs of that many outputs; infinite if they would need too much scratch.
 */
double patch_cost(double bytes, double pixels);
