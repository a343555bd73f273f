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
#include "kernels/vector/streams.h"

#ifdef NIBBLE_FEATURE

enum {
    CHUNK = 32,
    STEPS = CHUNK / 4,
    MIDDLE = 8, /* of 4-bit codes */
    /* With 32 registers, both the sums and the totals of a tile stay in them. */
    MR = VECTOR_REGISTERS == 32 ? 6 : 4,
    /* Of a code, at a time. */
    MULTIPLIED_BITS = VECTOR_BYTES == 64 ? 8 : 4,
    /* Up to so many rows, reading B sets the pace, and it is multiplied where it lies. */
    FEW_ROWS = 7,
    STREAMS = 4, /* where the processor wants several */
    PREFETCHED_PER_STREAM = 16 * VECTOR_BYTES,
    /* So many expanded chunks stay in the first-level cache. */
    EXPANDED_CHUNKS = 24,
    /* For each of them, by each tile. Two tiles fetch as much as 4-bit chunks take. */
    PREFETCHED_LINES = VECTOR_BYTES / 16 + 1,
    /* Packed A is small, so a call can take more of K than the engine would give it. */
    LONGEST_K = 2048,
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

/* A is packed in tiles of rows, each chunk by chunk. Zeros fill the last tile. */
static int64_t tile_rows(int64_t rows) { return rows <= FEW_ROWS ? rows : MR; }

static int64_t packed_a_bytes(int64_t rows, int64_t k) {
    return (rows + MR) * divide_up(k, CHUNK) * (int64_t)sizeof(Chunk);
}

KERNEL_INLINE Vector in_nibble_order(const float *from, int part) {
    const IntVector places = vector_lane_numbers() + part % 2 * LANES;
    const IntVector order = places / 8 * 8 + places % 4 * 2 + places / 4 % 2;
    return LANES >= 8 ? vector_permute(vector_load(from + part * LANES), order)
                      : vector_permute_two(vector_load(from + (part & ~1) * LANES),
                                           vector_load(from + (part | 1) * LANES), order);
}

KERNEL_INLINE IntVector larger(IntVector a, IntVector b) {
    for (int lane = 0; lane < LANES; lane++) {
        a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    }
    return a;
}

/* Lane i gets the largest lane of given[i], or else the sum of them. */
KERNEL_INLINE IntVector fold_each(const IntVector given[LANES], const bool adds) {
    const IntVector evens = 2 * vector_lane_numbers();
    Vector tree[2 * LANES];
    UNROLLED
    for (int index = 2 * LANES - 1; index >= LANES; index--) {
        tree[index] = (Vector)given[index - LANES];
    }
    UNROLLED
    for (int index = LANES - 1; index > 0; index--) {
        const Vector *below = tree + 2 * index;
        const IntVector a = (IntVector)vector_permute_two(below[0], below[1], evens);
        const IntVector b = (IntVector)vector_permute_two(below[0], below[1], evens + 1);
        tree[index] = adds ? (Vector)((BitsVector)a + (BitsVector)b) : (Vector)larger(a, b);
    }
    return (IntVector)tree[1];
}

/* Returns lanes that add up to the sum of the codes. */
KERNEL_INLINE IntVector quantize_chunk(Chunk *chunk, const float *from, float inverse,
                                       bool has_nibbles) {
    enum { PARTS = CHUNK / LANES, BYTES = CHUNK < VECTOR_BYTES ? CHUNK : VECTOR_BYTES };
    IntVector sums = {0};
    UNROLLED
    for (int first = 0; first < PARTS; first += 4) {
        Vector scaled[4] = {0};
        UNROLLED
        for (int part = first; part < minimum(first + 4, PARTS); part++) {
            scaled[part - first] =
                (has_nibbles ? in_nibble_order(from, part) : vector_load(from + part * LANES)) *
                inverse;
        }
        const BitsVector zeros = {0};
        const BitsVector codes = bytes_from_floats(scaled, zeros + 0x00800080, zeros) ^ 0x80808080;
        memcpy((char *)chunk->steps + first * LANES, &codes, BYTES);
        sums += nibbles_total(nibbles_multiply(zeros + 0x01010101, codes));
    }
    return sums;
}

/* Up to LANES chunks, `step` apart. Each has a lane, since work across lanes is slow. */
static void quantize_chunks(Chunk *chunks, int64_t step, const float *from, int64_t count,
                            bool has_nibbles, IntVector *room) {
    /* The bits of magnitudes are in their order, and those of NaN are the largest. */
    for (int64_t index = 0; index < count; index++) {
        IntVector largest = {0};
        UNROLLED
        for (int at = 0; at < CHUNK; at += LANES) {
            largest =
                larger((IntVector)magnitude_of(vector_load(from + index * CHUNK + at)), largest);
        }
        room[index] = largest;
    }
    const Vector largest = (Vector)fold_each(room, false);
    /* A chunk too small to invert has underflowed. */
    const Vector scales = vector_select(
        largest < INFINITY, vector_at_least(largest / INT8_MAX, 0x1p-126F), vector_splat(NAN));
    const Vector inverses = 1 / scales;
    for (int64_t index = 0; index < count; index++, from += CHUNK) {
        __builtin_prefetch(from + 2 * LANES * CHUNK);
        __builtin_prefetch(from + 2 * LANES * CHUNK + CHUNK / 2);
        room[index] = quantize_chunk(chunks + index * step, from, inverses[index], has_nibbles);
    }
    const Vector offsets =
        -MIDDLE * scales * __builtin_convertvector(fold_each(room, true), Vector);
    for (int64_t index = 0; index < count; index++) {
        chunks[index * step].scale = scales[index];
        chunks[index * step].offset = offsets[index];
    }
}

static void pack_a(const GemmBlock *block, void *packed) {
    const bool has_nibbles = ((const BlockFormat *)block->b)->bits == 4;
    const int64_t height = tile_rows(block->rows);
    const int64_t whole = block->k / CHUNK;
    const int64_t tile = height * divide_up(block->k, CHUNK);
    IntVector room[LANES] = {0};
    if (block->rows > FEW_ROWS && block->rows % MR) {
        memset((Chunk *)packed + block->rows / MR * tile, 0, tile * sizeof(Chunk));
    }
    for (int64_t row = 0; row < block->rows; row++) {
        const float *from = (const float *)block->a + row * block->a_stride;
        Chunk *chunks = (Chunk *)packed + row / height * tile + row % height;
        for (int64_t done = 0; done < whole; done += LANES) {
            quantize_chunks(chunks + done * height, height, from + done * CHUNK,
                            minimum(whole - done, LANES), has_nibbles, room);
        }
        if (block->k % CHUNK) {
            float padded[CHUNK] = {0};
            memcpy(padded, from + whole * CHUNK, block->k % CHUNK * sizeof *from);
            quantize_chunks(chunks + whole * height, height, padded, 1, has_nibbles, room);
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
KERNEL_INLINE void load_totals(Vector totals[][2], const GemmBlock *block, int64_t first,
                               int64_t rows, int64_t column) {
    for (int64_t row = 0; row < rows; row++) {
        const float *c = (const float *)block->c + (first + row) * block->c_stride + column;
        if (column + PANEL <= block->columns) {
            totals[row][0] = vector_load(c);
            totals[row][1] = vector_load(c + LANES);
        } else {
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
    int64_t chunks, height; /* of A */
    Vector totals[STREAMS][2][2];
} Streams;

KERNEL_INLINE void add_chunk(Vector totals[][2], const BlockFormat *format, const char *block,
                             const char *codes, const Streams *streams, const Chunk *a,
                             const int rows) {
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
                multiply_step(sums[row], weights, a + row, step);
            }
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            add_terms(totals[row], sums[row], &factors, a + row, is_symmetric(format));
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
    const int64_t height = streams->height;
    const int64_t count = streams->count;
    const int64_t distance = streams->distance;
    Place place = {0, format.codes_offset};
    for (const Chunk *a = streams->a, *end = a + streams->chunks * height; a < end; a += height) {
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
    const bool several = reads_several_streams();
    const int64_t share = round_up(divide_up(block->columns, several ? STREAMS : 1), PANEL);
    Streams streams = {*format,
                       block_at(format, block->b_row, block->b_column),
                       .distance = share / PANEL * panel_bytes,
                       .ahead = several ? PREFETCHED_PER_STREAM : PREFETCH_LONE_BYTES,
                       .chunks = divide_up(block->k, CHUNK),
                       .height = block->rows};
    for (int64_t first = 0; first < share; first += PANEL, streams.first += panel_bytes) {
        streams.count = divide_up(block->columns - first, share);
        for (int64_t row = 0; row < block->rows; row += 2) {
            const int64_t rows = minimum(block->rows - row, 2);
            streams.a = (const Chunk *)block->a + row;
            for (int64_t stream = 0; stream < streams.count; stream++) {
                memset(streams.totals[stream], 0, sizeof *streams.totals);
                load_totals(streams.totals[stream], block, row, block->accumulates ? rows : 0,
                            first + stream * share);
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
    int64_t chunk; /* where those of A start in a tile */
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
            to->chunk = *chunk * MR;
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

/* A piece of one panel, as it is expanded. */
typedef struct Piece {
    const Expanded *begin, *end;
    int64_t column;
    bool accumulates;
    const char *upcoming; /* weights to prefetch */
} Piece;

/* `c` has whole rows. */
KERNEL_INLINE void multiply_tile(const Piece *piece, const Chunk *tile, float *c, int64_t stride,
                                 const char *upcoming, const bool symmetric) {
    Vector totals[MR][2];
    UNROLLED
    for (int index = 0; index < 2 * MR; index++) {
        const float *place = c + index / 2 * stride + index % 2 * LANES;
        totals[index / 2][index % 2] = piece->accumulates ? vector_load(place) : (Vector){0};
        __builtin_prefetch(place + MR * stride);
    }
    for (const Expanded *b = piece->begin, *end = piece->end; b < end; b++) {
        const Chunk *a = tile + b->chunk;
        KEEP_IN_REGISTER(a);
        BitsVector sums[MR][2];
        UNROLLED
        for (int line = 0; line < PREFETCHED_LINES; line++, upcoming += CACHE_LINE) {
            __builtin_prefetch(upcoming, 0, 2);
        }
        UNROLLED
        for (int index = 0; index < STEPS * MR; index++) {
            multiply_step(sums[index % MR], b->steps[index / MR], a + index % MR, index / MR);
        }
        const Factors factors = b->factors;
        UNROLLED
        for (int row = 0; row < MR; row++) {
            add_terms(totals[row], sums[row], &factors, a + row, symmetric);
        }
    }
    UNROLLED
    for (int index = 0; index < 2 * MR; index++) {
        vector_store(c + index / 2 * stride + index % 2 * LANES, totals[index / 2][index % 2]);
    }
}

static void multiply_piece(const GemmBlock *block, const Piece *piece) {
    const BlockFormat *format = block->b;
    const int64_t chunks = divide_up(block->k, CHUNK);
    const int64_t fetched =
        (piece->end - piece->begin) * PREFETCHED_LINES * CACHE_LINE; /* by each tile */
    const int64_t last_fetch =
        (piece->end - piece->begin) * CHUNK * PANEL * format->bits / 8 - fetched / 2;
    Vector edge[MR][2] = {0};
    for (int64_t row = 0; row < block->rows; row += MR) {
        const int64_t rows = minimum(block->rows - row, MR);
        const bool is_whole = rows == MR && piece->column + PANEL <= block->columns;
        float *c =
            is_whole ? (float *)block->c + row * block->c_stride + piece->column : (float *)edge;
        const int64_t stride = is_whole ? block->c_stride : PANEL;
        const Chunk *a = (const Chunk *)block->a + row * chunks;
        const char *upcoming = piece->upcoming + minimum(row / MR * fetched, last_fetch);
        load_totals(edge, block, row, !is_whole && piece->accumulates ? rows : 0, piece->column);
        is_symmetric(format) ? multiply_tile(piece, a, c, stride, upcoming, true)
                             : multiply_tile(piece, a, c, stride, upcoming, false);
        store_totals(edge, block, row, is_whole ? 0 : rows, piece->column);
    }
}

static void multiply_many_rows(const GemmBlock *block) {
    const BlockFormat *format = block->b;
    const int64_t chunks = divide_up(block->k, CHUNK);
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        const char *panel = block_at(format, block->b_row, block->b_column + column);
        Place place = {0, format->codes_offset};
        int64_t chunk = 0;
        do {
            Piece piece = {block->scratch, NULL, column, block->accumulates || chunk > 0};
            piece.end = expand(block, panel, &chunk, &place);
            piece.upcoming =
                panel + (chunk < chunks ? place.block : format->block_count * format->block_bytes);
            multiply_piece(block, &piece);
        } while (chunk < chunks);
    }
}

static GemmLayout measure(const GemmSource *source) {
    GemmLayout layout = KERNEL_NAME(measure_blocks)(source);
    const int64_t k = maximum(source->k, 1);
    layout.k_unit =
        round_up(divide_up(k, divide_up(k, LONGEST_K)), source->quantization->block_size);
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
