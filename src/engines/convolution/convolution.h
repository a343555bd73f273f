/* What the parts of Conv and ConvTranspose share.
 *
 * The output is cut into tiles of pixels. For each tile and group an algorithm first loads the
 * inputs that it needs into scratch, and then computes the output channels a few panels at a time.
 * The driver finishes each such block while it is in cache.
 *
 * The batch counts as one more axis of the window, before the spatial ones, so that a tile can span
 * small images. A 1-D window gets a unit axis before that: there are always planes of lines. */
#pragma once

#include "engines/border.h"
#include "engines/gemm/gemm.h"
#include "engines/window.h"
#include "kernels/convolution/convolution.h"

/* Only a convolution that `normalizes` has the last three inputs, each [N, C, 1...], and only one
 * that `measures` has the second output: Moments for each image and channel. One that
 * `averages` has the mean of each line there instead, channels last. */
enum { INPUT_X, INPUT_WEIGHTS, INPUT_BIAS, INPUT_MEAN, INPUT_SCALE, INPUT_SHIFT };
/* One that is `gated` has this instead, of the same shape. */
enum { INPUT_GATE = INPUT_MEAN };
enum { OUTPUT_Y, OUTPUT_MOMENTS, OUTPUT_LINE_MEANS = OUTPUT_MOMENTS };

/* The streams of a Work's prefetcher. The driver runs the first, and by default the next two. */
enum { PREFETCH_INPUTS, PREFETCH_OUTPUTS, PREFETCH_ADDENDS, PREFETCH_WEIGHTS, PREFETCH_MATRICES };

/* Weights this small stay in the cache from one tile to the next. */
enum { CACHED_WEIGHT_BYTES = 256 * 1024 };

/* More than this would push out what is in use. */
enum { MAX_PREFETCH_BYTES = 384 * 1024 };

typedef struct Convolution Convolution;
typedef struct Work Work;

/* What is known once the weights' shape is, and so at load time for constant ones. */
typedef struct Filter {
    const struct Method *method;
    const GemmKernel *kernel;
    bool transposed, has_phases;     /* for the second, see phases_suit */
    int64_t groups, inputs, outputs; /* channels are counted per group */
    int64_t taps, width;             /* in all, and along the last axis */
    /* If not 0, the groups of a depthwise filter count as one, and each input has so many outputs.
     * So do small groups with `members` inputs and as many outputs. */
    int64_t multiplier, members;
    int64_t group_bytes;
    const char *packed;                /* NULL if the weights are given at run time */
    const struct PairedScales *scales; /* for paired_method */
} Filter;

/* A form of the packed weights, and the algorithms that read it. */
typedef struct Method {
    bool (*suits)(const Filter *filter, const Node *node);
    int64_t (*group_bytes)(const Filter *filter);
    /* `weights` is one group's, as [taps, inputs, outputs]. */
    void (*pack)(const Kernels *kernels, const Filter *filter, void *packed, const Tensor *weights);
    /* Sets the tile, the algorithm and its plan, call->kernel and call->scratch_size. */
    Status (*prepare)(Call *call, Convolution *convolution);
} Method;

extern const Method dense_method, depthwise_method, narrow_method, paired_method, phases_method,
    transposed_method;

struct Convolution {
    Filter filter;
    int rank, batch_axis;
    WindowAxis axes[MAX_RANK];

    /* What passes have fused in. The input is normalised and activated, then each of its pixels is
     * repeated, and then it is padded; `axes` count the repeated pixels. */
    bool normalizes, measures, averages;
    bool gated; /* instead of being normalised, the input is multiplied by a number per channel */
    Prologue activation; /* without its arrays */
    int64_t repeats[MAX_RANK];
    PadMode border;

    Epilogue epilogue;
    bool finishes; /* the algorithm stores the output's own type, though its sums have another */
    /* In elements, but for the last, which counts the epilogue's rows. */
    int64_t input_strides[MAX_RANK], output_strides[MAX_RANK], row_strides[MAX_RANK];

    int padding; /* for an integer kernel: the input's zero point, in the kernel's type */

    /* If not 0, one thread at a time makes about so many rows of one image: see bands.h. */
    int64_t band;
    int band_axis;
    int64_t band_unit; /* outputs along that axis for each row */

    int threads;             /* that share its tiles */
    int64_t spans[MAX_RANK]; /* of the outputs that are made at a time */
    int64_t tile[MAX_RANK];
    void (*load)(Work *work);
    void (*compute)(const Work *work);
    const void *plan;     /* the algorithm's own */
    bool fetches_outputs; /* itself; otherwise the driver fetches those of the next tile */

    /* The driver's own. */
    int64_t block_columns;
    size_t sums_offset;
};

/* A block of the output. Columns are output channels, counted within the group. */
struct Work {
    const Call *call;
    const Convolution *convolution;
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

/* operators.c */

/* The state of an inferred Conv or ConvTranspose; otherwise NULL. */
Convolution *as_convolution(const Call *call);

/* Normalising, measuring, gating and bands go by image. */
static inline bool keeps_images_apart(const Convolution *convolution) {
    return convolution->normalizes || convolution->measures || convolution->gated ||
           convolution->band;
}

/* Which of the convolution's axes an axis of its input or output is. Channels map to the batch. */
static inline int convolution_axis(const Convolution *convolution, int axis) {
    return convolution->batch_axis + (axis > 0 ? axis - 1 : 0);
}

/* filter.c */

/* Fails on weights whose shape cannot be split into the node's groups. `error` may be NULL. */
Status filter_describe(const Node *node, const Tensor *weights, const Kernels *kernels,
                       onnxrun_precision precision, Filter *filter, Error *error);
void filter_pack(const Kernels *kernels, const Filter *filter, char *packed, const Tensor *weights);

/* Whether the window has a shape that some input would make worth Winograd's transforms. */
bool filter_may_suit_winograd(const Node *node, const Filter *filter);

/* The packing of a Method whose weights are a plain B matrix with rows (tap, input). */
int64_t filter_matrix_bytes(const Filter *filter);
void filter_pack_matrix(const Kernels *kernels, const Filter *filter, void *packed,
                        const Tensor *weights);

/* The same for a matrix whose columns are (tap, output) for runs of `width` taps, and whose rows
 * are (run, input). */
void filter_pack_taps_as_columns(const Kernels *kernels, const Filter *filter, void *packed,
                                 const Tensor *weights, int64_t width);

/* The input channels that reach one output channel. */
static inline int64_t filter_fan_in(const Filter *filter) {
    return filter->multiplier ? maximum(filter->members, 1) : filter->inputs;
}

/* The rows that each tap has in that matrix. */
static inline int64_t filter_depth(const Filter *filter) {
    return round_up(filter->inputs, filter->kernel->group);
}

/* depthwise.c */

/* Makes one group of a filter that depthwise_method can take, and sets its multiplier. */
void depthwise_join_groups(const Kernels *kernels, DataType type, Filter *filter);

/* For one that `averages`, once the work's outputs are finished. */
void depthwise_average_lines(const Work *work);

/* paired.c */

/* At load time: takes over a filter that has just been packed, if pairs are faster. */
Status paired_adopt(const Packing *packing, Filter *filter, char *packed);

/* phases.c */

/* Whether a ConvTranspose has a window that can be taken a phase of its outputs at a time. */
bool phases_suit(const Node *node, const Tensor *weights);
Status phases_prepare(Call *call, Convolution *convolution);

/* gate.c */

/* Whether an inferred Conv should be `gated` where it can be. */
bool gate_suits(const Call *call);

/* For `run`: replaces the packed weights with a temporary that has the gate in it. */
Status gate_weights(const Call *call, const char **weights);

/* driver.c */

Status convolution_prepare(Call *call);
Status convolution_run(Call *call);

/* What the tasks of a run share. */
typedef struct ConvolutionRun {
    const Call *call;
    const char *weights, *bias;
    struct Moments *moments; /* by tile and channel, or NULL */
    Span outputs[MAX_RANK];  /* that are to be made */
    int64_t tile_count;
} ConvolutionRun;

/* For one that has a `band`. The first is for `run`, and the second for its tasks. */
Status convolution_begin(const Call *call, ConvolutionRun *run);
void convolution_run_band(ConvolutionRun *run, int64_t image, Span rows, char *scratch);

/* work.c */

/* The work's first element in the output. */
char *work_output(const Work *work);

/* The planes of a tile are its positions along all axes but the last two. */
int64_t plane_count(int rank, const int64_t *size);
int64_t plane_offset(int rank, const int64_t *size, int64_t plane, const int64_t *strides);

/* One plane of the work's results, with its finish; A and B are left to the caller. */
GemmBlock work_plane(const Work *work, int64_t plane);

/* Points the block at the work's columns of a plain matrix of weights. */
void work_use_weights(const Work *work, GemmBlock *block);

/* Where the window of the work's first output starts, which may be in the padding. */
void work_first_inputs(const Work *work, int64_t *start);

/* Has the work's outputs and addends fetched in the course of `pace_work`. */
void work_prefetch(const Work *work, int64_t pace_work);

/* Along one axis, keeps `count` outputs that are `step` apart, starting with its own `first`. */
void work_narrow(Work *work, int axis, int64_t first, int64_t count, int64_t step);

/* tiles.c */

/* Rough times for one tile and group, in units of one vector multiply-add. */
typedef struct TileCost {
    double load, compute;
} TileCost;

typedef struct TileSearch {
    const Convolution *convolution;
    int64_t units[3]; /* along the last three axes, sizes are multiples of these */
    TileCost (*cost)(const struct TileSearch *search, const int64_t *tile);
    const void *context;
} TileSearch;

/* Finds the tile with which `threads` finish soonest, and returns that time. */
double choose_tile(const TileSearch *search, int threads, int64_t *tile);

/* The time of `steps` steps of the microkernel on that many rows and on the filter's columns. */
double multiply_cost(const GemmKernel *kernel, int64_t rows, int64_t columns, double steps);

/* The time that `bytes` take to arrive when they are part of a working set of `footprint`. */
double traffic_cost(double bytes, double footprint);

/* The time to read the inputs of that many outputs; infinite if they would need too much scratch.
 */
double patch_cost(double bytes, double pixels);

/* patch.c */

/* The inputs that a patch holds along one axis: `runs` runs of `count` each. */
typedef struct Reach {
    int64_t count, step, runs, run_step;
} Reach;

/* A piece of the input as staging leaves it: padded, channels-last and of the kernel's type. */
typedef struct Patch {
    Reach reaches[MAX_RANK];
    int64_t pitch, strides[MAX_RANK];
    int64_t bytes; /* of scratch; it saturates */
} Patch;

/* Completes a patch that has its reaches and its pitch. */
void patch_measure(const Convolution *convolution, Patch *patch);

/* Stages the work's group in `scratch`, starting at input `start`, which may lie in the padding. */
void patch_fill(const Work *work, const Patch *patch, const int64_t *start, char *scratch);

/* Has the inputs under the work's tile fetched in the course of `pace_work`. */
void patch_prefetch(const Work *work, int64_t pace_work);

/* Whether the kernel can read the input where it lies, as long as it stays within it. */
bool input_is_ready(const Call *call, const Convolution *convolution);
const char *input_at(const Work *work, const int64_t *position);

/* direct.c */

/* How the microkernel walks the windows of a tile. */
typedef struct Direct {
    bool in_place;
    Patch patch;
    int64_t strides[MAX_RANK]; /* from one output's window to the next */
    int64_t *offsets;
    int64_t tap_count, k;
} Direct;

/* Plans for the window `axes`, which need not be the convolution's own. */
Status direct_plan(const Call *call, const Convolution *convolution, const WindowAxis *axes,
                   const int64_t *tile, Direct *direct);

/* Returns the first window of the work's tile, after staging it in `scratch` if need be. */
const char *direct_load(const Work *work, const Direct *direct, char *scratch);

/* Points the block at the windows of one plane. */
void direct_use_inputs(const Work *work, const Direct *direct, int64_t plane, GemmBlock *block);
void direct_compute(const Work *work, const Direct *direct);
TileCost direct_cost(const TileSearch *search, const int64_t *tile);

/* The part of that which waits for memory, if the tile's A has that many bytes. */
double direct_traffic_cost(const Convolution *convolution, const int64_t *tile, double input_bytes);

/* Makes one long line of the axes along which every output reads just its own input. */
void direct_join_axes(Convolution *convolution);

/* winograd/ */

/* Takes over the convolution if it can, and if it would take less than `direct_time`. */
Status winograd_prepare(Call *call, Convolution *convolution, double direct_time);
