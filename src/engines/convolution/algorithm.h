/* The inside of the convolution engine: what an algorithm is, and the convolution that it runs.
 *
 * The output is cut into tiles of pixels. For each tile and group, an algorithm first loads the
 * inputs that it needs into scratch, and then computes the output channels a few panels at a time.
 * The driver applies the epilogue to each such block while it is in cache.
 *
 * The batch counts as one more axis of the window, before the spatial ones, so that a tile can span
 * small images. A 1-D window gets a unit axis before that: there are always planes of lines. */
#pragma once

#include "engines/convolution/filter.h"
#include "engines/convolution/tiling.h"
#include "engines/convolution/work.h"
#include "kernels/convolution/convolution.h"

typedef struct Algorithm Algorithm;

/* ---- The table's rows ------------------------------------------------------------------------ */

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
     * says whether the algorithm applies. It works on a copy, whose axes it may merge. */
    bool (*propose)(const Call *call, Convolution *convolution);
    TileCost (*cost)(const Convolution *convolution, const int64_t *tile);
    /* Optional. For the cheapest, and its best tile: completes the state, and sets
     * call->scratch_size. What it puts in call->kernel follows its name in profiles. */
    Status (*prepare)(Call *call, Convolution *convolution);
    /* Optional. At the start of each run, on the calling thread. */
    Status (*begin)(ConvolutionRun *run);
    /* Optional. Once for each tile and group: stages or transforms its inputs. */
    void (*load)(Work *work);
    /* Makes the work's columns, with the part of the epilogue that fits in registers. */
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

/* ---- One convolution ------------------------------------------------------------------------- */

/* How it runs, once all strides are final. */
typedef struct Schedule {
    /* The first two count elements. The last counts pixels of the output, which are the rows of the
     * epilogue's operands. */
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
static inline bool sums_go_to_scratch(const Call *call) {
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

/* Sets up a run: its weights, its bias and the algorithm's `begin`. */
Status convolution_begin(const Call *call, ConvolutionRun *run);

/* For depth_first.c: makes those rows of one image on the calling thread. */
void convolution_run_band(ConvolutionRun *run, int64_t image, Span rows, char *scratch);
