/* The table of convolution algorithms, and the choice among them.
 *
 * Weights are packed once, before any input is known: in the form of the first row that suits them.
 * Each plan then takes the cheapest of the suitable rows that can read that form. */
#include <math.h>
#include <string.h>

#include "engines/convolution/algorithm.h"

#define EACH_ALGORITHM(X)                                                                          \
    X(sliding_depthwise)                                                                           \
    X(integer_depthwise)                                                                           \
    X(pipelined_gemm)                                                                              \
    X(integer_implicit_gemm)                                                                       \
    X(depthwise)                                                                                   \
    X(depthwise_subpixel)                                                                          \
    X(planar_transposed)                                                                           \
    X(subpixel)                                                                                    \
    X(transposed)                                                                                  \
    X(winograd_4x4)                                                                                \
    X(winograd_2x2)                                                                                \
    X(winograd_1x4)                                                                                \
    X(winograd_4x4_of_5)                                                                           \
    X(winograd_4x4x4)                                                                              \
    X(winograd_2x2_bfloat16)                                                                       \
    X(winograd_1x4_of_5)                                                                           \
    X(decomposed_winograd)                                                                         \
    X(clipped_gemm)                                                                                \
    X(im2col)                                                                                      \
    X(planar)                                                                                      \
    X(implicit_gemm)

#define DECLARE(name) extern const Algorithm name##_algorithm;
#define LIST(name) &name##_algorithm,

EACH_ALGORITHM(DECLARE)

static const Algorithm *const table[] = {EACH_ALGORITHM(LIST)};

_Static_assert(COUNT_OF(table) <= 32, "a set of rows is 32 bits");

uint32_t algorithms_suiting(const Filter *filter) {
    uint32_t rows = 0;
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        rows |= (uint32_t)table[row]->suits(table[row], filter) << row;
    }
    return rows;
}

const Algorithm *algorithms_first(uint32_t rows) { return table[__builtin_ctz(rows)]; }

uint32_t algorithms_with_form(uint32_t rows, const WeightForm *form) {
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        rows &= ~((uint32_t)(table[row]->form != form) << row);
    }
    return rows;
}

uint32_t algorithms_reading(uint32_t suitable, const Filter *filter) {
    uint32_t rows = 0;
    for (const WeightForm *form = filter->form; form; form = form->extends) {
        rows |= algorithms_with_form(suitable, form);
    }
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        rows &= ~((uint32_t)(table[row]->packs_a != (filter->kernel->pack_a != NULL)) << row);
    }
    return rows;
}

/* Moves the first of the last `count` items behind the others. */
static void rotate(void *items, int rank, int count, size_t size) {
    char *first = (char *)items + (rank - count) * size;
    WindowAxis held;
    memcpy(&held, first, size);
    memmove(first, first + size, (count - 1) * size);
    memcpy(first + (count - 1) * size, &held, size);
}

static void rotate_window(Convolution *convolution, int count) {
    rotate(convolution->axes, convolution->rank, count, sizeof *convolution->axes);
    rotate(convolution->repeats, convolution->rank, count, sizeof *convolution->repeats);
}

static void rotate_axes(Convolution *convolution, int count) {
    Schedule *schedule = &convolution->schedule;
    int64_t *const arrays[] = {schedule->input_strides, schedule->output_strides,
                               schedule->row_strides, schedule->spans};
    rotate_window(convolution, count);
    for (size_t index = 0; index < COUNT_OF(arrays); index++) {
        rotate(arrays[index], convolution->rank, count, sizeof(int64_t));
    }
}

/* How many of the last axes are rotated for the algorithm. So many rotations restore them. */
static int rotated_axes(const Convolution *convolution, const Algorithm *algorithm) {
    return algorithm->rotates ? filter_tapped_axis(&convolution->filter) : 1;
}

/* Makes the row the schedule's algorithm, and says whether it applies. */
static Status propose(Call *call, Convolution *convolution, const Algorithm *algorithm,
                      bool *applies) {
    Schedule *schedule = &convolution->schedule;
    *applies = (convolution->fusions & ~algorithm->fusions) == 0;
    if (!*applies) {
        return ONNXRUN_OK;
    }
    schedule->algorithm = algorithm;
    schedule->state = call_allocate(call, 1, algorithm->state_size);
    schedule->units[0] = schedule->units[1] = schedule->units[2] = 1;
    *applies = schedule->state && (!algorithm->propose || algorithm->propose(call, convolution));
    return schedule->state ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

Status algorithms_choose(Call *call, Convolution *convolution) {
    Schedule best = {0};
    double best_time = INFINITY;
    for (uint32_t rows = convolution->filter.algorithms; rows; rows &= rows - 1) {
        bool applies = false;
        const int rotated = rotated_axes(convolution, algorithms_first(rows));
        rotate_axes(convolution, rotated);
        TRY(propose(call, convolution, algorithms_first(rows), &applies));
        /* The algorithm decides the bits, so it is chosen as for one thread. */
        const bool is_alone = !best.algorithm && (rows & (rows - 1)) == 0;
        const double time = applies && !is_alone ? choose_tile(convolution, 1) : INFINITY;
        /* The last row always applies, and is the plainest, so it wins a tie. */
        if (applies && time <= best_time) {
            best = convolution->schedule;
            best_time = time;
        }
        for (int turn = 1; turn < rotated; turn++) {
            rotate_axes(convolution, rotated);
        }
    }
    convolution->schedule = best;
    rotate_window(convolution, rotated_axes(convolution, best.algorithm));
    if (best.threads > 1 || best_time == INFINITY) {
        choose_tile(convolution, best.threads);
    }
    return ONNXRUN_OK;
}
