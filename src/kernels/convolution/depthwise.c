/* Depthwise convolution. A tile is a few neighbouring pixels by one or two vectors of channels. For
 * the common windows, each input of a line is loaded once and meets all its weights in registers.
 * Padding is never stored: its loads are skipped, by branches that repeat for every channel. */
#include "kernels/convolution/depthwise.h"

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/isa/bfloat16_products.h"
#include "kernels/isa/lanewise.h"

enum {
    PIXELS = VECTOR_REGISTERS >= 32 ? 7 : 8,
    /* A tile needs about a dozen independent sums to keep the multipliers busy. */
    MOST_VECTORS = VECTOR_REGISTERS >= 32 ? 2 : 1,
    /* Tiles are done so many lines down before the next channels, which reuses the first-level
     * cache for the inputs and the weights. */
    STACK_LINES = 8,
    MAX_UNROLLED_KERNEL = 7,
};

/* The taps along the height that are not padding, for one line. */
typedef struct Line {
    int64_t rows;
    int64_t input, tap; /* the offset of the first row, and its first tap */
} Line;

/* Tiles that lie below each other. */
typedef struct Stack {
    const Depthwise *depthwise;
    const GemmBlock *block;
    Line lines[STACK_LINES];
    int line_count, pixels;
    int64_t first; /* the position along the width of the first tap of the first pixel */
    char *outputs;
    const float *addends;
    float low, high;
} Stack;

/* What is constant about a kernel. A `size` of 0 stands for any window. */
typedef struct Form {
    int size, stride, vectors;
    bool permutes;
} Form;

/* One or two vectors of columns, and the input channels under them. */
typedef struct Columns {
    int64_t column, channel;
    int lanes, channels; /* of each vector */
    IntVector picks;
} Columns;

/* Addresses are numbers here, since those of padding lie outside any array. `present` has a bit for
 * each input of the line. */
KERNEL_INLINE void slide_line(Form form, const Columns *columns, uintptr_t address, int64_t step,
                              uint32_t present, const float *weights, int64_t weight_stride,
                              Vector sums[][MOST_VECTORS]) {
    Vector taps[MAX_UNROLLED_KERNEL][MOST_VECTORS];
    KEEP_IN_REGISTER(present);
    UNROLLED
    for (int index = 0; index < form.size * form.vectors; index++) {
        int tap = index % form.size;
        taps[tap][index / form.size] = vector_in_register(
            vector_load(weights + index / form.size * weight_stride + tap * LANES));
    }
    UNROLLED
    for (int input = 0; input < (PIXELS - 1) * form.stride + form.size; input++) {
        if (__builtin_expect((present & 1U << input) != 0, 1)) {
            UNROLLED
            for (int vector = 0; vector < form.vectors; vector++) {
                Vector value = vector_in_register(
                    vector_load_first((const float *)address + vector * LANES, columns->channels));
                value = form.permutes ? vector_permute(value, columns->picks) : value;
                UNROLLED
                for (int tap = 0; tap < form.size; tap++) {
                    int pixel = (input - tap) / form.stride;
                    if (input >= tap && (input - tap) % form.stride == 0 && pixel < PIXELS) {
                        sums[pixel][vector] =
                            vector_multiply_add(value, taps[tap][vector], sums[pixel][vector]);
                    }
                }
            }
        }
        address += step;
        KEEP_IN_REGISTER(address);
    }
}

KERNEL_INLINE void add_line(Form form, const Stack *stack, const Columns *columns,
                            uintptr_t address, int64_t step, const float *weights,
                            Vector sums[][MOST_VECTORS]) {
    const DepthwiseAxis *width = &stack->depthwise->width;
    for (int64_t tap = 0; tap < width->kernel; tap++) {
        Vector weight = vector_load(weights + tap * LANES);
        int64_t position = stack->first + tap * width->dilation;
        uintptr_t place = address + (uintptr_t)step * tap * width->dilation;
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            if (__builtin_expect((uint64_t)position < (uint64_t)width->size, 1)) {
                Vector value = vector_load_first((const void *)place, columns->channels);
                value = form.permutes ? vector_permute(value, columns->picks) : value;
                sums[pixel][0] = vector_multiply_add(value, weight, sums[pixel][0]);
            }
            position += width->stride;
            place += (uintptr_t)step * width->stride;
            KEEP_IN_REGISTER(place);
        }
    }
}

KERNEL_INLINE void store_tile(Form form, const Stack *stack, const Columns *columns, int line,
                              Vector sums[][MOST_VECTORS], const bool narrows) {
    const GemmBlock *block = stack->block;
    const Vector low = vector_splat(stack->low);
    const Vector high = vector_splat(stack->high);
    const int pixels = stack->pixels;
    const int64_t size = narrows ? 2 : 4;
    const int64_t step = block->c_stride * size;
    uintptr_t output =
        (uintptr_t)(stack->outputs + (line * block->c_line_stride + columns->column) * size);
    UNROLLED
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (__builtin_expect(pixel >= pixels, 0)) {
            continue; /* Clang cannot unroll a break */
        }
        UNROLLED
        for (int vector = 0; vector < form.vectors; vector++) {
            Vector result = vector_clamp_between(sums[pixel][vector], low, high);
            void *to = (char *)output + vector * LANES * size;
            if (narrows) {
                halves_store_first(to, vector_narrow(result), columns->lanes);
            } else {
                vector_store_first(to, result, columns->lanes);
            }
        }
        output += step;
        KEEP_IN_REGISTER(output);
    }
}

KERNEL_INLINE void finish_tile(Form form, const Stack *stack, const Columns *columns, int line,
                               Vector sums[][MOST_VECTORS]) {
    const GemmBlock *block = stack->block;
    const int pixels = stack->pixels;
    if (__builtin_expect(stack->addends != NULL, 0)) {
        const float *addends =
            stack->addends + line * block->epilogue.addend_line_stride + columns->column;
        UNROLLED
        for (int index = 0; index < PIXELS * form.vectors; index++) {
            int vector = index % form.vectors;
            int64_t pixel = minimum(index / form.vectors, pixels - 1);
            sums[index / form.vectors][vector] += vector_load_first(
                addends + pixel * block->epilogue.addend_stride + vector * LANES, columns->lanes);
        }
    }
    if (HAS_BFLOAT16_PRODUCTS && stack->depthwise->narrows) {
        store_tile(form, stack, columns, line, sums, true);
    } else {
        store_tile(form, stack, columns, line, sums, false);
    }
}

/* Where the inputs of a stack are, in bytes. */
typedef struct Walk {
    uintptr_t first, row_step;
    int64_t step;
    uint32_t present;
} Walk;

KERNEL_INLINE Walk walk_of(Form form, const Stack *stack, int64_t channel) {
    const Depthwise *depthwise = stack->depthwise;
    int64_t reach = (stack->pixels - 1) * form.stride + form.size;
    int64_t step = depthwise->width.input_stride * (int64_t)sizeof(float);
    return (Walk){(uintptr_t)(depthwise->inputs + channel) + (uintptr_t)stack->first * step,
                  (uintptr_t)depthwise->height.dilation * depthwise->height.input_stride *
                      sizeof(float),
                  step,
                  ((1U << clamp(depthwise->width.size - stack->first, 0, reach)) - 1) &
                      ~0U << clamp(-stack->first, 0, reach)};
}

KERNEL_INLINE void add_window(Form form, const Stack *stack, const Columns *columns, Walk walk,
                              const Line *line, const float *weights, int64_t weight_stride,
                              Vector sums[][MOST_VECTORS]) {
    const Depthwise *depthwise = stack->depthwise;
    for (int64_t layer = 0; layer < depthwise->layer_count; layer++) {
        uintptr_t address =
            walk.first + (line->input + depthwise->layers[layer].offset) * sizeof(float);
        const float *taps = weights + (depthwise->layers[layer].tap + line->tap) * LANES;
        for (int64_t rows = line->rows; rows > 0; rows--) {
            if (form.size) {
                slide_line(form, columns, address, walk.step, walk.present, taps, weight_stride,
                           sums);
            } else {
                add_line(form, stack, columns, address, walk.step, taps, sums);
            }
            address += walk.row_step;
            taps += (form.size ? form.size : depthwise->width.kernel) * LANES;
        }
    }
}

KERNEL_INLINE void convolve_stack(Form form, const Stack *stack, const Columns columns) {
    static const float no_bias[MOST_VECTORS * LANES];
    const Depthwise *depthwise = stack->depthwise;
    const Walk walk = walk_of(form, stack, columns.channel);
    const int turns = form.permutes ? (int)depthwise->members : 1;
    const int64_t k = turns * depthwise->taps;
    const float *weights = depthwise->weights + (depthwise->first_column + columns.column) * k;
    const float *bias = stack->block->epilogue.bias;
    bias = bias ? bias + columns.column : no_bias;
    Vector biases[MOST_VECTORS];
    UNROLLED
    for (int vector = 0; vector < form.vectors; vector++) {
        biases[vector] = vector_load_first(bias + vector * LANES, columns.lanes);
    }
    for (int line = 0; line < stack->line_count; line++) {
        Vector sums[PIXELS][MOST_VECTORS];
        UNROLLED
        for (int index = 0; index < PIXELS * form.vectors; index++) {
            sums[index / form.vectors][index % form.vectors] = biases[index % form.vectors];
        }
        for (int turn = 0; turn < turns; turn++) {
            Columns turned = columns;
            turned.picks ^= turn;
            add_window(form, stack, &turned, walk, &stack->lines[line],
                       weights + turn * depthwise->taps * LANES, k * LANES, sums);
        }
        finish_tile(form, stack, &columns, line, sums);
    }
}

/* These do the columns from `column` on, without a multiplier, and return how many. */
typedef int StackKernel(const Stack *stack, int64_t column);

KERNEL_INLINE int convolve_columns(Form form, const Stack *stack, int64_t column) {
    int64_t left = stack->block->columns - column;
    Columns columns = {column, stack->depthwise->first_column + column, LANES, LANES,
                       vector_lane_numbers()};
    /* A stride of 2 waits for its loads in any case. */
    if (MOST_VECTORS > 1 && form.stride == 1 && left >= MOST_VECTORS * LANES) {
        convolve_stack((Form){form.size, 1, MOST_VECTORS, form.permutes}, stack, columns);
        return MOST_VECTORS * LANES;
    }
    columns.lanes = columns.channels = MASKS_ARE_FREE ? (int)minimum(left, LANES) : LANES;
    convolve_stack(form, stack, columns);
    return LANES;
}

#define STACK_KERNEL(name, size, stride, permutes)                                                 \
    static int name(const Stack *stack, int64_t column) {                                          \
        return convolve_columns((Form){size, stride, 1, permutes}, stack, column);                 \
    }

STACK_KERNEL(any_window, 0, 0, false)
STACK_KERNEL(three_by_one, 3, 1, false)
STACK_KERNEL(three_by_two, 3, 2, false)
STACK_KERNEL(five_by_one, 5, 1, false)
STACK_KERNEL(five_by_two, 5, 2, false)
STACK_KERNEL(seven_by_one, 7, 1, false)
STACK_KERNEL(groups_by_one, 3, 1, true)
STACK_KERNEL(groups_by_two, 3, 2, true)

/* This one takes anything. */
static int any_columns(const Stack *stack, int64_t column) {
    int64_t multiplier = stack->depthwise->multiplier;
    int64_t first = stack->depthwise->first_column + column;
    int lanes = (int)minimum(LANES, stack->block->columns - column);
    /* Halfway between two whole numbers, so that rounding cannot cross either. */
    Vector places = __builtin_convertvector(vector_lane_numbers(), Vector) +
                    ((float)(first % multiplier) + 0.5F);
    Columns columns = {column, first / multiplier, lanes,
                       (int)((first % multiplier + lanes - 1) / multiplier + 1),
                       __builtin_convertvector(places / (float)multiplier, IntVector)};
    convolve_stack((Form){0, 0, 1, true}, stack, columns);
    return LANES;
}

static StackKernel *stack_kernel(const Depthwise *depthwise) {
    static StackKernel *const unrolled[2][MAX_UNROLLED_KERNEL + 1][3] = {
        {[3] = {NULL, three_by_one, three_by_two},
         [5] = {NULL, five_by_one, five_by_two},
         [7] = {NULL, seven_by_one}},
        {[3] = {NULL, groups_by_one, groups_by_two}}};
    const DepthwiseAxis *width = &depthwise->width;
    bool grouped = depthwise->members > 1;
    bool listed = depthwise->multiplier == 1 && width->dilation == 1 &&
                  width->kernel <= MAX_UNROLLED_KERNEL && width->stride <= 2;
    if (listed && unrolled[grouped][width->kernel][width->stride]) {
        return unrolled[grouped][width->kernel][width->stride];
    }
    return grouped || depthwise->multiplier > 1 ? any_columns : any_window;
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

static void convolve(const Depthwise *depthwise, const GemmBlock *block) {
    const GemmEpilogue *epilogue = &block->epilogue;
    StackKernel *common = stack_kernel(depthwise);
    Stack stack = {depthwise, block, .low = epilogue->clamps ? epilogue->low : -INFINITY,
                   .high = epilogue->clamps ? epilogue->high : INFINITY};
    for (int64_t line = 0; line < block->line_count; line += stack.line_count) {
        stack.line_count = (int)minimum(STACK_LINES, block->line_count - line);
        for (int index = 0; index < stack.line_count; index++) {
            stack.lines[index] = line_at(depthwise, line + index);
        }
        for (int64_t pixel = 0; pixel < block->rows; pixel += PIXELS) {
            stack.first = depthwise->width.start + pixel * depthwise->width.stride;
            stack.pixels = (int)minimum(PIXELS, block->rows - pixel);
            stack.outputs =
                (char *)block->c + (line * block->c_line_stride + pixel * block->c_stride) *
                                       (depthwise->narrows ? 2 : 4);
            stack.addends = epilogue->addend ? (const float *)epilogue->addend +
                                                   line * epilogue->addend_line_stride +
                                                   pixel * epilogue->addend_stride
                                             : NULL;
            for (int64_t column = 0; column < block->columns;) {
                bool fits = MASKS_ARE_FREE || column + LANES <= block->columns;
                column += (fits ? common : any_columns)(&stack, column);
            }
        }
    }
}

static void average_lines(const GemmBlock *block, float *means, int64_t stride) {
    const int64_t rows = block->rows;
    const int64_t c_stride = block->c_stride;
    for (int64_t line = 0; line < block->line_count; line++, means += stride) {
        for (int64_t column = 0; column < block->columns; column += LANES) {
            const float *from = (const float *)block->c + line * block->c_line_stride + column;
            int count = (int)minimum(block->columns - column, LANES);
            Vector sum = {0};
            for (int64_t row = 0; row < rows; row++) {
                sum += vector_load_first(from + row * c_stride, count);
            }
            vector_store_first(means + column, sum / (float)rows, count);
        }
    }
}

const DepthwiseKernels KERNEL_NAME(depthwise_kernels) = {PIXELS, STACK_LINES, convolve,
                                                         average_lines};
