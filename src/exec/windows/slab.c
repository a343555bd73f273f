/* The arithmetic of blending: adds windows to a slab, and moves finished parts to the result. */
#include "exec/windows/slab.h"

#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"

enum { BLOCK = 256 }; /* elements of a row that are finished at a time */

/* A box of the sums, and for an addition the window that goes there. */
typedef struct Piece {
    const Slab *slab;
    int64_t begin[GRID_AXES], count[GRID_AXES];
    const char *window;
} Piece;

static char *sums_at(const Slab *slab, int64_t plane, int64_t layer, int64_t row, int64_t column) {
    const SlabAxis *axes = slab->axes;
    int64_t offset = ((plane * axes[0].size + layer) * axes[1].size + row) * axes[2].size + column;
    return slab->sums + offset * type_size(slab->type);
}

/* An item is one layer of one plane. */
static void add_layers(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Piece *piece = context;
    const Slab *slab = piece->slab;
    const int64_t *count = piece->count;
    const int64_t layer_bytes = count[1] * count[2] * type_size(slab->type);
    for (int64_t item = begin; item < end; item++) {
        int64_t plane = item / count[0];
        int64_t layer = item % count[0];
        MapPlane sums = {
            sums_at(slab, plane, piece->begin[0] + layer, piece->begin[1], piece->begin[2]),
            slab->axes[2].size, 1};
        MapPlane weights = {slab->weights + layer * layer_bytes, count[2], 1};
        MapPlane values = {(char *)piece->window + item * layer_bytes, count[2], 1};
        bool is_weight = plane == slab->planes;
        map_find_kernel(slab->runtime->kernels, slab->type, is_weight ? MAP_ADD : MAP_MULTIPLY_ADD)(
            (MapPlane[]){sums, weights, is_weight ? sums : values, sums}, count[1], count[2],
            false);
    }
}

static void store_means(const Slab *slab, char *to, char *sums, char *weights, int64_t count) {
    const Kernels *kernels = slab->runtime->kernels;
    map_find_kernel(kernels, slab->type, MAP_DIVIDE)(
        (MapPlane[]){{sums, 0, 1}, {sums, 0, 1}, {weights, 0, 1}}, 1, count, false);
    convert_elements(kernels, to, slab->result.type, sums, slab->type, count);
}

/* The first largest class, or the first NaN, as in NumPy. All share their divisor, so it is left
 * out. Truth values are floats here, so that the map kernels serve. */
static void store_best(const Slab *slab, char *to, char *sums, int64_t count) {
    const Kernels *kernels = slab->runtime->kernels;
    const DataType type = slab->type;
    MapKernel *at_most = map_find_kernel(kernels, type, MAP_LESS_OR_EQUAL);
    MapKernel *less = map_find_kernel(kernels, type, MAP_LESS);
    MapKernel *select = map_find_kernel(kernels, type, MAP_SELECT);
    MapKernel *larger = map_find_kernel(kernels, type, MAP_MAXIMUM);
    const int64_t step = sums_at(slab, slab->class_stride, 0, 0, 0) - slab->sums;
    double memory[3][BLOCK];
    double number = 0;
    memset(memory[0], 0, count * type_size(type));
    MapPlane chosen = {memory[0], 0, 1};
    MapPlane loses = {memory[1], 0, 1};
    MapPlane wins = {memory[2], 0, 1};
    MapPlane best = {sums, 0, 1};
    for (int64_t index = 1; index < slab->classes; index++) {
        MapPlane scores = {sums + index * step, 0, 1};
        convert_elements(kernels, &number, type, &index, ONNXRUN_INT64, 1);
        at_most((MapPlane[]){loses, scores, best}, 1, count, false);
        at_most((MapPlane[]){wins, best, best}, 1, count, false); /* no NaN has been seen */
        less((MapPlane[]){wins, loses, wins}, 1, count, false);
        select((MapPlane[]){chosen, wins, {&number}, chosen}, 1, count, false);
        larger((MapPlane[]){best, best, scores}, 1, count, false);
    }
    convert_elements(kernels, to, slab->result.type, chosen.data, type, count);
}

/* Where a place of the sums is along that axis of the result. */
static int64_t result_place(const Slab *slab, int axis, int64_t place) {
    return place + (axis == slab->grid->slab_axis ? slab->origin : 0) - slab->axes[axis].first;
}

/* An item is one row of one of the result's planes. */
static void store_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Piece *piece = context;
    const Slab *slab = piece->slab;
    const SlabAxis *axes = slab->axes;
    const int64_t last = piece->begin[2] + piece->count[2];
    for (int64_t item = begin; item < end; item++) {
        int64_t row = piece->begin[1] + item % piece->count[1];
        int64_t layer = piece->begin[0] + item / piece->count[1] % piece->count[0];
        int64_t plane = item / piece->count[1] / piece->count[0];
        int64_t line = (plane * axes[0].length + result_place(slab, 0, layer)) * axes[1].length +
                       result_place(slab, 1, row);
        plane += plane / slab->class_stride * slab->class_stride * (slab->classes - 1);
        for (int64_t column = piece->begin[2]; column < last; column += BLOCK) {
            int64_t count = minimum(BLOCK, last - column);
            char *sums = sums_at(slab, plane, layer, row, column);
            char *to = slab->target + (line * axes[2].length + result_place(slab, 2, column)) *
                                          type_size(slab->result.type);
            if (slab->classes > 1) {
                store_best(slab, to, sums, count);
            } else {
                store_means(slab, to, sums, sums_at(slab, slab->planes, layer, row, column), count);
            }
        }
    }
}

/* Of the sums as [stretches, places along the slab axis, bytes of a place]. */
typedef struct Shift {
    char *sums;
    int64_t stretch_bytes, dropped_bytes;
} Shift;

static void shift_stretches(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Shift *shift = context;
    int64_t kept = shift->stretch_bytes - shift->dropped_bytes;
    for (int64_t index = begin; index < end; index++) {
        char *stretch = shift->sums + index * shift->stretch_bytes;
        memmove(stretch, stretch + shift->dropped_bytes, kept);
        memset(stretch + kept, 0, shift->dropped_bytes);
    }
}

/* Stores the first `places` along the slab axis, and moves the slab past them. */
static void advance(Slab *slab, int64_t places) {
    const int slab_axis = slab->grid->slab_axis;
    Piece piece = {slab};
    int64_t stretches = slab->planes + 1;
    int64_t place_bytes = type_size(slab->type);
    for (int axis = 0; axis < GRID_AXES; axis++) {
        int64_t size = axis == slab_axis ? places : slab->axes[axis].size;
        int64_t first = -result_place(slab, axis, 0);
        piece.begin[axis] = clamp(first, 0, size);
        piece.count[axis] = clamp(first + slab->axes[axis].length, 0, size) - piece.begin[axis];
        stretches *= axis < slab_axis ? size : 1;
        place_bytes *= axis > slab_axis ? size : 1;
    }
    ThreadPool *threads = slab->runtime->threads;
    parallel_for(threads, slab->planes / slab->classes * piece.count[0] * piece.count[1],
                 parallel_grain(slab->classes * piece.count[2]), store_rows, &piece);
    Shift shift = {slab->sums, slab->axes[slab_axis].size * place_bytes, places * place_bytes};
    parallel_for(threads, stretches, parallel_grain(shift.stretch_bytes / 4), shift_stretches,
                 &shift);
    slab->origin += places;
}

void slab_add(Slab *slab, const void *output, const int64_t starts[GRID_AXES]) {
    const int slab_axis = slab->grid->slab_axis;
    Piece piece = {slab, .window = slab->widened ? slab->widened : output};
    for (int axis = 0; axis < GRID_AXES; axis++) {
        piece.begin[axis] = slab_scaled(slab, axis, starts[axis]);
        piece.count[axis] = slab->axes[axis].window;
    }
    if (piece.begin[slab_axis] > slab->origin) {
        advance(slab, piece.begin[slab_axis] - slab->origin);
    }
    piece.begin[slab_axis] = 0;
    if (slab->widened) {
        convert_elements(slab->runtime->kernels, slab->widened, slab->type, output,
                         slab->window.type, tensor_count(&slab->window));
    }
    parallel_for(slab->runtime->threads, (slab->planes + 1) * piece.count[0],
                 parallel_grain(piece.count[1] * piece.count[2]), add_layers, &piece);
}

void slab_finish(Slab *slab) {
    const SlabAxis *axes = slab->axes;
    advance(slab, axes[slab->grid->slab_axis].size);
    slab->origin = 0;
    slab->target += slab->planes / slab->classes * axes[0].length * axes[1].length *
                    axes[2].length * type_size(slab->result.type);
}
