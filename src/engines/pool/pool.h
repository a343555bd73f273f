/* The pooling engine: maxima, sums and means over a window, in either layout.
 *
 * All three are separable. Where windows overlap much, a tile is pooled along one axis after
 * another, in float32 and in cache, so a result costs the sum of the kernel's sizes and not their
 * product. Where they overlap little, one pass takes several axes. */
#pragma once

#include "engines/window.h"
#include "kernels/pool/pool.h"
#include "kernels/reduce/moments.h"

typedef enum PoolFunction {
    POOL_MAX,
    POOL_SUM,
    POOL_MEAN,           /* of the taps that are not padding */
    POOL_MEAN_WITH_PADS, /* of those within the pads, which ceil mode can reach beyond */
} PoolFunction;

/* The axes of a tile: the group, then depth, height and width. */
enum { POOL_AXES = 4, POOL_WIDTH = POOL_AXES - 1 };

/* A tensor is seen as [batches, groups, depth, height, width, inner], the last adjacent. Channels
 * are either the groups or `inner`. */
typedef struct Pool {
    PoolFunction function;
    DataType type;
    int64_t batches, inner;
    WindowAxis axes[POOL_AXES]; /* that of the groups has a window of 1 */
    int64_t from_batch_stride, to_batch_stride;
    int64_t from_strides[POOL_AXES], to_strides[POOL_AXES];
    int64_t from_end; /* one past the input's last element in memory */

    unsigned pass_ends; /* a bit for each axis that is the last of a pass */
    PoolLanes lanes;    /* if it has sources, the width is pooled within vectors */
    /* Instead, the pass before the last writes rows with their padding, so that the taps along the
     * width are plain loads. Narrow vectors are slow to pick taps from. */
    bool pads_rows;
    int64_t prefetch_bytes; /* for the first pass: see PoolSweep */
    /* If not 0, a tile is so many whole planes, which are pooled side by side like channels. */
    int64_t transposed_planes;

    int64_t tile[POOL_AXES];        /* in outputs */
    int64_t tile_counts[POOL_AXES]; /* tiles are numbered in this order, within each batch */
    int64_t tile_count, grain;
    int64_t buffer_floats; /* in each of the two buffers in scratch, which a list of taps follows */
    size_t scratch_size;
    double cost; /* roughly, the vectors that it reads; infinite if its sums would drift */
} Pool;

/* Whether the engine takes these. pool_directly takes the rest. */
bool pool_is_separable(DataType type, const Window *window);

/* For `layouts`, with channels on axis 1: lays out `output` like `input`. False means that the
 * input has to be made dense, and leaves the output alone. */
bool pool_keep_layout(const Tensor *input, Tensor *output);

/* For `prepare`. The innermost axis of the tensors is the last or the channels; their other strides
 * are free. `may_stage` leaves room for a PoolJob's `stage`. Ask for pool->scratch_size. */
void pool_plan(Pool *pool, const Kernels *kernels, PoolFunction function, const Window *window,
               const Tensor *input, const Tensor *output, bool may_stage);

void pool_run(const Call *call, const Pool *pool, const void *from, void *to);

/* For operators that do more with a tile while it is in cache. */
typedef struct PoolJob {
    const Pool *pool;
    const Kernels *kernels;
    const void *from;
    void *to;
    /* If not NULL, this is pooled instead of the input: it writes float32 for rows of one group. */
    void (*stage)(const void *context, int64_t group, float *to, int64_t row_stride,
                  const Samples *samples);
    const void *context;
} PoolJob;

void pool_run_tiles(const PoolJob *job, int64_t begin, int64_t end, void *scratch);

/* What pool_run does instead of tiles where it can. */
bool pool_takes_bytes(const Pool *pool);
void pool_bytes(const Call *call, const PoolJob *job);

/* What a sum over the window of one output is multiplied by, along one axis. */
double pool_weight(PoolFunction function, const WindowAxis *axis, int64_t output);

static inline bool pool_changes_nothing(const WindowAxis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->output == axis->input &&
           axis->pad_begin == 0;
}

/* The elements in a plane of the input, or of the output. */
static inline int64_t window_plane_size(const Window *window, bool of_input) {
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        count *= of_input ? window->axes[axis].input : window->axes[axis].output;
    }
    return count;
}

/* Pools a tensor of any rank and strides, in float64. `indices`, which is dense or NULL, gets the
 * position in the input of each first maximum, or -1 for a window of padding; `column_major`
 * reverses the spatial axes in that position. */
typedef struct DirectPool {
    PoolFunction function;
    const Window *window;
    const Tensor *input, *output, *indices;
    bool column_major;
} DirectPool;

/* Of one plane, in the unit of Pool.cost. It does not grow with the window. */
double pool_directly_cost(const Window *window);
size_t pool_directly_scratch_size(const Window *window, bool with_indices);
void pool_directly(const Call *call, const DirectPool *pool);

/* The same for maxima with indices, of a dense input, but in vectors and tap by tap. The cost is
 * infinite where the input does not allow it. */
double pool_search_cost(const Kernels *kernels, const Window *window, const Tensor *input);
size_t pool_search_scratch_size(const Window *window);
void pool_search(const Call *call, const DirectPool *pool);
