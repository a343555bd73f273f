/* Small windows over channels-last bytes, as quantised networks have them. Reading every tap of
 * such a window costs less than converting it to float32 once. */
#include "engines/pool/pool.h"

enum { MOST_TAPS = 32, FEWEST_CHANNELS = 16 };

bool pool_takes_bytes(const Pool *pool) {
    int64_t taps = 1;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        taps = saturating_multiply(taps, pool->axes[axis].kernel);
    }
    return type_size(pool->type) == 1 && pool->function == POOL_MAX &&
           pool->inner >= FEWEST_CHANNELS && taps <= MOST_TAPS;
}

/* Lists the taps of one output that are not padding. */
static int64_t list_taps(const Pool *pool, const int64_t *place, int64_t *offsets) {
    int64_t count = 1;
    offsets[0] = 0;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        Span taps = window_taps_inside(&pool->axes[axis], place[axis]);
        /* Backwards, so that the list so far is overwritten last. */
        for (int64_t tap = taps.end - 1; tap >= taps.begin; tap--) {
            int64_t offset =
                window_position(&pool->axes[axis], place[axis], tap) * pool->from_strides[axis];
            for (int64_t index = 0; index < count; index++) {
                offsets[(tap - taps.begin) * count + index] = offsets[index] + offset;
            }
        }
        count *= taps.end - taps.begin;
    }
    return count;
}

static void pool_lines(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const PoolJob *job = context;
    const Pool *pool = job->pool;
    const WindowAxis *width = &pool->axes[POOL_WIDTH];
    const Span interior = window_interior(width);
    int64_t offsets[MOST_TAPS];
    for (int64_t line = begin; line < end; line++) {
        int64_t place[POOL_AXES] = {0};
        char *to = job->to;
        for (int64_t axis = POOL_WIDTH - 1, rest = line; axis >= 0; axis--) {
            place[axis] = rest % pool->axes[axis].output;
            rest /= pool->axes[axis].output;
            to += place[axis] * pool->to_strides[axis];
        }
        for (int64_t *pixel = &place[POOL_WIDTH]; *pixel < width->output;) {
            int64_t count = *pixel == interior.begin ? maximum(interior.end - *pixel, 1) : 1;
            PoolLoop pixels = {count, pool->to_strides[POOL_WIDTH],
                               count > 1 ? width->stride * pool->from_strides[POOL_WIDTH] : 0};
            job->kernels->pool->fold_bytes(&(PoolSweep){.from = job->from,
                                                        .type = pool->type,
                                                        .inner = pixels,
                                                        .columns = pool->inner,
                                                        .taps = list_taps(pool, place, offsets),
                                                        .offsets = offsets},
                                           to + *pixel * pixels.to_stride);
            *pixel += count;
        }
    }
}

void pool_bytes(const Call *call, const PoolJob *job) {
    const WindowAxis *axes = job->pool->axes;
    call_parallel(call, axes[0].output * axes[1].output * axes[2].output,
                  parallel_grain(axes[POOL_WIDTH].output * job->pool->inner), pool_lines,
                  (void *)job);
}
