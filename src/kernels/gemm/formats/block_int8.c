/* Products by 4- and 8-bit blocks on the processor's integer dot products, for models that allow A
 * to be rounded to int8. B is packed as for block_quantized.c, and serves one row as well as many.
 *
 * A is quantised in chunks of 32, each with a scale of its own. With q its codes and c those of B,
 *
 *   chunk of the result = scale of B * (scale of A * sum(q c) - zero point * scale of A * sum(q)).
 *
 * 8-bit codes are multiplied a nibble at a time, except with AVX-512: AVX2's product of bytes
 * would saturate, and Arm's takes signed ones. */
#include <math.h>

#include "kernels/gemm/expand.h"
#include "kernels/gemm/formats/block_quantized.h"
#include "kernels/gemm/powers.h"
#include "kernels/isa/byte_lanes.h"
#include "kernels/isa/integer_products.h"

#ifdef NIBBLE_FEATURE

enum {
    CHUNK = 32,
    STEPS = CHUNK / 4,
    MIDDLE = 8, /* of 4-bit codes */
    MR = VECTOR_REGISTERS / 4,
    /* Of a code, at a time. */
    MULTIPLIED_BITS = VECTOR_BYTES == 64 ? 8 : 4,
    /* Up to so many rows, reading B sets the pace, and it is multiplied where it lies. */
    FEW_ROWS = 7,
    STREAMS = 4, /* where the processor wants several */
    PREFETCHED_PER_STREAM = 16 * VECTOR_BYTES,
    /* So many expanded chunks stay in the first-level cache. */
    EXPANDED_CHUNKS = 24,
    PREFETCHED_LINES = VECTOR_BYTES / 16,
};

/* With 4-bit weights, each eight codes are in the order in which their nibbles come out of a word:
 * the even ones, and then the odd ones. */
typedef struct Chunk {
    uint32_t steps[STEPS];
    float scale;
    float offset; /* what a zero point of MIDDLE adds to each product, before B's scale */
} Chunk;

static bool accepts(const GemmSource *source) {
    const BlockQuantization *given = source->quantization;
    return given && source->flags & GEMM_MAY_QUANTIZE_A && given->bits >= 4 &&
           given->block_size % CHUNK == 0 && machine_has(NIBBLE_FEATURE);
}

static int64_t packed_a_bytes(int64_t rows, int64_t k) {
    return rows * divide_up(k, CHUNK) * (int64_t)sizeof(Chunk);
}

KERNEL_INLINE Vector in_nibble_order(const float *from, int part) {
    const IntVector places = vector_lane_numbers() + part % 2 * LANES;
    const IntVector order = places / 8 * 8 + places % 4 * 2 + places / 4 % 2;
    return LANES >= 8 ? vector_permute(vector_load(from + part * LANES), order)
                      : vector_permute_two(vector_load(from + (part & ~1) * LANES),
                                           vector_load(from + (part | 1) * LANES), order);
}

/* NaN if an element is not finite. */
KERNEL_INLINE float find_scale(const float *from) {
    Vector largest = {0};
    Vector poison = {0};
    UNROLLED
    for (int part = 0; part < CHUNK / LANES; part++) {
        const Vector values = vector_load(from + part * LANES);
        largest = vector_larger(magnitude_of(values), largest);
        poison = vector_multiply_add(values, (Vector){0}, poison);
    }
    /* A chunk too small to invert has underflowed. */
    const float scale = vector_at_least(vector_max_lanes(largest) / INT8_MAX, 0x1p-126F)[0];
    return mask_any(poison != poison) ? NAN : scale;
}

/* The chunk has its scale. */
KERNEL_INLINE void quantize_chunk(Chunk *chunk, const float *from, bool has_nibbles) {
    enum { PARTS = CHUNK / LANES, BYTES = CHUNK < VECTOR_BYTES ? CHUNK : VECTOR_BYTES };
    const float scale = chunk->scale;
    Vector sum = {0};
    UNROLLED
    for (int first = 0; first < PARTS; first += 4) {
        Vector scaled[4] = {0};
        UNROLLED
        for (int part = first; part < minimum(first + 4, PARTS); part++) {
            scaled[part - first] =
                (has_nibbles ? in_nibble_order(from, part) : vector_load(from + part * LANES)) *
                (1 / scale);
        }
        const BitsVector zeros = {0};
        const BitsVector codes = bytes_from_floats(scaled, zeros + 0x00800080, zeros) ^ 0x80808080;
        memcpy((char *)chunk->steps + first * LANES, &codes, BYTES);
        const Vector sums = __builtin_convertvector(
            nibbles_total(nibbles_multiply(zeros + 0x01010101, codes)), Vector);
        sum = first ? sum + sums : sums;
    }
    chunk->offset = -MIDDLE * scale * vector_sum_lanes(sum)[0];
}

/* In two loops, whose turns are short enough for the processor to overlap several. */
static void quantize_chunks(Chunk *chunks, const float *from, int64_t count, bool has_nibbles) {
    for (int64_t index = 0; index < count; index++) {
        chunks[index].scale = find_scale(from + index * CHUNK);
    }
    for (int64_t index = 0; index < count; index++) {
        quantize_chunk(chunks + index, from + index * CHUNK, has_nibbles);
    }
}

static void pack_a(const GemmBlock *block, void *packed) {
    const bool has_nibbles = ((const BlockFormat *)block->b)->bits == 4;
    const int64_t whole = block->k / CHUNK;
    for (int64_t row = 0; row < block->rows; row++) {
        const float *from = (const float *)block->a + row * block->a_stride;
        Chunk *chunks = (Chunk *)packed + row * divide_up(block->k, CHUNK);
        quantize_chunks(chunks, from, whole, has_nibbles);
        if (block->k % CHUNK) {
            float padded[CHUNK] = {0};
            memcpy(padded, from + whole * CHUNK, block->k % CHUNK * sizeof *from);
            quantize_chunks(chunks + whole, padded, 1, has_nibbles);
        }
    }
}

/* ---- One chunk of one panel ------------------------------------------------------------------ */

/* What turns integer products into terms of the result. */
typedef struct Factors {
    Vector scales[2], zero_points[2];
} Factors;

/* The commonest weights have code of their own: 4 bits, with 8 as every zero point. */
KERNEL_INLINE bool is_symmetric(const BlockFormat *format) {
    return format->bits == 4 && format->zero_type == ONNXRUN_UNDEFINED;
}

/* For the bits of the codes from `shift` on. The zero point goes with the low ones. */
KERNEL_INLINE Factors read_factors(const BlockFormat *format, const char *block, int shift) {
    Factors factors;
    UNROLLED
    for (int side = 0; side < 2; side++) {
        const Vector scales = block_scales(format, block, side);
        factors.scales[side] = shift ? scales * (1 << 4) : scales;
        factors.zero_points[side] =
            shift ? (Vector){0} : block_zero_points(format, block, side) / MIDDLE;
    }
    return factors;
}

/* Four codes of each column, a byte each: with 8-bit codes, their bits from `shift` on. */
KERNEL_INLINE BitsVector read_step(const char *codes, int step, int side, int shift,
                                   const int bits) {
    const char *words = codes + ((bits == 4 ? step / 2 : step) * 2 + side) * VECTOR_BYTES;
    return (BitsVector)vector_load(words) >> (bits == 4 ? step % 2 * 4 : shift) &
           (bits == 4 || MULTIPLIED_BITS == 4 ? 0x0f0f0f0f : ~0U);
}

KERNEL_INLINE void multiply_step(BitsVector sums[2], const BitsVector weights[2], const Chunk *a,
                                 int step) {
    const BitsVector inputs = a->steps[step] + (BitsVector){0};
    UNROLLED
    for (int side = 0; side < 2; side++) {
        sums[side] = step ? nibbles_multiply_add(weights[side], inputs, sums[side])
                          : nibbles_multiply(weights[side], inputs);
    }
}

KERNEL_INLINE void add_terms(Vector totals[2], const BitsVector sums[2], const Factors *factors,
                             const Chunk *a, const bool symmetric) {
    UNROLLED
    for (int side = 0; side < 2; side++) {
        const Vector offsets =
            symmetric ? vector_splat(a->offset) : factors->zero_points[side] * a->offset;
        const Vector sum = __builtin_convertvector(nibbles_total(sums[side]), Vector);
        totals[side] =
            vector_multiply_add(vector_multiply_add(sum, vector_splat(a->scale), offsets),
                                factors->scales[side], totals[side]);
    }
}

/* Where a walk along K is within a panel. */
typedef struct Place {
    int64_t block, codes;
} Place;

KERNEL_INLINE Place next_chunk(const BlockFormat *format, Place place) {
    const int64_t end = place.codes + CHUNK * PANEL * format->bits / 8;
    return end == place.block + format->block_bytes ? (Place){end, end + format->codes_offset}
                                                    : (Place){place.block, end};
}

/* These two are for `rows` rows of the panel that starts at `column`. */
KERNEL_INLINE void start_totals(Vector totals[][2], const GemmBlock *block, int64_t first,
                                int64_t rows, int64_t column, bool accumulates) {
    for (int64_t row = 0; row < rows; row++) {
        const float *c = (const float *)block->c + (first + row) * block->c_stride + column;
        totals[row][0] = totals[row][1] = (Vector){0};
        if (accumulates && column + PANEL <= block->columns) {
            totals[row][0] = vector_load(c);
            totals[row][1] = vector_load(c + LANES);
        } else if (accumulates) {
            memcpy(totals[row], c, (block->columns - column) * sizeof *c);
        }
    }
}

KERNEL_INLINE void store_totals(Vector totals[][2], const GemmBlock *block, int64_t first,
                                int64_t rows, int64_t column) {
    for (int64_t row = 0; row < rows; row++) {
        float *c = (float *)block->c + (first + row) * block->c_stride + column;
        if (column + PANEL <= block->columns) {
            vector_store(c, totals[row][0]);
            vector_store(c + LANES, totals[row][1]);
        } else {
            memcpy(c, totals[row], (block->columns - column) * sizeof *c);
        }
    }
}

/* ---- A few rows ------------------------------------------------------------------------------ */

/* One or two rows by panels that are read side by side, `distance` bytes apart. */
typedef struct Streams {
    BlockFormat format;
    const char *first;
    int64_t count, distance, ahead;
    const Chunk *a;
    int64_t chunks; /* in each row */
    Vector totals[STREAMS][2][2];
} Streams;

KERNEL_INLINE void add_chunk(Vector totals[][2], const BlockFormat *format, const char *block,
                             const char *codes, const Streams *streams, const Chunk *a,
                             const int rows) {
    const int64_t chunks = streams->chunks;
    const char *later = codes + streams->ahead;
    __builtin_prefetch(later - CACHE_LINE); /* for the scales */
    UNROLLED
    for (int shift = 0; shift < format->bits; shift += MULTIPLIED_BITS) {
        const Factors factors = read_factors(format, block, shift);
        BitsVector sums[2][2];
        UNROLLED
        for (int step = 0; step < STEPS; step++) {
            const int bytes = PANEL * format->bits / 2; /* of a step */
            for (int line = round_up(step * bytes, CACHE_LINE); !shift && line < (step + 1) * bytes;
                 line += CACHE_LINE) {
                __builtin_prefetch(later + line);
            }
            const BitsVector weights[] = {read_step(codes, step, 0, shift, format->bits),
                                          read_step(codes, step, 1, shift, format->bits)};
            UNROLLED
            for (int row = 0; row < rows; row++) {
                multiply_step(sums[row], weights, a + row * chunks, step);
            }
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            add_terms(totals[row], sums[row], &factors, a + row * chunks, is_symmetric(format));
        }
    }
}

/* The last three arguments repeat the format's own, as constants where that is worth the code. */
KERNEL_INLINE void multiply_as(Streams *streams, const int rows, const int bits, DataType zero_type,
                               DataType scale_type) {
    BlockFormat format = streams->format;
    format.bits = bits;
    format.zero_type = zero_type;
    format.scale_type = scale_type;
    const int64_t chunks = streams->chunks;
    const int64_t count = streams->count;
    const int64_t distance = streams->distance;
    Place place = {0, format.codes_offset};
    for (const Chunk *a = streams->a, *end = a + chunks; a < end; a++) {
        const char *panel = streams->first;
        for (int64_t stream = 0; stream < count; stream++, panel += distance) {
            const char *codes = panel + place.codes;
            KEEP_IN_REGISTER(codes);
            add_chunk(streams->totals[stream], &format, panel + place.block, codes, streams, a,
                      rows);
        }
        place = next_chunk(&format, place);
    }
}

KERNEL_INLINE void multiply_symmetric_row(DataType scale_type, Streams *streams) {
    multiply_as(streams, 1, 4, ONNXRUN_UNDEFINED, scale_type);
}

KERNEL_OUTLINED void multiply_streams(Streams *streams, int64_t rows) {
    const DataType zeros = streams->format.zero_type;
    const DataType scales = streams->format.scale_type;
    if (rows == 1 && is_symmetric(&streams->format)) {
        FOR_FLOAT_TYPE(scales, multiply_symmetric_row, streams);
    } else if (streams->format.bits == 4) {
        rows == 1 ? multiply_as(streams, 1, 4, zeros, scales)
                  : multiply_as(streams, 2, 4, zeros, scales);
    } else {
        rows == 1 ? multiply_as(streams, 1, 8, zeros, scales)
                  : multiply_as(streams, 2, 8, zeros, scales);
    }
}

/* Each stream has a share of the columns, and goes through it a panel at a time. */
static void multiply_few_rows(const GemmBlock *block) {
    const BlockFormat *format = block->b;
    const int64_t panel_bytes = format->block_count * format->block_bytes;
    const bool several = machine()->family->wants_streams;
    const int64_t share = round_up(divide_up(block->columns, several ? STREAMS : 1), PANEL);
    Streams streams = {*format, block_at(format, block->b_row, block->b_column),
                       .distance = share / PANEL * panel_bytes,
                       .ahead = several ? PREFETCHED_PER_STREAM : PREFETCH_LONE_BYTES,
                       .chunks = divide_up(block->k, CHUNK)};
    for (int64_t first = 0; first < share; first += PANEL, streams.first += panel_bytes) {
        streams.count = divide_up(block->columns - first, share);
        for (int64_t row = 0; row < block->rows; row += 2) {
            const int64_t rows = minimum(block->rows - row, 2);
            streams.a = (const Chunk *)block->a + row * streams.chunks;
            for (int64_t stream = 0; stream < streams.count; stream++) {
                start_totals(streams.totals[stream], block, row, rows, first + stream * share,
                             block->accumulates);
            }
            multiply_streams(&streams, rows);
            for (int64_t stream = 0; stream < streams.count; stream++) {
                store_totals(streams.totals[stream], block, row, rows, first + stream * share);
            }
        }
    }
}

/* ---- Many rows ------------------------------------------------------------------------------- */

/* A chunk of a panel as the multiplier takes it. 8-bit codes that go by nibbles make two. */
typedef struct Expanded {
    BitsVector steps[STEPS][2];
    Factors factors;
    int64_t chunk; /* of A */
} Expanded;

/* Fills the scratch, from that chunk and place on, and moves both. Returns the end. */
static const Expanded *expand(const GemmBlock *block, const char *panel, int64_t *chunk,
                              Place *place) {
    const BlockFormat *format = block->b;
    Expanded *to = block->scratch;
    const Expanded *end = to + EXPANDED_CHUNKS;
    for (; to < end && *chunk * CHUNK < block->k; ++*chunk, *place = next_chunk(format, *place)) {
        const char *codes = panel + place->codes;
        for (int shift = 0; shift < format->bits; shift += MULTIPLIED_BITS, to++) {
            to->chunk = *chunk;
            to->factors = read_factors(format, panel + place->block, shift);
            for (int index = 0; format->bits == 8 && index < 2 * STEPS; index++) {
                to->steps[index / 2][index % 2] = read_step(codes, 0, index, shift, 8);
            }
            if (format->bits == 4) {
                UNROLLED
                for (int index = 0; index < 2 * STEPS; index++) {
                    to->steps[index / 2][index % 2] = read_step(codes, index / 2, index % 2, 0, 4);
                }
            }
        }
    }
    return to;
}

/* Some rows by the expanded chunks. */
typedef struct Tile {
    const Expanded *begin, *end;
    const Chunk *a;
    int64_t chunks;       /* in each row */
    const char *upcoming; /* weights to prefetch */
    Vector totals[MR][2];
} Tile;

KERNEL_INLINE void multiply_tile(Tile *tile, const int rows, const bool symmetric) {
    const Chunk *first = tile->a;
    const int64_t chunks = tile->chunks;
    const char *upcoming = tile->upcoming;
    for (const Expanded *b = tile->begin, *end = tile->end; b < end; b++) {
        const Chunk *a = first + b->chunk;
        BitsVector sums[MR][2];
        UNROLLED
        for (int line = 0; line < PREFETCHED_LINES; line++, upcoming += CACHE_LINE) {
            __builtin_prefetch(upcoming, 0, 2);
        }
        UNROLLED
        for (int index = 0; index < STEPS * rows; index++) {
            const int row = index % rows;
            multiply_step(sums[row], b->steps[index / rows], a + row * chunks, index / rows);
        }
        const Factors factors = b->factors;
        UNROLLED
        for (int row = 0; row < rows; row++) {
            add_terms(tile->totals[row], sums[row], &factors, a + row * chunks, symmetric);
        }
    }
    tile->upcoming = upcoming;
}

static void multiply_part(const GemmBlock *block, Tile *tile, int64_t column, bool accumulates) {
    const char *last_upcoming = tile->upcoming + (tile->end - tile->begin) * CHUNK * PANEL / 2;
    for (int64_t row = 0, rows = 0; row < block->rows; row += rows) {
        rows = block->rows - row >= MR ? MR : 1;
        tile->a = (const Chunk *)block->a + row * tile->chunks;
        tile->upcoming = tile->upcoming < last_upcoming ? tile->upcoming : last_upcoming;
        start_totals(tile->totals, block, row, rows, column, accumulates);
        if (rows == 1) {
            multiply_tile(tile, 1, false);
        } else if (is_symmetric(block->b)) {
            multiply_tile(tile, MR, true);
        } else {
            multiply_tile(tile, MR, false);
        }
        store_totals(tile->totals, block, row, rows, column);
    }
}

static void multiply_many_rows(const GemmBlock *block) {
    const BlockFormat *format = block->b;
    Tile tile = {block->scratch, .chunks = divide_up(block->k, CHUNK)};
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        const char *panel = block_at(format, block->b_row, block->b_column + column);
        Place place = {0, format->codes_offset};
        int64_t chunk = 0;
        do {
            const bool accumulates = block->accumulates || chunk > 0;
            tile.end = expand(block, panel, &chunk, &place);
            tile.upcoming =
                panel +
                (chunk < tile.chunks ? place.block : format->block_count * format->block_bytes);
            multiply_part(block, &tile, column, accumulates);
        } while (chunk < tile.chunks);
    }
}

static GemmLayout measure(const GemmSource *source) {
    GemmLayout layout = KERNEL_NAME(measure_blocks)(source);
    layout.scratch_bytes = EXPANDED_CHUNKS * sizeof(Expanded);
    return layout;
}

/* Both ways add the same terms in the same order. */
static void multiply(const GemmBlock *block) {
    (block->rows <= FEW_ROWS ? multiply_few_rows : multiply_many_rows)(block);
    gemm_apply_epilogue(&KERNEL_NAME(gemm_float32), *block);
}

const GemmKernel KERNEL_NAME(gemm_block_int8) = {.name = "int8 GEMM, block-quantised weights",
                                                 .type = ONNXRUN_FLOAT32,
                                                 .c_type = ONNXRUN_FLOAT32,
                                                 .group = 1,
                                                 .lanes = LANES,
                                                 .mr = MR,
                                                 .accepts = accepts,
                                                 .measure = measure,
                                                 .pack_b = KERNEL_NAME(pack_blocks),
                                                 .multiply = multiply,
                                                 .packed_a_bytes = packed_a_bytes,
                                                 .pack_a = pack_a,
                                                 .read_column = KERNEL_NAME(read_block_column)};

#else

const GemmKernel KERNEL_NAME(gemm_block_int8) = {0};

#endif
