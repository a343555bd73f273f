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

/* Puts the axis with taps last, by moving the first of the last `count` behind the others. */
static void rotate_axes(Convolution *convolution, int count) {
    Schedule *schedule = &convolution->schedule;
    int64_t *const arrays[] = {convolution->repeats, schedule->input_strides,
                               schedule->output_strides, schedule->row_strides, schedule->spans};
    rotate(convolution->axes, convolution->rank, count, sizeof *convolution->axes);
    for (size_t index = 0; index < COUNT_OF(arrays); index++) {
        rotate(arrays[index], convolution->rank, count, sizeof(int64_t));
    }
}

/* Makes the row the schedule's algorithm, and says whether it applies. */
static Status propose(Call *call, Convolution *convolution, const Algorithm *algorithm,
                      bool *applies) {
    Schedule *schedule = &convolution->schedule;
    *applies = (convolution->fusions & ~algorithm->fusions) == 0;
    if (!*applies) {
        return ONNXRUN_OK;
    }
    rotate_axes(convolution, algorithm->rotates ? filter_tapped_axis(&convolution->filter) : 1);
    schedule->algorithm = algorithm;
    schedule->state = call_allocate(call, 1, algorithm->state_size);
    schedule->units[0] = schedule->units[1] = schedule->units[2] = 1;
    *applies = schedule->state && (!algorithm->propose || algorithm->propose(call, convolution));
    return schedule->state ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

Status algorithms_choose(Call *call, Convolution *convolution) {
    const uint32_t suitable = convolution->filter.algorithms;
    const bool has_choice = suitable & (suitable - 1);
    const Convolution given = *convolution;
    double best_time = INFINITY;
    for (uint32_t rows = suitable; rows; rows &= rows - 1) {
        /* Each algorithm may reshape the axes to its own liking. */
        Convolution trial = given;
        bool applies = false;
        TRY(propose(call, &trial, algorithms_first(rows), &applies));
        /* The algorithm decides the bits, so it is chosen as for one thread. */
        const double time = applies && has_choice ? choose_tile(&trial, 1) : INFINITY;
        /* The last suitable one is the plainest. It always applies, and wins a tie. */
        if (applies && time <= best_time) {
            *convolution = trial;
            best_time = time;
        }
    }
    if (convolution->schedule.threads > 1 || best_time == INFINITY) {
        choose_tile(convolution, convolution->schedule.threads);
    }
    return ONNXRUN_OK;
}
