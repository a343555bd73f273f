/* Depthwise convolution. A tile is a few neighbouring pixels by one vector of channels. For the
 * common windows, each input of a line is loaded once and meets all its weights in registers.
 * Padding is never stored: its loads are skipped, by branches that repeat for every channel. */
#include "kernels/convolution/depthwise.h"

#include "base/arithmetic.h"
#include "kernels/isa/lanewise.h"

enum { PIXELS = 8, MAX_UNROLLED_KERNEL = 7 };

/* The pixels of a tile, for all columns. */
typedef struct Tile {
    int64_t input; /* the offset of the first tap of the first pixel, within a plane */
    int64_t first; /* its position along the width */
    int64_t rows_begin, rows_end; /* the taps along the height that are not padding */
    int pixels;
    float *outputs;
    const float *addends;
} Tile;

/* With a kernel size and a stride that are constants. `present` has a bit for each input. */
KERNEL_INLINE void slide_line(int kernel, int stride, const float *inputs, int64_t offset,
                              int64_t step, uint32_t present, const float *weights, Vector *sums) {
    Vector taps[MAX_UNROLLED_KERNEL];
    UNROLLED
    for (int tap = 0; tap < kernel; tap++) {
        taps[tap] = vector_load(weights + tap * LANES);
    }
    UNROLLED
    for (int input = 0; input < (PIXELS - 1) * stride + kernel; input++) {
        if (__builtin_expect(present >> input & 1, 1)) {
            Vector value = vector_load(inputs + offset);
            UNROLLED
            for (int tap = 0; tap < kernel; tap++) {
                int pixel = (input - tap) / stride;
                if (input >= tap && (input - tap) % stride == 0 && pixel < PIXELS) {
                    sums[pixel] = vector_multiply_add(value, taps[tap], sums[pixel]);
                }
            }
        }
        offset += step;
    }
}

/* The input channels under a vector of columns. */
typedef struct Channels {
    int count;
    bool repeated;
    IntVector picks;
} Channels;

KERNEL_INLINE void add_line(const DepthwiseAxis *width, const Tile *tile, const float *inputs,
                            int64_t offset, Channels channels, const float *weights, Vector *sums) {
    int64_t step = width->stride * width->input_stride;
    for (int64_t tap = 0; tap < width->kernel; tap++) {
        Vector weight = vector_load(weights + tap * LANES);
        int64_t position = tile->first + tap * width->dilation;
        int64_t place = offset + tap * width->dilation * width->input_stride;
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            if (__builtin_expect((uint64_t)position < (uint64_t)width->size, 1)) {
                Vector value = vector_load_first(inputs + place, channels.count);
                value = channels.repeated ? vector_permute(value, channels.picks) : value;
                sums[pixel] = vector_multiply_add(value, weight, sums[pixel]);
            }
            position += width->stride;
            place += step;
        }
    }
}

KERNEL_INLINE void finish_tile(const DotBlock *block, const Tile *tile, int64_t column, int lanes,
                               Vector *sums) {
    DotFinish finish = block->finish;
    Vector bias = finish.bias ? vector_load_first((const float *)finish.bias + column, lanes)
                              : vector_splat(-0.0F);
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        sums[pixel] += bias;
    }
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (__builtin_expect(tile->addends && pixel < tile->pixels, 0)) {
            sums[pixel] +=
                vector_load_first(tile->addends + pixel * finish.addend_stride + column, lanes);
        }
    }
    if (finish.clamps) {
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            sums[pixel] = vector_clamp_between(sums[pixel], vector_splat(finish.low),
                                               vector_splat(finish.high));
        }
    }
    int64_t stride = block->c_stride;
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (__builtin_expect(pixel < tile->pixels, 1)) {
            vector_store_first(tile->outputs + pixel * stride + column, sums[pixel], lanes);
        }
    }
}

/* One vector of columns. A `kernel` of 0 stands for any window. */
KERNEL_INLINE void convolve_vector(int kernel, int stride, const Depthwise *depthwise,
                                   const DotBlock *block, const Tile *tile, uint32_t present,
                                   int64_t column, int lanes, int64_t channel, Channels channels) {
    const DepthwiseAxis *width = &depthwise->width;
    const float *inputs = depthwise->inputs + channel;
    const float *weights =
        depthwise->weights + (depthwise->first_column + column) * depthwise->taps;
    int64_t row_step = depthwise->height.dilation * depthwise->height.input_stride;
    Vector sums[PIXELS];
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        sums[pixel] = (Vector){0};
    }
    for (int64_t layer = 0; layer < depthwise->layer_count; layer++) {
        for (int64_t row = tile->rows_begin; row < tile->rows_end; row++) {
            int64_t offset = depthwise->layers[layer].offset + tile->input + row * row_step;
            const float *line =
                weights + (depthwise->layers[layer].tap + row * width->kernel) * LANES;
            if (kernel) {
                slide_line(kernel, stride, inputs, offset, width->input_stride, present, line,
                           sums);
            } else {
                add_line(width, tile, inputs, offset, channels, line, sums);
            }
        }
    }
    finish_tile(block, tile, column, lanes, sums);
}

/* These take the whole vectors of columns, without a multiplier. */
typedef void TileKernel(const Depthwise *depthwise, const DotBlock *block, Tile tile);

KERNEL_INLINE void convolve_whole(int kernel, int stride, const Depthwise *depthwise,
                                  const DotBlock *block, Tile tile) {
    int64_t reach = (tile.pixels - 1) * stride + kernel;
    uint32_t present = (1U << clamp(depthwise->width.size - tile.first, 0, reach)) - 1;
    present &= ~0U << clamp(-tile.first, 0, reach);
    for (int64_t column = 0; column + LANES <= block->columns; column += LANES) {
        convolve_vector(kernel, stride, depthwise, block, &tile, present, column, LANES,
                        depthwise->first_column + column, (Channels){LANES});
    }
}

#define TILE_KERNEL(name, kernel, stride)                                                          \
    static void name(const Depthwise *depthwise, const DotBlock *block, Tile tile) {               \
        convolve_whole(kernel, stride, depthwise, block, tile);                                    \
    }

TILE_KERNEL(any_window, 0, 0)
TILE_KERNEL(three_by_one, 3, 1)
TILE_KERNEL(three_by_two, 3, 2)
TILE_KERNEL(five_by_one, 5, 1)
TILE_KERNEL(five_by_two, 5, 2)
TILE_KERNEL(seven_by_one, 7, 1)

static TileKernel *tile_kernel(const DepthwiseAxis *width) {
    static TileKernel *const unrolled[MAX_UNROLLED_KERNEL + 1][3] = {
        [3] = {NULL, three_by_one, three_by_two},
        [5] = {NULL, five_by_one, five_by_two},
        [7] = {NULL, seven_by_one}};
    bool listed =
        width->dilation == 1 && width->kernel <= MAX_UNROLLED_KERNEL && width->stride <= 2;
    return listed && unrolled[width->kernel][width->stride] ? unrolled[width->kernel][width->stride]
                                                            : any_window;
}

/* The columns from `column` on, which may end in a partial vector and may have a multiplier. */
static void convolve_rest(const Depthwise *depthwise, const DotBlock *block, Tile tile,
                          int64_t column) {
    int64_t multiplier = depthwise->multiplier;
    for (; column < block->columns; column += LANES) {
        int lanes = (int)minimum(LANES, block->columns - column);
        int64_t first = depthwise->first_column + column;
        Channels channels = {lanes, multiplier > 1};
        if (channels.repeated) {
            /* Halfway between two whole numbers, so that rounding cannot cross either. */
            Vector places = __builtin_convertvector(vector_lane_numbers(), Vector) +
                            ((float)(first % multiplier) + 0.5F);
            channels.picks = __builtin_convertvector(places / (float)multiplier, IntVector);
            channels.count = (int)((first % multiplier + lanes - 1) / multiplier + 1);
            first /= multiplier;
        }
        convolve_vector(0, 0, depthwise, block, &tile, 0, column, lanes, first, channels);
    }
}

static void convolve(const Depthwise *depthwise, const DotBlock *block) {
    const DepthwiseAxis *height = &depthwise->height;
    const DepthwiseAxis *width = &depthwise->width;
    const DotFinish *finish = &block->finish;
    TileKernel *whole = tile_kernel(width);
    int64_t whole_columns = depthwise->multiplier == 1 ? block->columns / LANES * LANES : 0;
    for (int64_t line = 0; line < block->line_count; line++) {
        int64_t top = height->start + line * height->stride;
        Tile tile = {.rows_begin = top >= 0 ? 0 : divide_up(-top, height->dilation),
                     .rows_end =
                         minimum(divide_up(maximum(height->size - top, 0), height->dilation),
                                 height->kernel)};
        for (int64_t pixel = 0; pixel < block->rows; pixel += PIXELS) {
            tile.first = width->start + pixel * width->stride;
            tile.input = top * height->input_stride + tile.first * width->input_stride;
            tile.pixels = (int)minimum(PIXELS, block->rows - pixel);
            tile.outputs =
                (float *)block->c + line * block->c_line_stride + pixel * block->c_stride;
            tile.addends = finish->addend
                               ? (const float *)finish->addend + line * finish->addend_line_stride +
                                     pixel * finish->addend_stride
                               : NULL;
            if (whole_columns) {
                whole(depthwise, block, tile);
            }
            if (whole_columns < block->columns) {
                convolve_rest(depthwise, block, tile, whole_columns);
            }
        }
    }
}

const DepthwiseKernels KERNEL_NAME(depthwise_kernels) = {PIXELS, convolve};
