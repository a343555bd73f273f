/* Depthwise convolution. A tile is a few neighbouring pixels by one vector of channels. For the
 * common windows, each input of a line is loaded once and meets all its weights in registers.
 * Padding is never stored: its loads are skipped, by branches that repeat for every channel. */
#include "kernels/convolution/depthwise.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/isa/lanewise.h"

enum {
    PIXELS = 8,
    /* Tiles are done so many lines down before the next channels, which reuses the first-level
     * cache for the inputs and the weights. */
    BAND_LINES = 8,
    MAX_UNROLLED_KERNEL = 7,
};

/* The taps along the height that are not padding, for one line. */
typedef struct Line {
    int64_t rows;
    int64_t input, tap; /* the offset of the first row, and its first tap */
} Line;

/* The tiles of a band that lie below each other. */
typedef struct Stack {
    const Depthwise *depthwise;
    const DotBlock *block;
    Line lines[BAND_LINES];
    int line_count, pixels;
    int64_t first; /* the position along the width of the first tap of the first pixel */
    float *outputs;
    const float *addends;
} Stack;

/* Addresses are numbers here, since those of padding lie outside any array. With a kernel size and
 * a stride that are constants, `present` has a bit for each input of the line. */
KERNEL_INLINE void slide_line(int kernel, int stride, uintptr_t address, int64_t step,
                              uint32_t present, const float *weights, Vector *sums) {
    Vector taps[MAX_UNROLLED_KERNEL];
    KEEP_IN_REGISTER(present);
    UNROLLED
    for (int tap = 0; tap < kernel; tap++) {
        taps[tap] = vector_load(weights + tap * LANES);
    }
    UNROLLED
    for (int input = 0; input < (PIXELS - 1) * stride + kernel; input++) {
        if (__builtin_expect((present & 1U << input) != 0, 1)) {
            Vector value = vector_in_register(vector_load((const void *)address));
            UNROLLED
            for (int tap = 0; tap < kernel; tap++) {
                int pixel = (input - tap) / stride;
                if (input >= tap && (input - tap) % stride == 0 && pixel < PIXELS) {
                    sums[pixel] = vector_multiply_add(value, taps[tap], sums[pixel]);
                }
            }
        }
        address += step;
        KEEP_IN_REGISTER(address);
    }
}

/* A vector of columns, and the input channels under it. */
typedef struct Columns {
    int64_t column, channel;
    int lanes, channels;
    bool repeated;
    IntVector picks;
} Columns;

KERNEL_INLINE void add_line(const Stack *stack, const Columns *columns, uintptr_t address,
                            int64_t step, const float *weights, Vector *sums) {
    const DepthwiseAxis *width = &stack->depthwise->width;
    for (int64_t tap = 0; tap < width->kernel; tap++) {
        Vector weight = vector_load(weights + tap * LANES);
        int64_t position = stack->first + tap * width->dilation;
        uintptr_t place = address + (uintptr_t)step * tap * width->dilation;
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            if (__builtin_expect((uint64_t)position < (uint64_t)width->size, 1)) {
                Vector value = vector_load_first((const void *)place, columns->channels);
                value = columns->repeated ? vector_permute(value, columns->picks) : value;
                sums[pixel] = vector_multiply_add(value, weight, sums[pixel]);
            }
            position += width->stride;
            place += (uintptr_t)step * width->stride;
            KEEP_IN_REGISTER(place);
        }
    }
}

/* What becomes of the sums of a stack, for one vector of columns. */
typedef struct Finish {
    Vector bias, low, high;
    float *outputs;
    int64_t stride;
    int pixels;
} Finish;

KERNEL_INLINE Finish finish_of(const Stack *stack, const Columns *columns) {
    const DotFinish *finish = &stack->block->finish;
    const float *bias = finish->bias;
    return (Finish){bias ? vector_load_first(bias + columns->column, columns->lanes)
                         : vector_splat(-0.0F),
                    vector_splat(finish->clamps ? finish->low : -INFINITY),
                    vector_splat(finish->clamps ? finish->high : INFINITY),
                    stack->outputs + columns->column,
                    stack->block->c_stride,
                    stack->pixels};
}

KERNEL_INLINE void finish_tile(const Stack *stack, const Columns *columns, const Finish *finish,
                               int line, Vector *sums) {
    const DotBlock *block = stack->block;
    uintptr_t output = (uintptr_t)(finish->outputs + line * block->c_line_stride);
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        sums[pixel] += finish->bias;
    }
    if (__builtin_expect(stack->addends != NULL, 0)) {
        const float *addends =
            stack->addends + line * block->finish.addend_line_stride + columns->column;
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            int64_t offset = minimum(pixel, finish->pixels - 1) * block->finish.addend_stride;
            sums[pixel] += vector_load_first(addends + offset, columns->lanes);
        }
    }
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (__builtin_expect(pixel < finish->pixels, 1)) {
            vector_store_first((void *)output,
                               vector_clamp_between(sums[pixel], finish->low, finish->high),
                               columns->lanes);
        }
        output += finish->stride * sizeof(float);
        KEEP_IN_REGISTER(output);
    }
}

/* A `kernel` of 0 stands for any window. */
KERNEL_INLINE void convolve_stack(int kernel, int stride, const Stack *stack, Columns columns) {
    const Depthwise *depthwise = stack->depthwise;
    const DepthwiseAxis *width = &depthwise->width;
    int64_t reach = (stack->pixels - 1) * stride + kernel;
    uint32_t present = ((1U << clamp(width->size - stack->first, 0, reach)) - 1) &
                       ~0U << clamp(-stack->first, 0, reach);
    int64_t step = width->input_stride * (int64_t)sizeof(float);
    uintptr_t row_step =
        (uintptr_t)depthwise->height.dilation * depthwise->height.input_stride * sizeof(float);
    uintptr_t inputs =
        (uintptr_t)(depthwise->inputs + columns.channel) + (uintptr_t)stack->first * step;
    const float *weights =
        depthwise->weights + (depthwise->first_column + columns.column) * depthwise->taps;
    Finish finish = finish_of(stack, &columns);
    for (int line = 0; line < stack->line_count; line++) {
        Vector sums[PIXELS];
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            sums[pixel] = (Vector){0};
        }
        for (int64_t layer = 0; layer < depthwise->layer_count; layer++) {
            uintptr_t address =
                inputs +
                (stack->lines[line].input + depthwise->layers[layer].offset) * sizeof(float);
            const float *taps =
                weights + (depthwise->layers[layer].tap + stack->lines[line].tap) * LANES;
            for (int64_t rows = stack->lines[line].rows; rows > 0; rows--) {
                if (kernel) {
                    slide_line(kernel, stride, address, step, present, taps, sums);
                } else {
                    add_line(stack, &columns, address, step, taps, sums);
                }
                address += row_step;
                taps += (kernel ? kernel : width->kernel) * LANES;
            }
        }
        finish_tile(stack, &columns, &finish, line, sums);
    }
}

/* These take one whole vector of columns, without a multiplier. */
typedef void StackKernel(const Stack *stack, int64_t column);

#define STACK_KERNEL(name, kernel, stride)                                                         \
    static void name(const Stack *stack, int64_t column) {                                         \
        convolve_stack(kernel, stride, stack,                                                      \
                       (Columns){column, stack->depthwise->first_column + column, LANES, LANES});  \
    }

STACK_KERNEL(any_window, 0, 0)
STACK_KERNEL(three_by_one, 3, 1)
STACK_KERNEL(three_by_two, 3, 2)
STACK_KERNEL(five_by_one, 5, 1)
STACK_KERNEL(five_by_two, 5, 2)
STACK_KERNEL(seven_by_one, 7, 1)

static StackKernel *stack_kernel(const DepthwiseAxis *width) {
    static StackKernel *const unrolled[MAX_UNROLLED_KERNEL + 1][3] = {
        [3] = {NULL, three_by_one, three_by_two},
        [5] = {NULL, five_by_one, five_by_two},
        [7] = {NULL, seven_by_one}};
    bool listed =
        width->dilation == 1 && width->kernel <= MAX_UNROLLED_KERNEL && width->stride <= 2;
    return listed && unrolled[width->kernel][width->stride] ? unrolled[width->kernel][width->stride]
                                                            : any_window;
}

/* For a partial vector, and for a multiplier. */
static void any_columns(const Stack *stack, int64_t column) {
    int64_t multiplier = stack->depthwise->multiplier;
    int64_t first = stack->depthwise->first_column + column;
    int lanes = (int)minimum(LANES, stack->block->columns - column);
    /* Halfway between two whole numbers, so that rounding cannot cross either. */
    Vector places = __builtin_convertvector(vector_lane_numbers(), Vector) +
                    ((float)(first % multiplier) + 0.5F);
    Columns columns = {column, first / multiplier,
                       lanes,  (int)((first % multiplier + lanes - 1) / multiplier + 1),
                       true,   __builtin_convertvector(places / (float)multiplier, IntVector)};
    convolve_stack(0, 0, stack, columns);
}

static Line line_at(const Depthwise *depthwise, int64_t line) {
    const DepthwiseAxis *height = &depthwise->height;
    int64_t top = height->start + line * height->stride;
    int64_t begin = top >= 0 ? 0 : divide_up(-top, height->dilation);
    int64_t end =
        minimum(divide_up(maximum(height->size - top, 0), height->dilation), height->kernel);
    return begin < end
               ? (Line){end - begin, (top + begin * height->dilation) * height->input_stride,
                        begin * depthwise->width.kernel}
               : (Line){0};
}

static void convolve(const Depthwise *depthwise, const DotBlock *block) {
    const DotFinish *finish = &block->finish;
    StackKernel *whole = depthwise->multiplier == 1 ? stack_kernel(&depthwise->width) : any_columns;
    Stack stack = {depthwise, block};
    for (int64_t line = 0; line < block->line_count; line += stack.line_count) {
        stack.line_count = (int)minimum(BAND_LINES, block->line_count - line);
        for (int index = 0; index < stack.line_count; index++) {
            stack.lines[index] = line_at(depthwise, line + index);
        }
        for (int64_t pixel = 0; pixel < block->rows; pixel += PIXELS) {
            stack.first = depthwise->width.start + pixel * depthwise->width.stride;
            stack.pixels = (int)minimum(PIXELS, block->rows - pixel);
            stack.outputs =
                (float *)block->c + line * block->c_line_stride + pixel * block->c_stride;
            stack.addends = finish->addend ? (const float *)finish->addend +
                                                 line * finish->addend_line_stride +
                                                 pixel * finish->addend_stride
                                           : NULL;
            for (int64_t column = 0; column < block->columns; column += LANES) {
                (column + LANES <= block->columns ? whole : any_columns)(&stack, column);
            }
        }
    }
}

const DepthwiseKernels KERNEL_NAME(depthwise_kernels) = {PIXELS, convolve};
