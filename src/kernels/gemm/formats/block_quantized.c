/* Float32 products by block-quantised weights, which become floats only in registers or in cache.
 *
 * Decoding needs no conversion: a code at the top of the mantissa of 2^bits is the float 2^bits +
 * code, so one subtraction takes off both that and the zero point. */
#include "kernels/gemm/formats/block_quantized.h"

#include "kernels/gemm/expand.h"

enum {
    MANTISSA_BITS = 23,
    EXPONENT_BIAS = 127,
    /* Up to so many rows, decoding the weights for each is quicker than storing them. */
    GEMV_ROWS = 3,
    /* So many rows of an expanded panel stay in the first-level cache. */
    EXPANDED_ROWS = 256,
};

/* ---- Packing --------------------------------------------------------------------------------- */

static int64_t expanded_rows(const BlockFormat *format) {
    return maximum(EXPANDED_ROWS / format->block_size, 1) * format->block_size;
}

static BlockFormat describe(const GemmSource *source) {
    const BlockQuantization *given = source->quantization;
    BlockFormat format = {given->bits, given->scale_type, given->zero_type, given->block_size,
                          divide_up(source->k, given->block_size)};
    format.zeros_offset = PANEL * type_size(format.scale_type);
    format.codes_offset =
        format.zeros_offset + (format.zero_type ? PANEL * type_size(format.zero_type) : 0);
    format.block_bytes = format.codes_offset + PANEL * format.block_size * format.bits / 8;
    return format;
}

GemmLayout KERNEL_NAME(measure_blocks)(const GemmSource *source) {
    const BlockFormat format = describe(source);
    const int64_t blocks =
        saturating_multiply(divide_up(source->columns, PANEL), format.block_count);
    return (GemmLayout){saturating_add(CACHE_LINE, saturating_multiply(blocks, format.block_bytes)),
                        expanded_rows(&format), expanded_bytes(expanded_rows(&format))};
}

/* Moves item `index` of each of `count` columns, which have `items` each, side by side. */
KERNEL_INLINE void gather_items(char *to, const char *columns, int64_t count, int64_t items,
                                int64_t index, const int64_t size) {
    for (int64_t column = 0; column < count; column++) {
        memcpy(to + column * size, columns + (column * items + index) * size, size);
    }
}

static void gather_floats(char *to, DataType type, const char *all, int64_t column, int64_t count,
                          int64_t items, int64_t index) {
    const char *columns = all + column * items * float_size(type);
    type == ONNXRUN_FLOAT32 ? gather_items(to, columns, count, items, index, 4)
                            : gather_items(to, columns, count, items, index, 2);
}

static void pack_block(const BlockQuantization *given, const BlockFormat *format, char *to,
                       int64_t block, int64_t column, int64_t count) {
    const int64_t blocks = format->block_count;
    const int64_t words = format->block_size * format->bits / WORD_BITS;
    const int bits = format->bits;
    gather_floats(to, format->scale_type, given->scales, column, count, blocks, block);
    for (int64_t lane = 0; format->zero_type == ONNXRUN_UINT8 && lane < count; lane++) {
        const uint8_t *zeros =
            (const uint8_t *)given->zero_points + (column + lane) * divide_up(blocks * bits, 8);
        to[format->zeros_offset + lane] =
            (char)(zeros[block * bits / 8] >> (block * bits % 8) & ((1 << bits) - 1));
    }
    if (type_in(format->zero_type, TYPES_FLOAT)) {
        gather_floats(to + format->zeros_offset, format->zero_type, given->zero_points, column,
                      count, blocks, block);
    }
    for (int64_t word = 0; word < words; word++) {
        gather_items(to + format->codes_offset + word * 2 * VECTOR_BYTES,
                     (const char *)given->codes + column * blocks * words * 4, count,
                     blocks * words, block * words + word, 4);
    }
}

bool KERNEL_NAME(pack_blocks)(const GemmSource *source, void *packed) {
    const BlockFormat format = *(BlockFormat *)packed = describe(source);
    for (int64_t column = 0; format.block_count && column < source->columns; column += PANEL) {
        char *to = (char *)block_at(packed, 0, column);
        const int64_t count = minimum(source->columns - column, PANEL);
        memset(to, 0, count < PANEL ? format.block_count * format.block_bytes : 0);
        for (int64_t block = 0; block < format.block_count; block++, to += format.block_bytes) {
            pack_block(source->quantization, &format, to, block, column, count);
        }
    }
    return true;
}

void KERNEL_NAME(read_block_column)(const void *packed, int64_t rows, int64_t columns,
                                    int64_t column, float *to) {
    (void)columns;
    const BlockFormat *format = packed;
    const int lane = (int)(column % PANEL);
    for (int64_t first = 0; first < rows; first += format->block_size) {
        const char *block = block_at(packed, first, column);
        const float scale = block_scales(format, block, lane / LANES)[lane % LANES];
        const float zero = block_zero_points(format, block, lane / LANES)[lane % LANES];
        const uint32_t *words = (const uint32_t *)(block + format->codes_offset) + lane;
        for (int64_t row = 0; row < minimum(rows - first, format->block_size); row++) {
            const uint64_t bit = row * format->bits;
            const uint32_t code =
                words[bit / WORD_BITS * PANEL] >> bit % WORD_BITS & ((1U << format->bits) - 1);
            to[first + row] = ((float)code - zero) * scale;
        }
    }
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

typedef struct BlockHeader {
    Vector scales[2], origins[2];
} BlockHeader;

KERNEL_INLINE BlockHeader read_header(const BlockFormat *format, const char *block, int bits) {
    BlockHeader header;
    UNROLLED
    for (int side = 0; side < 2; side++) {
        header.origins[side] = block_zero_points(format, block, side) + (float)(1 << bits);
        header.scales[side] = block_scales(format, block, side);
    }
    return header;
}

/* The code that starts at that bit of each word, less its zero point. */
KERNEL_INLINE Vector decode(BitsVector words, int bit, Vector origins, const int bits) {
    const int place = MANTISSA_BITS - bits;
    BitsVector moved = !__builtin_constant_p(bit < place) ? words >> bit << place
                       : bit < place                      ? words << (place - bit)
                                                          : words >> (bit - place);
    return (Vector)((moved & ((1U << bits) - 1) << place) | (uint32_t)(EXPONENT_BIAS + bits)
                                                                << MANTISSA_BITS) -
           origins;
}

static const void *expand(const GemmBlock *block, float *to) {
    const BlockFormat format = *(const BlockFormat *)block->b;
    const int vectors = block->columns > LANES ? 2 : 1;
    const char *blocks = block_at(block->b, block->b_row, block->b_column);
    for (int64_t left = block->k; left > 0;
         left -= format.block_size, blocks += format.block_bytes) {
        const BlockHeader header = read_header(&format, blocks, format.bits);
        for (const char *codes = blocks + format.codes_offset; codes < blocks + format.block_bytes;
             codes += 2 * VECTOR_BYTES) {
            BitsVector words[] = {load_codes(codes), load_codes(codes + VECTOR_BYTES)};
            for (int bit = 0; bit < WORD_BITS; bit += format.bits, to += vectors * LANES) {
                /* A lone vector is stored last, over the other. */
                UNROLLED
                for (int side = 1; side >= 0; side--) {
                    vector_store(to + side * (vectors - 1) * LANES,
                                 decode(words[side], 0, header.origins[side], format.bits) *
                                     header.scales[side]);
                    words[side] >>= format.bits;
                }
            }
        }
    }
    return NULL;
}

static void multiply(const GemmBlock *block) {
    multiply_expanded(block, expanded_rows(block->b), expand);
}

/* Takes `together` codes of each word at a time, in turns between two sums. */
KERNEL_INLINE void multiply_as(const int bits, const int together, const BlockFormat *format,
                               const char *blocks, int64_t count, const float *row,
                               Vector *totals) {
    for (; count > 0; count--, blocks += format->block_bytes) {
        const BlockHeader header = read_header(format, blocks, bits);
        const char *end = blocks + format->block_bytes;
        Vector sums[2][2] = {0};
        for (const char *codes = blocks + format->codes_offset; codes < end;
             codes += 2 * VECTOR_BYTES) {
            BitsVector words[] = {load_codes(codes), load_codes(codes + VECTOR_BYTES)};
            int bit = 0;
            do {
                UNROLLED
                for (int index = 0; index < 2 * together; index++) {
                    int side = index % 2;
                    Vector *sum = &sums[side][index / 2 % 2];
                    *sum = vector_multiply_add(
                        decode(words[side], bit + index / 2 * bits, header.origins[side], bits),
                        vector_splat(row[index / 2]), *sum);
                }
                row += together;
                bit += together * bits;
            } while (together * bits < WORD_BITS && bit < WORD_BITS);
        }
        UNROLLED
        for (int side = 0; side < 2; side++) {
            totals[side] = vector_multiply_add(sums[side][0] + sums[side][1], header.scales[side],
                                               totals[side]);
        }
    }
}

static void multiply_blocks(const BlockFormat *format, const char *blocks, int64_t count,
                            const float *row, Vector *totals) {
    /* Four bits are by far the commonest. */
    if (format->bits == 4) {
        multiply_as(4, WORD_BITS / 4, format, blocks, count, row, totals);
    } else {
        multiply_as(format->bits, 2, format, blocks, count, row, totals);
    }
}

/* One row by one panel. A last block that K cuts short meets a copy of A that ends in zeros. */
static void multiply_row(const GemmBlock *block, int64_t column, const float *row, float *results) {
    const BlockFormat *format = block->b;
    const char *blocks = block_at(block->b, block->b_row, block->b_column + column);
    const int64_t whole = block->k / format->block_size;
    const int64_t rest = block->k % format->block_size;
    Vector totals[2] = {0};
    multiply_blocks(format, blocks, whole, row, totals);
    if (rest) {
        memset(block->scratch, 0, format->block_size * sizeof *row);
        memcpy(block->scratch, row + block->k - rest, rest * sizeof *row);
        multiply_blocks(format, blocks + whole * format->block_bytes, 1, block->scratch, totals);
    }
    for (int side = 0; side < 2 && column < block->columns; side++, column += LANES) {
        const int count = (int)minimum(block->columns - column, LANES);
        Vector before =
            block->accumulates ? vector_load_first(results + column, count) : (Vector){0};
        vector_store_first(results + column, before + totals[side], count);
    }
}

static void gemv(const GemmBlock *block) {
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        for (int64_t row = 0; row < block->rows; row++) {
            multiply_row(block, column, (const float *)block->a + row * block->a_stride,
                         (float *)block->c + row * block->c_stride);
        }
    }
    gemm_apply_epilogue(&KERNEL_NAME(gemm_float32), *block);
}

static bool accepts(const GemmSource *source) { return source->quantization; }

const GemmKernel KERNEL_NAME(gemm_block_quantized) = {
    "f32 GEMM, block-quantised weights",
    ONNXRUN_FLOAT32,
    ONNXRUN_FLOAT32,
    1,
    LANES,
    FLOAT32_MR,
    accepts,
    KERNEL_NAME(measure_blocks),
    KERNEL_NAME(pack_blocks),
    multiply,
    .gemv_rows = GEMV_ROWS,
    .gemv = gemv,
    .read_column = KERNEL_NAME(read_block_column)};
