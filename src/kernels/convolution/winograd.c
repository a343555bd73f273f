/* Winograd's transforms of whole tiles: those of transforms.h, along each axis in turn. */
#include "kernels/convolution/winograd.h"

#include "kernels/convolution/transforms.h"

enum { MAX_TILE = 4 };

typedef enum Transform { INPUTS, WEIGHTS } Transform;

/* One vector of one tile, from pixels or taps to positions. Those from `present` on are zeros. */
KERNEL_INLINE void spread_tile(float *to, int64_t position_stride, const float *from,
                               int64_t line_stride, int64_t pixel_stride, int64_t present,
                               const Rule down, const Rule along, const Transform transform) {
    const int lines = transform == INPUTS ? span_of(down) : down.taps;
    const int pixels = transform == INPUTS ? span_of(along) : along.taps;
    Vector columns[MAX_SPAN][MAX_SPAN];
    Vector before[MAX_SPAN];
    Vector after[MAX_SPAN];
    UNROLLED
    for (int x = 0; x < pixels; x++) {
        const float *column = from;
        UNROLLED
        for (int y = 0; y < lines; y++) {
            before[y] = x < present ? load_and_step(&column, line_stride) : (Vector){0};
        }
        from += pixel_stride;
        transform == INPUTS ? input_axis(columns[x], before, down)
                            : weight_axis(columns[x], before, down);
    }
    UNROLLED
    for (int y = 0; y < span_of(down); y++) {
        UNROLLED
        for (int x = 0; x < pixels; x++) {
            before[x] = columns[x][y];
        }
        transform == INPUTS ? input_axis(after, before, along) : weight_axis(after, before, along);
        UNROLLED
        for (int x = 0; x < span_of(along); x++) {
            store_and_step(&to, position_stride, after[x]);
        }
    }
}

/* Goes through a grid's tiles, line by line. */
typedef struct Cursor {
    int64_t y, x;                    /* of the tile's first pixel */
    int64_t line_phase, pixel_phase; /* its place in its block */
    int64_t line_row, row;           /* offsets in a matrix */
} Cursor;

KERNEL_INLINE bool cursor_is_inside(const Cursor *at, const TileGrid *grid) {
    return at->y - at->line_phase < grid->height;
}

KERNEL_INLINE void cursor_advance(Cursor *at, const TileGrid *grid, const int height,
                                  const int width) {
    at->x++;
    at->row += grid->row_stride;
    if (++at->pixel_phase < grid->pixel_dilation) {
        return;
    }
    at->x += (width - 1) * grid->pixel_dilation;
    at->row += grid->block_stride - grid->pixel_dilation * grid->row_stride;
    at->pixel_phase = 0;
    if (at->x >= grid->width) {
        at->x = 0;
        at->row = at->line_row += grid->tile_line_stride;
        at->line_phase = at->line_phase + 1 < grid->line_dilation ? at->line_phase + 1 : 0;
        at->y += at->line_phase ? 1 : (height - 1) * grid->line_dilation + 1;
    }
}

KERNEL_INLINE void transform_inputs(const TileGrid *original, const Rule down, const Rule along) {
    const TileGrid grid = *original;
    const int64_t line_step = grid.line_dilation * grid.line_stride;
    const int64_t pixel_step = grid.pixel_dilation * grid.pixel_stride;
    for (Cursor at = {0}; cursor_is_inside(&at, &grid);
         cursor_advance(&at, &grid, down.outputs, along.outputs)) {
        const float *corner = grid.pixels + at.y * grid.line_stride + at.x * grid.pixel_stride;
        for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
            spread_tile(grid.matrices + at.row + channel, grid.position_stride, corner + channel,
                        line_step, pixel_step, MAX_SPAN, down, along, INPUTS);
        }
    }
}

/* One vector of one tile, from positions to outputs, which are indexed by x and then y. */
KERNEL_INLINE void gather_tile(Vector outputs[][MAX_TILE], const float *from,
                               int64_t position_stride, const Rule down, const Rule along) {
    Vector lines[MAX_SPAN][MAX_TILE];
    Vector before[MAX_SPAN];
    UNROLLED
    for (int y = 0; y < span_of(down); y++) {
        UNROLLED
        for (int x = 0; x < span_of(along); x++) {
            before[x] = load_and_step(&from, position_stride);
        }
        output_axis(lines[y], before, along);
    }
    UNROLLED
    for (int x = 0; x < along.outputs; x++) {
        UNROLLED
        for (int y = 0; y < span_of(down); y++) {
            before[y] = lines[y][x];
        }
        output_axis(outputs[x], before, down);
    }
}

/* Every position of a tile reaches one of its corners, so those tell of any NaN. */
KERNEL_INLINE void store_extremes(const TileGrid *grid, Vector outputs[][MAX_TILE], int64_t place,
                                  const int height, const int width) {
    Vector high = grid->widens ? vector_load(grid->highs + place) : outputs[0][0];
    Vector low = grid->widens ? vector_load(grid->lows + place) : outputs[0][0];
    const Vector corners = high + outputs[0][0] + outputs[width - 1][0] +
                           (outputs[0][height - 1] + outputs[width - 1][height - 1]);
    UNROLLED
    for (int index = 0; index < height * width; index++) {
        high = vector_larger(outputs[index % width][index / width], high);
        low = vector_smaller(outputs[index % width][index / width], low);
    }
    vector_store(grid->highs + place, add_times(high, 0, corners));
    vector_store(grid->lows + place, low);
}

/* Where a tile's outputs go, and their epilogue. Steps are between the outputs of the tile. */
typedef struct Destination {
    float *pixels;
    const float *biases, *addends;
    int64_t line_step, pixel_step, addend_line_step, addend_step;
    int64_t height, width; /* that exist */
    Vector low, high;
} Destination;

KERNEL_INLINE void store_output(const Destination *to, int64_t y, int64_t x, int64_t channel,
                                Vector output, const bool adds, int lanes) {
    if (adds) {
        output += vector_load_first(
            to->addends + y * to->addend_line_step + channel + x * to->addend_step, lanes);
    }
    vector_store_first(to->pixels + y * to->line_step + channel + x * to->pixel_step,
                       vector_clamp_between(output, to->low, to->high), lanes);
}

KERNEL_INLINE void store_tile(const Destination *to, Vector outputs[][MAX_TILE], int64_t channel,
                              const int height, const int width, const bool adds, int lanes) {
    UNROLLED
    for (int y = 0; y < height; y++) {
        /* Or each output's offset is computed beforehand, and kept on the stack. */
        KEEP_IN_REGISTER(channel);
        UNROLLED
        for (int x = 0; x < width; x++) {
            store_output(to, y, x, channel, outputs[x][y], adds, lanes);
        }
    }
}

/* For one that is cut short; and for all, where vectors are too short to repay the unrolling. */
KERNEL_OUTLINED void store_part(const Destination *to, Vector outputs[][MAX_TILE], int64_t channel,
                                int lanes) {
    for (int64_t y = 0; y < to->height; y++) {
        for (int64_t x = 0; x < to->width; x++) {
            store_output(to, y, x, channel, outputs[x][y], to->addends, lanes);
        }
    }
}

KERNEL_INLINE void finish_tile(const Destination *to, Vector outputs[][MAX_TILE], int64_t channel,
                               int lanes, const int height, const int width) {
    const Vector bias = to->biases ? vector_load_first(to->biases + channel, lanes) : (Vector){0};
    Vector copy[MAX_TILE][MAX_TILE];
    UNROLLED
    for (int index = 0; index < height * width; index++) {
        outputs[index % width][index / width] += bias;
    }
    if (VECTOR_BYTES == 16 || to->height < height || to->width < width ||
        (lanes < LANES && !MASKS_ARE_FREE)) {
        /* A copy, so that the original can stay in registers. */
        UNROLLED
        for (int index = 0; index < height * width; index++) {
            copy[index % width][index / width] = outputs[index % width][index / width];
        }
        store_part(to, copy, channel, lanes);
    } else if (to->addends) {
        store_tile(to, outputs, channel, height, width, true, MASKS_ARE_FREE ? lanes : LANES);
    } else {
        store_tile(to, outputs, channel, height, width, false, MASKS_ARE_FREE ? lanes : LANES);
    }
}

/* How many of a tile's outputs lie within so many pixels. */
KERNEL_INLINE int64_t outputs_within(int64_t pixels, int64_t dilation, const int tile) {
    return pixels > (tile - 1) * dilation ? tile : divide_up(maximum(pixels, 0), dilation);
}

KERNEL_INLINE void transform_outputs(const TileGrid *original, const GemmEpilogue *epilogue,
                                     const Rule down, const Rule along) {
    const TileGrid grid = *original;
    const float *addends = epilogue->addend;
    Destination to = {.biases = epilogue->bias,
                      .line_step = grid.line_dilation * grid.line_stride,
                      .pixel_step = grid.pixel_dilation * grid.pixel_stride,
                      .addend_line_step = grid.line_dilation * epilogue->addend_line_stride,
                      .addend_step = grid.pixel_dilation * epilogue->addend_stride,
                      .low = vector_splat(epilogue->clamps ? epilogue->low : -__builtin_inff()),
                      .high = vector_splat(epilogue->clamps ? epilogue->high : __builtin_inff())};
    int64_t extremes = 0;
    for (Cursor at = {0}; cursor_is_inside(&at, &grid);
         cursor_advance(&at, &grid, down.outputs, along.outputs), extremes += grid.row_stride) {
        to.height = outputs_within(grid.height - at.y, grid.line_dilation, down.outputs);
        to.width = outputs_within(grid.width - at.x, grid.pixel_dilation, along.outputs);
        if (to.height && to.width) {
            to.pixels = grid.pixels + at.y * grid.line_stride + at.x * grid.pixel_stride;
            to.addends = addends ? addends + at.y * epilogue->addend_line_stride +
                                       at.x * epilogue->addend_stride
                                 : NULL;
        }
        for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
            Vector outputs[MAX_TILE][MAX_TILE];
            gather_tile(outputs, grid.matrices + at.row + channel, grid.position_stride, down,
                        along);
            store_extremes(&grid, outputs, extremes + channel, down.outputs, along.outputs);
            finish_tile(&to, outputs, channel, (int)minimum(grid.channels - channel, LANES),
                        down.outputs, along.outputs);
        }
    }
}

void KERNEL_NAME(winograd_join_slabs)(float *first, int64_t stride, int64_t count) {
    for (float *place = first; place < first + count; place += LANES) {
        Vector outputs[MAX_TILE][MAX_TILE];
        gather_tile(outputs, place, stride, (Rule){1, 1}, (Rule){4, 3});
        UNROLLED
        for (int x = 0; x < 4; x++) {
            vector_store(place + x * stride, outputs[x][0]);
        }
    }
}

#define DOWN(height, taps) ((Rule){height, (height) == 1 ? 1 : (taps)})
#define DEFINE_TRANSFORMS(name, height, width, taps)                                               \
    static void inputs_##name(const TileGrid *grid) {                                              \
        transform_inputs(grid, DOWN(height, taps), (Rule){width, taps});                           \
    }                                                                                              \
    static void weights_##name(float *to, int64_t position_stride, const float *from,              \
                               int64_t tap_stride, int64_t present, int64_t count) {               \
        for (int64_t done = 0; done < count; done += LANES) {                                      \
            spread_tile(to + done, position_stride, from + done, (taps)*tap_stride, tap_stride,    \
                        (taps) == PIECE ? present : (taps), DOWN(height, taps),                    \
                        (Rule){width, taps}, WEIGHTS);                                             \
        }                                                                                          \
    }                                                                                              \
    static void outputs_##name(const TileGrid *grid, const GemmEpilogue *epilogue) {               \
        transform_outputs(grid, epilogue, DOWN(height, taps), (Rule){width, taps});                \
    }
#define TRANSFORMS(name) inputs_##name, weights_##name, outputs_##name

DEFINE_TRANSFORMS(4x4, 4, 4, 3)
DEFINE_TRANSFORMS(2x2, 2, 2, 3)
DEFINE_TRANSFORMS(1x4, 1, 4, 3)
DEFINE_TRANSFORMS(pieces, 1, PIECE, PIECE)
/* The portable kernels are a fallback, and not worth the room of these. */
#ifndef KERNELS_GENERIC
DEFINE_TRANSFORMS(4x4_of_5, 4, 4, 5)
DEFINE_TRANSFORMS(1x4_of_5, 1, 4, 5)
#endif

const WinogradKernel KERNEL_NAME(winograd_kernels)[WINOGRAD_KERNEL_COUNT] = {
    [WINOGRAD_4X4] = {4, 4, 3, 36, 18, TRANSFORMS(4x4),
                      HAS_FEW_TILES ? KERNEL_NAME(multiply_few_tiles) : NULL},
    [WINOGRAD_2X2] = {2, 2, 3, 16, 4, TRANSFORMS(2x2)},
    [WINOGRAD_1X4] = {1, 4, 3, 6, 9, TRANSFORMS(1x4)},
#ifndef KERNELS_GENERIC
    [WINOGRAD_4X4_OF_5] = {4, 4, 5, 64, 110, TRANSFORMS(4x4_of_5)},
    [WINOGRAD_1X4_OF_5] = {1, 4, 5, 8, 20, TRANSFORMS(1x4_of_5)},
#endif
    [WINOGRAD_PIECES] = {1, PIECE, PIECE, 7, 28, TRANSFORMS(pieces)},
};
