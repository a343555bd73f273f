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

KERNEL_INLINE void transform_inputs(const TileGrid *original, const Rule down, const Rule along) {
    const TileGrid grid = *original;
    float *row = grid.matrices;
    for (int64_t y = 0; y < grid.height; y += down.outputs) {
        for (int64_t x = 0; x < grid.width; x += along.outputs, row += grid.row_stride) {
            const float *corner = grid.pixels + y * grid.line_stride + x * grid.pixel_stride;
            for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
                spread_tile(row + channel, grid.position_stride, corner + channel, grid.line_stride,
                            grid.pixel_stride, MAX_SPAN, down, along, INPUTS);
            }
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

/* Where one vector of channels of a tile goes, and its epilogue. */
typedef struct Destination {
    float *pixels;
    const float *addends;
    Vector bias, low, high;
} Destination;

KERNEL_INLINE void store_output(const Destination *to, int64_t place, int64_t addend_place,
                                Vector output, const bool adds, int lanes) {
    output += to->bias;
    if (adds) {
        output += vector_load_first(to->addends + addend_place, lanes);
    }
    vector_store_first(to->pixels + place, vector_clamp_between(output, to->low, to->high), lanes);
}

KERNEL_INLINE void store_tile(const TileGrid *grid, const GemmEpilogue *epilogue, Destination to,
                              Vector outputs[][MAX_TILE], const int height, const int width,
                              const bool adds, int lanes) {
    UNROLLED
    for (int y = 0; y < height; y++) {
        UNROLLED
        for (int x = 0; x < width; x++) {
            store_output(&to, x * grid->pixel_stride, x * epilogue->addend_stride, outputs[x][y],
                         adds, lanes);
        }
        to.pixels += grid->line_stride;
        to.addends += adds ? epilogue->addend_line_stride : 0;
    }
}

/* For one that is cut short. */
KERNEL_OUTLINED void store_part(const TileGrid *grid, const GemmEpilogue *epilogue,
                                const Destination *to, Vector outputs[][MAX_TILE], int64_t height,
                                int64_t width, int lanes) {
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < width; x++) {
            store_output(to, y * grid->line_stride + x * grid->pixel_stride,
                         y * epilogue->addend_line_stride + x * epilogue->addend_stride,
                         outputs[x][y], to->addends, lanes);
        }
    }
}

KERNEL_INLINE void finish_tile(const TileGrid *grid, const GemmEpilogue *epilogue,
                               Vector outputs[][MAX_TILE], int64_t y, int64_t x, int64_t channel,
                               const int height, const int width) {
    const int lanes = (int)minimum(grid->channels - channel, LANES);
    const float *biases = epilogue->bias;
    const float *addends = epilogue->addend;
    const Destination to = {grid->pixels + y * grid->line_stride + x * grid->pixel_stride + channel,
                            addends ? addends + y * epilogue->addend_line_stride +
                                          x * epilogue->addend_stride + channel
                                    : NULL,
                            biases ? vector_load_first(biases + channel, lanes) : (Vector){0},
                            vector_splat(epilogue->clamps ? epilogue->low : -__builtin_inff()),
                            vector_splat(epilogue->clamps ? epilogue->high : __builtin_inff())};
    if (y + height > grid->height || x + width > grid->width ||
        (lanes < LANES && !MASKS_ARE_FREE)) {
        /* Copies, so that the originals can stay in registers. */
        const Destination own = to;
        Vector copies[MAX_TILE][MAX_TILE];
        UNROLLED
        for (int index = 0; index < height * width; index++) {
            copies[index % width][index / width] = outputs[index % width][index / width];
        }
        store_part(grid, epilogue, &own, copies, minimum(grid->height - y, height),
                   minimum(grid->width - x, width), lanes);
    } else if (addends) {
        store_tile(grid, epilogue, to, outputs, height, width, true,
                   MASKS_ARE_FREE ? lanes : LANES);
    } else {
        store_tile(grid, epilogue, to, outputs, height, width, false,
                   MASKS_ARE_FREE ? lanes : LANES);
    }
}

KERNEL_INLINE void transform_outputs(const TileGrid *original,
                                     const GemmEpilogue *original_epilogue, const Rule down,
                                     const Rule along) {
    const TileGrid grid = *original;
    const GemmEpilogue epilogue = *original_epilogue;
    const float *row = grid.matrices;
    for (int64_t y = 0; y < grid.height; y += down.outputs) {
        for (int64_t x = 0; x < grid.width; x += along.outputs, row += grid.row_stride) {
            for (int64_t channel = 0; channel < grid.channels; channel += LANES) {
                Vector outputs[MAX_TILE][MAX_TILE];
                gather_tile(outputs, row + channel, grid.position_stride, down, along);
                store_extremes(&grid, outputs, row - grid.matrices + channel, down.outputs,
                               along.outputs);
                finish_tile(&grid, &epilogue, outputs, y, x, channel, down.outputs, along.outputs);
            }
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
DEFINE_TRANSFORMS(4x4_of_5, 4, 4, 5)
DEFINE_TRANSFORMS(pieces, 1, PIECE, PIECE)

const WinogradKernel KERNEL_NAME(winograd_kernels)[WINOGRAD_KERNEL_COUNT] = {
    [WINOGRAD_4X4] = {4, 4, 3, 36, TRANSFORMS(4x4),
                      HAS_FEW_TILES ? KERNEL_NAME(multiply_few_tiles) : NULL},
    [WINOGRAD_2X2] = {2, 2, 3, 16, TRANSFORMS(2x2)},
    [WINOGRAD_1X4] = {1, 4, 3, 6, TRANSFORMS(1x4)},
    [WINOGRAD_4X4_OF_5] = {4, 4, 5, 64, TRANSFORMS(4x4_of_5)},
    [WINOGRAD_PIECES] = {1, PIECE, PIECE, PIECE_POSITIONS, TRANSFORMS(pieces)},
};
