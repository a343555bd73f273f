/* Dynamic quantisation: products of floats by bytes, with each row of A rounded to integers on a
 * scale of its own. With q the codes of a row and c those of a column, and z and y their zero
 * points,
 *
 *   result = scale of A * scale of B * (sum(q c) - z sum(c) - y sum(q - z)),
 *
 * and the difference is exact in int32. The codes of A are bytes where the processor has a dot
 * product of those. Elsewhere they are int16 without a zero point, and go by Winograd's identity,
 *
 *   q0 c0 + q1 c1 = (q0 + c1) (q1 + c0) - q0 q1 - c0 c1,
 *
 * which trades half of the multiplications for additions, of which a processor starts more. It
 * holds in integers that wrap, so it loses nothing. A block takes all of K. */
#include "kernels/gemm/expand.h"
#include "kernels/gemm/powers.h"
#include "kernels/isa/bytes.h"
#include "kernels/isa/integer_products.h"

enum {
    PANEL = 2 * LANES,
    MR = VECTOR_REGISTERS / 4,
    LOW_MR = 4, /* also the steps in a turn of a lone row, which hide each other's latency */
    STEP = 4,   /* codes in a lane of B */
    K_UNIT = LOW_MR * STEP,
    LARGEST_SHORT = INT16_MAX - UINT8_MAX - 1, /* a code of B can be added, after any rounding */
    PREFETCHED_BYTES = 2048,
};

#ifdef QUAD_FEATURE
#define TAKES_BYTES machine_has(QUAD_FEATURE)
#else
#define TAKES_BYTES false
#define QUAD_INPUT_TYPE ONNXRUN_UINT8
#define quads_multiply_add(a, b, sums) (sums)
#endif

typedef uint16_t Halves __attribute__((vector_size(VECTOR_BYTES)));

static bool accepts(const GemmSource *source) { return source->by_column; }

/* ---- Packing B ------------------------------------------------------------------------------- */

typedef struct Panel {
    Vector scales[2];
    BitsVector zero_points[2];
    BitsVector sums[2]; /* of c, or else of c0 c1 */
    BitsVector steps[][2];
} Panel;

KERNEL_INLINE int64_t panel_bytes(int64_t k) {
    return (int64_t)sizeof(Panel) + round_up(k, K_UNIT) * PANEL;
}

static GemmLayout measure(const GemmSource *source) {
    return (GemmLayout){
        saturating_multiply(divide_up(source->columns, PANEL), panel_bytes(source->k)), source->k};
}

/* One vector of a panel's columns, of which `count` exist. Codes past the end of K are 0. */
static void pack_side(const GemmSource *source, Panel *panel, int side, int64_t column, int count) {
    const ColumnQuantization *given = source->by_column;
    const bool bytes = TAKES_BYTES;
    const bool is_signed = bytes && QUAD_INPUT_TYPE == ONNXRUN_INT8;
    const uint32_t flip = is_signed == (source->type == ONNXRUN_INT8) ? 0 : 0x80;
    for (int lane = 0; lane < count; lane++) {
        const uint8_t zero_point = given->zero_points[(column + lane) * given->zero_step] ^ flip;
        memcpy((float *)&panel->scales[side] + lane,
               given->scales + (column + lane) * given->scale_step * sizeof(float), sizeof(float));
        panel->zero_points[side][lane] = is_signed ? (int8_t)zero_point : zero_point;
    }
    for (int64_t first = 0; first < source->k; first += STEP) {
        BitsVector codes = {0};
        for (int64_t row = minimum(first + STEP, source->k) - 1; row >= first; row--) {
            const uint8_t *from = given->codes + row * source->columns + column;
            codes = codes << 8 | ((BitsVector)bytes_load_first(from, count) ^ flip);
        }
        panel->steps[first / STEP][side] = codes;
        panel->sums[side] =
            bytes ? quads_multiply_add(codes, 0x01010101 + (BitsVector){0}, panel->sums[side])
                  : pairs_multiply_add(codes & 0xff00ff, codes >> 8 & 0xff00ff, panel->sums[side]);
    }
}

static bool pack_b(const GemmSource *source, void *packed) {
    for (int64_t column = 0; column < source->columns; column += LANES) {
        Panel *panel = (Panel *)((char *)packed + column / PANEL * panel_bytes(source->k));
        const int side = (int)(column / LANES % 2);
        memset(panel, 0, side ? 0 : panel_bytes(source->k));
        pack_side(source, panel, side, column, (int)minimum(source->columns - column, LANES));
    }
    return true;
}

/* ---- Packing A ------------------------------------------------------------------------------- */

/* The even and the odd codes of a lane of B are widened apart, so int16 codes lie in the order 0,
 * 2, 1, 3. */
typedef struct Row {
    float scale;
    uint32_t factor;       /* of the columns' sums: z, or else 1 */
    uint32_t sum;          /* of q - z */
    uint32_t sum_of_pairs; /* of q0 q1, or 0 */
    uint32_t words[];
} Row;

KERNEL_INLINE int64_t row_bytes(int64_t k) {
    return (int64_t)sizeof(Row) + round_up(k, K_UNIT) * (int64_t)sizeof(int16_t);
}

static int64_t packed_a_bytes(int64_t rows, int64_t k) { return rows * row_bytes(k); }

KERNEL_INLINE Vector load_padded(const float *from, int64_t at, int64_t k) {
    return at + LANES <= k ? vector_load(from + at)
                           : vector_load_first(from + minimum(at, k), (int)maximum(k - at, 0));
}

KERNEL_INLINE uint32_t total_of(BitsVector sums) {
    UNROLLED
    for (int bit = 0; bit < LANE_BITS; bit++) {
        sums += (BitsVector)vector_swap_lanes((Vector)sums, 1 << bit);
    }
    return sums[0];
}

/* The range includes 0, as that of DynamicQuantizeLinear does. A row that is not finite gets a
 * scale of NaN. */
KERNEL_INLINE void quantize_row(Row *row, const float *from, int64_t k, const bool bytes) {
    Vector high = {0};
    Vector low = {0}; /* negated */
    IntVector is_finite = ~(IntVector){0};
    for (int64_t at = 0; at < k; at += LANES) {
        const Vector x = load_padded(from, at, k);
        high = vector_larger(x, high);
        low = vector_larger(-x, low);
        is_finite &= magnitude_of(x) < __builtin_inff();
    }
    const int64_t count = mask_any(~is_finite) ? 0 : k;
    high = count ? vector_max_lanes(high) : (Vector){0};
    low = count ? vector_max_lanes(low) : (Vector){0};
    const float largest = (float)minimum(INT32_MAX / UINT8_MAX / k - 1, LARGEST_SHORT);
    /* A row too small to invert has underflowed. */
    const Vector scale =
        vector_at_least(bytes ? high * (1.0F / UINT8_MAX) + low * (1.0F / UINT8_MAX)
                              : vector_larger(high, low) / largest,
                        0x1p-126F);
    const Vector inverse = 1 / scale;
    const Vector zero = bytes ? vector_round(low * inverse) + INT8_MIN : (Vector){0};
    const IntVector lanes = vector_lane_numbers();
    const IntVector order = (lanes & ~3) | (lanes & 1) << 1 | (lanes & 2) >> 1;
    BitsVector sums = {0};
    BitsVector pairs = {0};
    for (int64_t at = 0; at < round_up(k, K_UNIT); at += LANES) {
        const Vector x = load_padded(from, at, count);
        const Vector rounded =
            vector_round((bytes ? x : vector_permute(x, order)) * inverse) + zero;
        const IntVector codes =
            __builtin_convertvector(bytes ? vector_at_most(rounded, INT8_MAX) : rounded, IntVector);
        elements_store_first(2 - bytes, (char *)row->words + at * (2 - bytes), codes, LANES);
        sums += (BitsVector)codes;
        pairs += (BitsVector)(codes * (IntVector)vector_swap_lanes((Vector)codes, 2) &
                              ((lanes & 2) == 0));
    }
    const int32_t zero_point = (int32_t)zero[0];
    *row = (Row){count ? scale[0] : __builtin_nanf(""), bytes ? zero_point : 1,
                 total_of(sums) - zero_point * round_up(k, K_UNIT), bytes ? 0 : total_of(pairs)};
}

static void pack_a(const GemmBlock *block, void *packed) {
    const bool bytes = TAKES_BYTES;
    for (int64_t index = 0; index < block->rows; index++) {
        Row *row = (Row *)((char *)packed + index * row_bytes(block->k));
        const float *from = (const float *)block->a + index * block->a_stride;
        bytes ? quantize_row(row, from, block->k, true) : quantize_row(row, from, block->k, false);
    }
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

/* Some rows by one panel, of which `columns` are stored. */
typedef struct Tile {
    const Panel *panel;
    const char *a;
    int64_t a_stride, steps, columns;
    float *c;
    const float *bias;
    const GemmBlock *block;
} Tile;

KERNEL_INLINE void add_step(BitsVector sums[][2], const BitsVector codes[2], const char *words,
                            int64_t stride, const int rows, const bool bytes) {
    const Halves both[] = {(Halves)codes[0], (Halves)codes[1]};
    UNROLLED
    for (int byte = 0; byte < 2 * VECTOR_BYTES; byte += CACHE_LINE) {
        __builtin_prefetch((const void *)((uintptr_t)codes + PREFETCHED_BYTES + byte));
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const uint32_t *own = (const uint32_t *)(words + row * stride);
        const BitsVector even = own[0] + (BitsVector){0};
        const BitsVector odd = own[!bytes] + (BitsVector){0};
        UNROLLED
        for (int side = 0; side < 2; side++) {
            sums[row][side] =
                bytes ? quads_multiply_add((BitsVector)both[side], even, sums[row][side])
                      : pairs_multiply_add((BitsVector)((Halves)even + (both[side] >> 8)),
                                           (BitsVector)((Halves)odd + (both[side] & UINT8_MAX)),
                                           sums[row][side]);
        }
    }
}

/* For a panel of which that many columns are stored. */
KERNEL_INLINE void store_columns(Tile tile, BitsVector sums[][2], int rows, int64_t columns) {
    const Panel panel = *tile.panel;
    const int64_t c_stride = tile.block->c_stride;
    const bool accumulates = tile.block->accumulates;
    const int counts[] = {(int)minimum(columns, LANES), (int)clamp(columns - LANES, 0, LANES)};
    Vector biases[2] = {0};
    UNROLLED
    for (int side = 0; side < 2; side++) {
        biases[side] =
            tile.bias ? vector_load_first(tile.bias + side * counts[0], counts[side]) : (Vector){0};
    }
    for (int index = 0; index < rows; index++) {
        const Row row = *(const Row *)(tile.a + index * tile.a_stride);
        UNROLLED
        for (int side = 0; side < 2; side++) {
            float *to = tile.c + index * c_stride + side * counts[0];
            const IntVector exact =
                (IntVector)(sums[index][side] - row.sum_of_pairs - panel.sums[side] * row.factor -
                            panel.zero_points[side] * row.sum);
            const Vector result =
                vector_multiply_add(__builtin_convertvector(exact, Vector) * panel.scales[side],
                                    vector_splat(row.scale), biases[side]);
            vector_store_first(to,
                               accumulates ? result + vector_load_first(to, counts[side]) : result,
                               counts[side]);
        }
    }
}

static void store_tile(const Tile *tile, BitsVector sums[][2], int rows) {
    tile->columns >= PANEL ? store_columns(*tile, sums, rows, PANEL)
                           : store_columns(*tile, sums, rows, tile->columns);
}

KERNEL_INLINE void multiply_tile(const Tile *tile, const int rows, const bool bytes) {
    const int chains = rows > 1 ? 1 : bytes ? LOW_MR : 2;
    const int turn = bytes ? chains : 2;
    const int64_t step_bytes = bytes ? STEP : 2 * STEP;
    const char *words = tile->a + sizeof(Row);
    BitsVector sums[MR][2];
    UNROLLED
    for (int row = 0; row < rows * chains; row++) {
        sums[row][0] = sums[row][1] = (BitsVector){0};
    }
    for (int64_t step = 0; step < tile->steps; step += turn) {
        UNROLLED
        for (int chain = 0; chain < turn; chain++, words += step_bytes) {
            add_step(sums + chain % chains, tile->panel->steps[step + chain], words, tile->a_stride,
                     rows, bytes);
        }
    }
    BitsVector totals[MR][2]; /* a copy, so that the sums need no address */
    UNROLLED
    for (int index = 0; index < 2 * rows * chains; index++) {
        BitsVector *total = &totals[index / 2 % rows][index % 2];
        *total = sums[index / 2][index % 2] + (index < 2 * rows ? (BitsVector){0} : *total);
    }
    store_tile(tile, totals, rows);
}

/* Returns how many of the rows it took. */
KERNEL_INLINE int multiply_rows(const Tile *tile, int64_t rows, const bool bytes) {
    if (bytes && MR > LOW_MR && rows >= MR) {
        multiply_tile(tile, MR, bytes);
        return MR;
    }
    rows >= LOW_MR ? multiply_tile(tile, LOW_MR, bytes) : multiply_tile(tile, 1, bytes);
    return rows >= LOW_MR ? LOW_MR : 1;
}

static void multiply(const GemmBlock *block) {
    const bool bytes = TAKES_BYTES;
    const float *bias = block->epilogue.bias;
    Tile tile = {.a_stride = row_bytes(block->k),
                 .steps = round_up(block->k, K_UNIT) / STEP,
                 .block = block};
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        tile.panel = (const Panel *)((const char *)block->b +
                                     (block->b_column + column) / PANEL * panel_bytes(block->k));
        tile.columns = block->columns - column;
        tile.bias = bias ? bias + column : NULL;
        for (int64_t row = 0; row < block->rows;) {
            tile.a = (const char *)block->a + row * tile.a_stride;
            tile.c = (float *)block->c + row * block->c_stride + column;
            row += bytes ? multiply_rows(&tile, block->rows - row, true)
                         : multiply_rows(&tile, block->rows - row, false);
        }
    }
    if (block->epilogue.addend || block->epilogue.clamps) {
        GemmBlock rest = *block;
        rest.epilogue.bias = NULL;
        gemm_apply_epilogue(&KERNEL_NAME(gemm_float32), rest);
    }
}

const GemmKernel KERNEL_NAME(gemm_dynamic_int8) = {.name = "int8 GEMM, rounding each row",
                                                   .type = ONNXRUN_FLOAT32,
                                                   .c_type = ONNXRUN_FLOAT32,
                                                   .group = 1,
                                                   .lanes = LANES,
                                                   .mr = MR,
                                                   .accepts = accepts,
                                                   .measure = measure,
                                                   .pack_b = pack_b,
                                                   .multiply = multiply,
                                                   .packed_a_bytes = packed_a_bytes,
                                                   .pack_a = pack_a};
