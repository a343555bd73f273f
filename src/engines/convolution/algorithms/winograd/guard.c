/* Checks each of Winograd's tiles against the promise of accuracy, and computes those that fail by
 * implicit GEMM. */
#include "engines/convolution/algorithms/winograd/guard.h"

#include <math.h>
#include <string.h>

enum { PROBED_PIXELS = 16 };

/* The strip that was last staged for the work, which its next panel may need too. */
typedef struct StagedStrip {
    int64_t plane, line;
    const char *inputs; /* or NULL */
} StagedStrip;

/* ---- Planning -------------------------------------------------------------------------------- */

Status guard_plan(const Call *call, const Convolution *convolution, Guard *guard,
                  int64_t *patch_bytes) {
    const int last = convolution->rank - 1;
    int64_t strip[MAX_RANK];
    WindowAxis axes[MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        axes[axis] = convolution->axes[axis];
        strip[axis] = axis == last       ? guard->axes[2].outputs
                      : axis == last - 1 ? guard->axes[1].tile
                                         : 1;
        guard->probe.reaches[axis] = (Reach){axis == last ? PROBED_PIXELS : 1, 1, 1};
    }
    axes[last - 1].stride = guard->axes[1].interleaved;
    guard->probe.pitch = convolution->filter.inputs;
    patch_measure(convolution, &guard->probe);
    TRY(implicit_gemm_plan(call, convolution, axes, strip, &guard->strip));
    *patch_bytes = maximum(*patch_bytes, maximum(guard->strip.patch.bytes, guard->probe.bytes));
    return ONNXRUN_OK;
}

int64_t guard_lay_out(const Convolution *convolution, Guard *guard, int64_t offset) {
    const GuardAxis *axes = guard->axes;
    const int64_t vector = MEMORY_ALIGNMENT;
    const int64_t map =
        axes[0].pixels * axes[1].pixels * axes[2].pixels * (int64_t)sizeof(float) + vector;
    const int64_t tiles = guard_tile_count(&axes[1]) * guard_tile_count(&axes[2]);
    const int64_t extremes =
        tiles * gemm_panel_columns(convolution->filter.kernel) * (int64_t)sizeof(float);
    const int64_t line = axes[2].pixels * (int64_t)sizeof(float) + vector;
    guard->magnitudes_offset = take_bytes(&offset, map);
    guard->squares_offset = take_bytes(&offset, map);
    guard->lines_offset = take_bytes(&offset, 3 * line);
    guard->tiles_offset =
        take_bytes(&offset, guard_tile_count(&axes[0]) * tiles * (int64_t)sizeof(TileNorms));
    guard->highs_offset = take_bytes(&offset, extremes);
    guard->lows_offset = take_bytes(&offset, extremes);
    guard->verdicts_offset = take_bytes(&offset, tiles);
    guard->staged_offset = take_bytes(&offset, sizeof(StagedStrip));
    return offset;
}

/* ---- Flat images ----------------------------------------------------------------------------- */

/* An image whose pixels are all the same has to give the same bits everywhere, while each place in
 * a tile rounds in its own way. This compares staged pixels, after any norm. It starts halfway
 * down, away from borders, and for most images stops at once. */
static bool is_flat(const Work *work, const Guard *guard, int64_t image, float *first) {
    const Convolution *convolution = work->convolution;
    const int last = convolution->rank - 1;
    const int64_t width = convolution->axes[last].input;
    const size_t bytes = convolution->filter.inputs * sizeof *first;
    int64_t lines = 1;
    for (int axis = convolution->batch_axis + 1; axis < last; axis++) {
        lines *= convolution->axes[axis].input;
    }
    for (int64_t line = 0; line < lines && !call_is_cancelled(work->call); line++) {
        int64_t start[MAX_RANK] = {0};
        for (int64_t axis = last - 1, rest = line; axis > convolution->batch_axis; axis--) {
            const int64_t size = convolution->axes[axis].input;
            start[axis] = (rest + size / 2) % size;
            rest /= size;
        }
        start[convolution->batch_axis] = image;
        for (; start[last] < width; start[last] += PROBED_PIXELS) {
            patch_fill(work, &guard->probe, start, work->scratch);
            if (line == 0 && start[last] == 0) {
                memcpy(first, work->scratch, bytes);
            }
            for (int64_t pixel = 0; pixel < minimum(width - start[last], PROBED_PIXELS); pixel++) {
                if (memcmp(first, work->scratch + pixel * bytes, bytes) != 0) {
                    return false;
                }
            }
        }
    }
    return true;
}

/* Leaves a flag for each image and group, if any is flat. */
Status guard_begin(ConvolutionRun *run, const Guard *guard) {
    const Convolution *convolution = run->call->state;
    const Filter *filter = &convolution->filter;
    const int64_t count = convolution->axes[convolution->batch_axis].input * filter->groups;
    float *first = call_temporary(run->call, filter->inputs + count, sizeof *first);
    if (!first) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    bool *flat = (bool *)(first + filter->inputs);
    Work work = {run->call, convolution, run, .scratch = call_scratch(run->call, 0)};
    for (int64_t index = 0; index < count; index++) {
        work.begin[convolution->batch_axis] = index / filter->groups;
        work.group = index % filter->groups;
        flat[index] = is_flat(&work, guard, index / filter->groups, first);
        run->state = flat[index] ? flat : run->state;
    }
    return ONNXRUN_OK;
}

/* ---- Measuring ------------------------------------------------------------------------------- */

static PixelMaps maps_at(const Work *work, const Guard *guard, int64_t plane) {
    const int64_t first = plane * guard->axes[1].pixels * guard->axes[2].pixels;
    return (PixelMaps){(float *)(work->scratch + guard->magnitudes_offset) + first,
                       (float *)(work->scratch + guard->squares_offset) + first};
}

void guard_measure_plane(const Work *work, const Guard *guard, int64_t plane, const float *pixels,
                         int64_t pitch) {
    const Filter *filter = &work->convolution->filter;
    filter->kernels->convolution->guard->measure_pixels(
        pixels, guard->axes[1].pixels * guard->axes[2].pixels, pitch, filter->inputs,
        guard_profile(filter, work->weights).factors, maps_at(work, guard, plane));
}

/* The guard's axes for a work that may be cut short. Only the planes that it needs are staged. */
static void read_axes(const Work *work, const Guard *guard, GuardAxis *axes) {
    for (int axis = 0; axis < 3; axis++) {
        axes[axis] = guard->axes[axis];
        axes[axis].outputs = work->size[work->convolution->rank - 3 + axis];
    }
    axes[0].pixels -= guard->axes[0].outputs - round_up(axes[0].outputs, axes[0].tile);
}

void guard_measure_tiles(const Work *work, const Guard *guard) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    GuardAxis axes[3];
    read_axes(work, guard, axes);
    TileNorms *tiles = (TileNorms *)(work->scratch + guard->tiles_offset);
    filter->kernels->convolution->guard->measure_tiles(
        maps_at(work, guard, 0), axes, (float *)(work->scratch + guard->lines_offset), tiles);
    ((StagedStrip *)(work->scratch + guard->staged_offset))->inputs = NULL;
    const bool *flat = work->run->state;
    const int64_t counts[] = {guard_tile_count(&axes[0]), guard_tile_count(&axes[1]),
                              guard_tile_count(&axes[2])};
    const int batch_axis = convolution->batch_axis - (convolution->rank - 3);
    for (int64_t tile = 0; flat && tile < counts[0] * counts[1] * counts[2]; tile++) {
        const int64_t line = tile / counts[2];
        const int64_t image =
            work->begin[convolution->batch_axis] + (batch_axis == 0   ? line / counts[1]
                                                    : batch_axis == 1 ? line % counts[1]
                                                                      : 0);
        /* An infinite norm fails the check. Tiles of zeros are the same in any arithmetic. */
        tiles[tile].typical *=
            flat[image * filter->groups + work->group] && tiles[tile].typical > 0 ? INFINITY : 1;
    }
}

/* ---- Checking -------------------------------------------------------------------------------- */

static const char *stage_strip(Work *strip, const Guard *guard) {
    StagedStrip *staged = (StagedStrip *)(strip->scratch + guard->staged_offset);
    const int64_t *begin = strip->begin + strip->convolution->rank - 3;
    if (!staged->inputs || staged->plane != begin[0] || staged->line != begin[1]) {
        *staged = (StagedStrip){begin[0], begin[1], implicit_gemm_stage(strip, &guard->strip)};
    }
    return staged->inputs;
}

/* Computes the outputs of one line of tiles, but for the blocks of interleaved tiles that are all
 * `accurate`, which may be NULL. */
static void compute_strip(Work *strip, const Guard *guard, const bool *accurate) {
    const int last = strip->convolution->rank - 1;
    const int64_t interleaved = guard->axes[2].interleaved;
    const int64_t block = guard->axes[2].tile * interleaved;
    const int64_t width = strip->size[last];
    for (int64_t begin = 0, end = 0; begin < width; begin = end += block) {
        while (end < width &&
               (!accurate || memchr(accurate + end / block * interleaved, false, interleaved))) {
            end += block;
        }
        if (end > begin) {
            const char *inputs = stage_strip(strip, guard);
            Work part = *strip;
            work_narrow(&part, last, begin, minimum(end, width) - begin, 1);
            part.inputs = inputs + begin * guard->strip.strides[last] * (int64_t)sizeof(float);
            implicit_gemm_multiply(&part, &guard->strip);
        }
    }
}

static void compute_planes(const Work *work, const Guard *guard, const GuardAxis *axes, Span planes,
                           const bool *accurate) {
    const int first = work->convolution->rank - 3;
    for (int64_t plane = planes.begin; plane < minimum(planes.end, axes[0].outputs); plane++) {
        for (int64_t line = 0; line < guard_tile_count(&axes[1]); line++) {
            const int64_t top = guard_tile_start(&axes[1], line);
            const int64_t step = axes[1].interleaved;
            if (top < axes[1].outputs) {
                Work strip = *work;
                work_narrow(&strip, first, plane, 1, 1);
                work_narrow(&strip, first + 1, top,
                            minimum(divide_up(axes[1].outputs - top, step), axes[1].tile), step);
                compute_strip(&strip, guard,
                              accurate ? accurate + line * guard_tile_count(&axes[2]) : NULL);
            }
        }
    }
}

/* For one plane of tiles. */
static GuardCheck check_of(const Work *work, const Guard *guard, const GuardAxis *axes) {
    return (GuardCheck){(const TileNorms *)(work->scratch + guard->tiles_offset),
                        guard_tile_count(&axes[1]) * guard_tile_count(&axes[2]),
                        guard_profile(&work->convolution->filter, work->weights),
                        work->column,
                        work->columns,
                        guard->error};
}

bool guard_takes_over(const Work *work, const Guard *guard) {
    GuardAxis axes[3];
    read_axes(work, guard, axes);
    GuardCheck check = check_of(work, guard, axes);
    check.count *= guard_tile_count(&axes[0]);
    if (work->convolution->filter.kernels->convolution->guard->check(&check, NULL)) {
        return false;
    }
    gemm_tally(work->call->runtime->tally, check.count, check.count);
    compute_planes(work, guard, axes, (Span){0, axes[0].outputs}, NULL);
    return true;
}

void guard_repair(const Work *work, const Guard *guard, int64_t plane) {
    GuardAxis axes[3];
    read_axes(work, guard, axes);
    GuardCheck check = check_of(work, guard, axes);
    check.tiles += plane / axes[0].tile * check.count;
    check.highs = (const float *)(work->scratch + guard->highs_offset);
    check.lows = (const float *)(work->scratch + guard->lows_offset);
    bool *accurate = (bool *)(work->scratch + guard->verdicts_offset);
    const int64_t failed =
        check.count -
        work->convolution->filter.kernels->convolution->guard->check(&check, accurate);
    gemm_tally(work->call->runtime->tally, check.count, failed);
    if (failed) {
        compute_planes(work, guard, axes, (Span){plane, plane + axes[0].tile}, accurate);
    }
}
