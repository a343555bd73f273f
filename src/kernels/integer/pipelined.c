/* A product of bytes that requantizes each tile in the course of the next.
 *
 * Requantization is mostly conversions, which leave the multipliers idle, and behind a shallow
 * product it takes half as long as the product. So its rows are slipped in between the steps of the
 * next tile. Tiles are low and four vectors wide, which makes a row one vector of bytes and leaves
 * registers to work on it. Rows come from a table, so tiles run on from line to line. */
#include "kernels/integer/integer.h"
#include "kernels/integer/requantize_row.h"
#include "kernels/isa/integer_products.h"

#if defined(QUAD_FEATURE) && !defined(KERNELS_AVX2)

enum { TALLEST = 6, STEP_BYTES = 2 * VECTOR_BYTES };

typedef struct Strip {
    RowScales scales;
    /* The last tile, of which the first `waiting` rows are still to be requantized. */
    IntVector sums[TALLEST][PARTS];
    const PipelinedRow *rows;
    int64_t waiting;
    const char *a, *b;
    const int32_t *bias;
    const uint8_t *addends;
    uint8_t *results;
    int64_t panel_bytes, upcoming_pace;
    uintptr_t upcoming;
} Strip;

KERNEL_INLINE void requantize_waiting(const Strip *strip, int64_t row) {
    requantize_sums(&strip->scales, strip->sums[row], strip->addends + strip->rows[row].addend,
                    strip->results + strip->rows[row].result, VECTOR_BYTES);
}

KERNEL_INLINE void add_run(Strip *strip, const char *const *a, const PipelinedRun *run,
                           BitsVector sums[][PARTS], const int height) {
    const int64_t panel_bytes = strip->panel_bytes;
    const char *b = strip->b + (int64_t)run->begin * 2 * LANES;
    const char *end = strip->b + (int64_t)run->end * 2 * LANES;
    int64_t at = run->input;
    uintptr_t upcoming = strip->upcoming;
    do {
        BitsVector weights[PARTS];
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            weights[part] =
                (BitsVector)vector_load(b + part / 2 * panel_bytes + part % 2 * VECTOR_BYTES);
        }
        __builtin_prefetch((const void *)upcoming, 0, 2);
        upcoming += strip->upcoming_pace;
        UNROLLED
        for (int row = 0; row < height; row++) {
            uint32_t quad = 0;
            memcpy(&quad, a[row] + at, sizeof quad);
            UNROLLED
            for (int part = 0; part < PARTS; part++) {
                sums[row][part] =
                    quads_multiply_add(quad + (BitsVector){0}, weights[part], sums[row][part]);
            }
        }
        at += sizeof(uint32_t);
        KEEP_IN_REGISTER(at);
        b += STEP_BYTES;
    } while (b != end);
    strip->upcoming = upcoming;
}

KERNEL_INLINE void multiply_tile(Strip *strip, const PipelinedPart *part, const PipelinedRow *rows,
                                 const int height) {
    const char *a[TALLEST];
    BitsVector sums[TALLEST][PARTS];
    UNROLLED
    for (int index = 0; index < height * PARTS; index++) {
        a[index / PARTS] = strip->a + rows[index / PARTS].input;
        sums[index / PARTS][index % PARTS] =
            (BitsVector)vector_load(strip->bias + index % PARTS * LANES);
    }
    const PipelinedRun *run = part->runs;
    const PipelinedRun *end = run + part->run_count;
    do {
        if (strip->waiting > 0) {
            requantize_waiting(strip, --strip->waiting);
        }
        add_run(strip, a, run, sums, height);
    } while (++run < end);
    UNROLLED
    for (int index = 0; index < height * PARTS; index++) {
        strip->sums[index / PARTS][index % PARTS] = (IntVector)sums[index / PARTS][index % PARTS];
    }
}

#define DEFINE_TILE(height)                                                                        \
    KERNEL_OUTLINED void tile_##height(Strip *strip, const PipelinedPart *part,                    \
                                       const PipelinedRow *rows) {                                 \
        multiply_tile(strip, part, rows, height);                                                  \
    }

DEFINE_TILE(4)
DEFINE_TILE(5)
DEFINE_TILE(6)

static void multiply_strip(const PipelinedStrip *given) {
    const GemmBlock *block = given->block;
    Strip strip;
    strip.scales = row_scales(given->requantization, given->first_column);
    strip.waiting = 0;
    strip.a = block->a;
    strip.b = (const char *)block->b + block->b_column * block->b_rows;
    strip.bias = block->epilogue.bias;
    strip.addends = block->epilogue.addend ? block->epilogue.addend : block->c;
    strip.results = block->c;
    strip.panel_bytes = block->b_rows * 2 * LANES;
    strip.upcoming = (uintptr_t)strip.b + 2 * strip.panel_bytes;
    strip.upcoming_pace = block->b_column + block->columns < block->b_columns
                              ? minimum(divide_up(2 * strip.panel_bytes, given->steps), CACHE_LINE)
                              : 0;
    for (const PipelinedPart *part = given->parts; part < given->parts + given->part_count;
         part++) {
        const PipelinedRow *rows = part->rows;
        int64_t tiles = divide_up(part->row_count, TALLEST);
        int64_t lower = part->row_count / tiles;
        int64_t taller = part->row_count % tiles;
        for (int64_t tile = 0; tile < tiles; tile++) {
            int64_t height = lower + (tile < taller);
            (height == TALLEST ? tile_6 : height == 5 ? tile_5 : tile_4)(&strip, part, rows);
            strip.rows = rows;
            strip.waiting = height;
            rows += height;
        }
    }
    while (strip.waiting > 0) {
        requantize_waiting(&strip, --strip.waiting);
    }
}

const PipelinedKernel KERNEL_NAME(pipelined_kernel) = {VECTOR_BYTES, TALLEST, multiply_strip};

#else

const PipelinedKernel KERNEL_NAME(pipelined_kernel) = {0};

#endif
