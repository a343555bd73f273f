/* Products by 4- and 8-bit blocks on the processor's integer dot products, for models that allow A
 * to be rounded to int8. B is packed as for block_quantized.c, and serves one row as well as many.
 *
 * A is quantised in chunks of 32, each with a scale of its own. With q its codes and c those of B,
 *
 *   chunk of the result = scale of B * (scale of A * sum(q c) - zero point * scale of A * sum(q)).
 *
 * 8-bit codes are multiplied a nibble at a time, except with AVX-512: AVX2's product of bytes
 * would saturate, and Arm's takes signed ones. */
#include "kernels/gemm/expand.h"
#include "kernels/gemm/formats/block_quantized.h"
#include "kernels/gemm/powers.h"
#include "kernels/isa/integer_products.h"

#ifdef NIBBLE_FEATURE

enum {
    CHUNK = 32,
    STEPS = CHUNK / 4,
    MR = VECTOR_REGISTERS / 4,
    /* Of a code, at a time. */
    MULTIPLIED_BITS = VECTOR_BYTES == 64 ? 8 : 4,
};

/* With 4-bit weights, each eight codes are in the order in which their nibbles come out of a word:
 * the even ones, and then the odd ones. */
typedef struct Chunk {
    uint32_t steps[STEPS];
    float scale, scaled_sum;
} Chunk;

static bool accepts(const GemmSource *source) {
    const BlockQuantization *given = source->quantization;
    return given && source->flags & GEMM_MAY_QUANTIZE_A && given->bits >= 4 &&
           given->block_size % CHUNK == 0 && machine_has(NIBBLE_FEATURE);
}

static int64_t packed_a_bytes(int64_t rows, int64_t k) {
    return rows * divide_up(k, CHUNK) * (int64_t)sizeof(Chunk);
}

KERNEL_INLINE void quantize_chunk(Chunk *chunk, const float *from, int count, bool has_nibbles) {
    Vector values[CHUNK / LANES];
    Vector largest = {0};
    Vector poison = {0}; /* NaN if any is not finite */
    UNROLLED
    for (int part = 0; part < CHUNK / LANES; part++) {
        values[part] = vector_load_first(from + minimum(part * LANES, count),
                                         (int)clamp(count - part * LANES, 0, LANES));
        largest = vector_larger(magnitude_of(values[part]), largest);
        poison = vector_multiply_add(values[part], (Vector){0}, poison);
    }
    /* A chunk too small to invert has underflowed. */
    const Vector scale = vector_at_least(vector_max_lanes(largest) / INT8_MAX, 0x1p-126F);
    const Vector inverse = 1 / scale;
    Vector sum = poison;
    const IntVector lanes = vector_lane_numbers();
    UNROLLED
    for (int part = 0; part < CHUNK / LANES; part++) {
        const IntVector places = lanes + part % 2 * LANES;
        const IntVector nibble_order = places / 8 * 8 + places % 4 * 2 + places / 4 % 2;
        const Vector own =
            has_nibbles ? vector_permute_two(values[part & ~1], values[part | 1], nibble_order)
                        : values[part];
        const Vector rounded = vector_round(own * inverse);
        bytes_store_first((char *)chunk->steps + part * LANES,
                          __builtin_convertvector(
                              vector_select(rounded == rounded, rounded, (Vector){0}), IntVector),
                          LANES);
        sum += rounded;
    }
    chunk->scale = scale[0];
    chunk->scaled_sum = scale[0] * vector_sum_lanes(sum)[0];
}

static void pack_a(const GemmBlock *block, void *packed) {
    const bool has_nibbles = ((const BlockFormat *)block->b)->bits == 4;
    Chunk *chunk = packed;
    for (int64_t row = 0; row < block->rows; row++) {
        const float *from = (const float *)block->a + row * block->a_stride;
        for (int64_t done = 0; done < block->k; done += CHUNK, chunk++) {
            if (done + CHUNK <= block->k) {
                quantize_chunk(chunk, from + done, CHUNK, has_nibbles);
            } else {
                quantize_chunk(chunk, from + done, (int)minimum(block->k - done, CHUNK),
                               has_nibbles);
            }
        }
    }
}

/* Some rows by one panel. */
typedef struct Tile {
    BlockFormat format;
    const char *blocks;
    const Chunk *a;
    int64_t chunks; /* in each row */
    Vector totals[MR][2];
} Tile;

/* Sets `sums` to the products of one chunk of each row with nibbles of B: with 4-bit codes all of
 * them, and with 8-bit codes those from bit `shift` on. */
KERNEL_INLINE void multiply_nibbles(BitsVector sums[][2], const char *codes, const Chunk *a,
                                    int64_t chunks, const int shift, const int bits,
                                    const int rows) {
    UNROLLED
    for (int index = 0; index < 2 * rows; index++) {
        sums[index / 2][index % 2] = (BitsVector){0};
    }
    UNROLLED
    for (int step = 0; step < STEPS; step++) {
        const char *words = codes + (bits == 4 ? step / 2 : step) * 2 * VECTOR_BYTES;
        BitsVector nibbles[2];
        UNROLLED
        for (int side = 0; side < 2; side++) {
            const bool starts_line =
                side * VECTOR_BYTES % CACHE_LINE == 0 && shift == 0 && (bits == 8 || step % 2 == 0);
            const char *own = words + side * VECTOR_BYTES;
            nibbles[side] = (starts_line ? load_codes(own) : (BitsVector)vector_load(own)) >>
                                (bits == 4 ? step % 2 * 4 : shift) &
                            (bits == 4 || MULTIPLIED_BITS == 4 ? 0x0f0f0f0f : ~0U);
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            const BitsVector inputs = a[row * chunks].steps[step] + (BitsVector){0};
            sums[row][0] = nibbles_multiply_add(nibbles[0], inputs, sums[row][0]);
            sums[row][1] = nibbles_multiply_add(nibbles[1], inputs, sums[row][1]);
        }
    }
}

KERNEL_INLINE void add_chunk(Vector totals[][2], const Tile *tile, const char *block,
                             const char *codes, const Chunk *a, const int bits, const int rows) {
    UNROLLED
    for (int shift = 0; shift < bits; shift += MULTIPLIED_BITS) {
        BitsVector sums[MR][2];
        multiply_nibbles(sums, codes, a, tile->chunks, shift, bits, rows);
        UNROLLED
        for (int side = 0; side < 2; side++) {
            const Vector scales = block_scales(&tile->format, block, side) * (float)(1 << shift);
            const Vector offsets = -scales * block_zero_points(&tile->format, block, side);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                const Chunk *own = a + row * tile->chunks;
                const Vector sum = __builtin_convertvector(nibbles_total(sums[row][side]), Vector);
                const Vector before =
                    shift ? totals[row][side]
                          : vector_multiply_add(offsets, vector_splat(own->scaled_sum),
                                                totals[row][side]);
                totals[row][side] = vector_multiply_add(sum, scales * own->scale, before);
            }
        }
    }
}

KERNEL_INLINE void multiply_tile(Tile *tile, const int bits, const int rows) {
    const char *block = tile->blocks;
    const char *codes = block + tile->format.codes_offset;
    Vector totals[MR][2];
    UNROLLED
    for (int index = 0; index < 2 * rows; index++) {
        totals[index / 2][index % 2] = (Vector){0};
    }
    for (const Chunk *a = tile->a; a < tile->a + tile->chunks; a++) {
        add_chunk(totals, tile, block, codes, a, bits, rows);
        codes += CHUNK * PANEL * bits / 8;
        if (codes == block + tile->format.block_bytes) {
            block = codes;
            codes += tile->format.codes_offset;
        }
    }
    UNROLLED
    for (int index = 0; index < 2 * rows; index++) {
        tile->totals[index / 2][index % 2] = totals[index / 2][index % 2];
    }
}

#define DEFINE_TILE(name, rows)                                                                    \
    static void name(Tile *tile) {                                                                 \
        tile->format.bits == 4 ? multiply_tile(tile, 4, rows) : multiply_tile(tile, 8, rows);      \
    }

DEFINE_TILE(one_row, 1)
DEFINE_TILE(half_tile, MR / 2)
DEFINE_TILE(whole_tile, MR)

static void store_tile(const Tile *tile, const GemmBlock *block, int64_t first, int64_t rows,
                       int64_t column) {
    for (int side = 0; side < 2 && column < block->columns; side++, column += LANES) {
        const int count = (int)minimum(block->columns - column, LANES);
        for (int64_t row = 0; row < rows; row++) {
            float *c = (float *)block->c + (first + row) * block->c_stride + column;
            const Vector before = block->accumulates ? vector_load_first(c, count) : (Vector){0};
            vector_store_first(c, before + tile->totals[row][side], count);
        }
    }
}

static void multiply(const GemmBlock *block) {
    Tile tile;
    tile.format = *(const BlockFormat *)block->b;
    tile.chunks = divide_up(block->k, CHUNK);
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        tile.blocks = block_at(block->b, block->b_row, block->b_column + column);
        for (int64_t row = 0, rows = 0; row < block->rows; row += rows) {
            rows = block->rows - row >= MR ? MR : block->rows - row >= MR / 2 ? MR / 2 : 1;
            tile.a = (const Chunk *)block->a + row * tile.chunks;
            (rows == MR ? whole_tile : rows == 1 ? one_row : half_tile)(&tile);
            store_tile(&tile, block, row, rows, column);
        }
    }
    gemm_apply_epilogue(&KERNEL_NAME(gemm_float32), *block);
}

const GemmKernel KERNEL_NAME(gemm_block_int8) = {"int8 GEMM, block-quantised weights",
                                                 ONNXRUN_FLOAT32,
                                                 ONNXRUN_FLOAT32,
                                                 1,
                                                 LANES,
                                                 MR,
                                                 accepts,
                                                 KERNEL_NAME(measure_blocks),
                                                 KERNEL_NAME(pack_blocks),
                                                 multiply,
                                                 packed_a_bytes,
                                                 pack_a};

#else

const GemmKernel KERNEL_NAME(gemm_block_int8) = {0};

#endif
