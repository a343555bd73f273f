/* Products by 8-bit blocks, with A rounded to int16: 256 times finer than to bytes, and nearly as
 * fast where the processor has no dot product of those.
 *
 * Each row of A has a scale for each block of B. With q its codes and c those of B,
 *
 *   block of the result = scale of B * scale of A * (sum(q c) - zero point * sum(q)),
 *
 * and the difference is exact in int32. Winograd's identity for inner products,
 *
 *   q0 c0 + q1 c1 = (q0 + c1) (q1 + c0) - q0 q1 - c0 c1,
 *
 * trades half of the multiplications for additions, of which a processor starts more. Its last two
 * terms are summed while packing. It holds in integers that wrap, so it loses nothing. */
#include "kernels/gemm/expand.h"
#include "kernels/gemm/formats/block_quantized.h"
#include "kernels/gemm/powers.h"
#include "kernels/isa/integer_products.h"

enum {
    MR = 4,
    LARGEST_CODE = INT16_MAX - UINT8_MAX - 1, /* of A: one of B can be added, after any rounding */
    LARGEST_BLOCK = 256,                      /* whose sums fit int32 */
};

typedef uint16_t Halves __attribute__((vector_size(VECTOR_BYTES)));

/* The flag says that the zero points are whole. As floats they keep the codes aligned. */
static bool accepts(const GemmSource *source) {
    const BlockQuantization *given = source->quantization;
    return given && source->flags & GEMM_MAY_ROUND_TO_INT16 && given->bits == 8 &&
           given->block_size <= LARGEST_BLOCK && given->zero_type == ONNXRUN_FLOAT32 &&
           given->scale_type == ONNXRUN_FLOAT32;
}

/* ---- Packing B ------------------------------------------------------------------------------- */

/* A cache line says where the blocks start. They are packed as for block_quantized.c; before them
 * lie the sums of c0 c1, for each panel, block and column. */
static int64_t blocks_offset(const GemmSource *source) {
    const int64_t blocks = divide_up(source->k, source->quantization->block_size);
    const int64_t sums = round_up(source->columns, PANEL) * blocks;
    return CACHE_LINE + round_up(sums * (int64_t)sizeof(uint32_t), CACHE_LINE);
}

static const BlockFormat *blocks_of(const void *packed) {
    return (const BlockFormat *)((const char *)packed + *(const int64_t *)packed);
}

static GemmLayout measure(const GemmSource *source) {
    const GemmLayout blocks = KERNEL_NAME(measure_blocks)(source);
    return (GemmLayout){saturating_add(blocks.bytes, blocks_offset(source)), blocks.k_unit};
}

static bool pack_b(const GemmSource *source, void *packed) {
    *(int64_t *)packed = blocks_offset(source);
    const BlockFormat *format = blocks_of(packed);
    KERNEL_NAME(pack_blocks)(source, (void *)format);
    const char *block = block_at(format, 0, 0);
    char *to = (char *)packed + CACHE_LINE;
    for (int64_t left = divide_up(source->columns, PANEL) * format->block_count; left > 0;
         left--, block += format->block_bytes) {
        for (int side = 0; side < 2; side++, to += VECTOR_BYTES) {
            BitsVector sums = {0};
            for (int64_t at = format->codes_offset; at < format->block_bytes;
                 at += 2 * VECTOR_BYTES) {
                const Halves codes = (Halves)vector_load(block + at + side * VECTOR_BYTES);
                sums = pairs_multiply_add((BitsVector)(codes & UINT8_MAX), (BitsVector)(codes >> 8),
                                          sums);
            }
            vector_store(to, (Vector)sums);
        }
    }
    return true;
}

/* ---- Packing A ------------------------------------------------------------------------------- */

/* The part of a row that meets one block. A word of B holds four codes, whose even and odd ones are
 * widened apart; so the codes here are in the order 0, 2, 1, 3. */
typedef struct Chunk {
    float scale;
    uint32_t sum, sum_of_pairs; /* of q, and of q0 q1 */
    uint32_t words[];
} Chunk;

static int64_t chunk_bytes(int64_t block_size) {
    return (int64_t)sizeof(Chunk) + block_size * (int64_t)sizeof(int16_t);
}

/* Whatever the size of the blocks, which is a multiple of 16. */
static int64_t packed_a_bytes(int64_t rows, int64_t k) {
    return rows * divide_up(k + LARGEST_BLOCK, 16) * chunk_bytes(16);
}

static void quantize_chunk(Chunk *chunk, const float *from, int64_t count, int64_t block_size) {
    /* The bits of magnitudes are in their order, and those of NaN are the largest. */
    IntVector largest = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        const Vector x =
            magnitude_of(vector_load_first(from + at, (int)minimum(count - at, LANES)));
        largest = (IntVector)vector_select((IntVector)x > largest, x, (Vector)largest);
    }
    const bool is_finite = !mask_any(~((Vector)largest < __builtin_inff()));
    /* A chunk too small to invert has underflowed. */
    const Vector scale =
        vector_at_least(vector_max_lanes((Vector)largest) / LARGEST_CODE, 0x1p-126F);
    const Vector inverse = 1 / scale;
    const IntVector lanes = vector_lane_numbers();
    const IntVector order = (lanes & ~3) | (lanes & 1) << 1 | (lanes & 2) >> 1;
    count = is_finite ? count : 0;
    BitsVector sums = {0};
    BitsVector pairs = {0};
    for (int64_t at = 0; at < block_size; at += LANES) {
        const Vector x = at + LANES <= count ? vector_load(from + at)
                                             : vector_load_first(from + minimum(at, count),
                                                                 (int)maximum(count - at, 0));
        const IntVector codes =
            __builtin_convertvector(vector_round(vector_permute(x, order) * inverse), IntVector);
        elements_store_first(2, chunk->words + at / 2, codes, LANES);
        sums += (BitsVector)codes;
        pairs += (BitsVector)(codes * (IntVector)vector_swap_lanes((Vector)codes, 2));
    }
    *chunk = (Chunk){is_finite ? scale[0] : __builtin_nanf("")};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) {
        chunk->sum += sums[lane];
        chunk->sum_of_pairs += lane & 2 ? 0 : pairs[lane];
    }
}

/* The rows of one block lie together. */
static void pack_a(const GemmBlock *block, void *packed) {
    const int64_t size = blocks_of(block->b)->block_size;
    char *chunk = packed;
    for (int64_t done = 0; done < block->k; done += size) {
        for (int64_t row = 0; row < block->rows; row++, chunk += chunk_bytes(size)) {
            quantize_chunk((Chunk *)chunk, (const float *)block->a + row * block->a_stride + done,
                           minimum(block->k - done, size), size);
        }
    }
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

/* Where some rows by one panel have got to. */
typedef struct Tile {
    const char *block, *pair_sums, *a;
    int64_t a_stride, block_bytes;
} Tile;

/* Four codes of each column, which meet two words of each row. */
KERNEL_INLINE void add_step(BitsVector sums[][2], const char *codes, const char *words,
                            int64_t stride, const int rows) {
    const Halves both[] = {(Halves)load_codes(codes), (Halves)vector_load(codes + VECTOR_BYTES)};
    const Halves evens[] = {both[0] & UINT8_MAX, both[1] & UINT8_MAX};
    const Halves odds[] = {both[0] >> 8, both[1] >> 8};
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const uint32_t *own = (const uint32_t *)(words + row * stride);
        const Halves even = (Halves)(own[0] + (BitsVector){0});
        const Halves odd = (Halves)(own[1] + (BitsVector){0});
        UNROLLED
        for (int side = 0; side < 2; side++) {
            sums[row][side] = pairs_multiply_add((BitsVector)(even + odds[side]),
                                                 (BitsVector)(odd + evens[side]), sums[row][side]);
        }
    }
}

KERNEL_INLINE void add_block(Vector totals[][2], Tile tile, const int rows) {
    const char *words = tile.a + sizeof(Chunk);
    BitsVector sums[MR][2];
    UNROLLED
    for (int index = 0; index < 2 * rows; index++) {
        const Chunk *chunk = (const Chunk *)(tile.a + index / 2 * tile.a_stride);
        sums[index / 2][index % 2] =
            -chunk->sum_of_pairs -
            (BitsVector)vector_load(tile.pair_sums + index % 2 * VECTOR_BYTES);
    }
    /* The scales and the zero points come first. */
    for (const char *codes = tile.block + 4 * VECTOR_BYTES;
         codes < tile.block + tile.block_bytes;) {
        add_step(sums, codes, words, tile.a_stride, rows);
        add_step(sums, codes + 2 * VECTOR_BYTES, words + 2 * sizeof(uint32_t), tile.a_stride, rows);
        codes += 4 * VECTOR_BYTES;
        words += 4 * sizeof(uint32_t);
    }
    UNROLLED
    for (int side = 0; side < 2; side++) {
        const Vector scales = vector_load(tile.block + side * VECTOR_BYTES);
        const BitsVector zeros = (BitsVector) __builtin_convertvector(
            vector_load(tile.block + (2 + side) * VECTOR_BYTES), IntVector);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            const Chunk *chunk = (const Chunk *)(tile.a + row * tile.a_stride);
            const IntVector exact = (IntVector)(sums[row][side] - zeros * chunk->sum);
            totals[row][side] = vector_multiply_add(__builtin_convertvector(exact, Vector) * scales,
                                                    vector_splat(chunk->scale), totals[row][side]);
        }
    }
}

KERNEL_INLINE void multiply_tile(const GemmBlock *block, Tile tile, float *c, int64_t column,
                                 const int rows) {
    Vector totals[MR][2];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        __builtin_prefetch(c + row * block->c_stride + column);
        totals[row][0] = totals[row][1] = (Vector){0};
    }
    for (int64_t left = block->k; left > 0; left -= blocks_of(block->b)->block_size) {
        add_block(totals, tile, rows);
        tile.block += tile.block_bytes;
        tile.pair_sums += 2 * VECTOR_BYTES;
        tile.a += block->rows * tile.a_stride;
    }
    const float *bias = block->epilogue.bias;
    const int64_t c_stride = block->c_stride;
    const bool accumulates = block->accumulates;
    for (int side = 0; side < 2 && column < block->columns; side++, column += LANES) {
        const int count = (int)minimum(block->columns - column, LANES);
        const Vector addend = bias ? vector_load_first(bias + column, count) : (Vector){0};
        UNROLLED
        for (int row = 0; row < rows; row++) {
            float *to = c + row * c_stride + column;
            const Vector before = accumulates ? vector_load_first(to, count) : (Vector){0};
            vector_store_first(to, before + totals[row][side] + addend, count);
        }
    }
}

static void multiply(const GemmBlock *block) {
    const BlockFormat *format = blocks_of(block->b);
    const int64_t first =
        block->b_column / PANEL * format->block_count + block->b_row / format->block_size;
    Tile tile = {block_at(format, block->b_row, block->b_column),
                 (const char *)block->b + CACHE_LINE + first * 2 * VECTOR_BYTES, NULL,
                 chunk_bytes(format->block_size), format->block_bytes};
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        for (int64_t row = 0, rows = 0; row < block->rows; row += rows) {
            float *c = (float *)block->c + row * block->c_stride;
            rows = block->rows - row >= MR ? MR : 1;
            tile.a = (const char *)block->a + row * tile.a_stride;
            rows == MR ? multiply_tile(block, tile, c, column, MR)
                       : multiply_tile(block, tile, c, column, 1);
        }
        tile.block += format->block_count * tile.block_bytes;
        tile.pair_sums += format->block_count * 2 * VECTOR_BYTES;
    }
    if (block->epilogue.addend || block->epilogue.clamps) {
        GemmBlock rest = *block;
        rest.epilogue.bias = NULL;
        gemm_apply_epilogue(&KERNEL_NAME(gemm_float32), rest);
    }
}

const GemmKernel KERNEL_NAME(gemm_block_int16) = {"int16 GEMM, block-quantised weights",
                                                  ONNXRUN_FLOAT32,
                                                  ONNXRUN_FLOAT32,
                                                  1,
                                                  LANES,
                                                  MR,
                                                  accepts,
                                                  measure,
                                                  pack_b,
                                                  multiply,
                                                  packed_a_bytes,
                                                  pack_a};
