/* Decodes weights without a conversion: a code at the top of the mantissa of 2^bits is the float
 * 2^bits + code, so one subtraction takes off both that and the zero point. */
#include "kernels/gemm/coded.h"

#include "base/arithmetic.h"
#include "kernels/isa/bytes.h"

enum { WORD_BITS = 32, MANTISSA_BITS = 23, EXPONENT_BIAS = 127, PREFETCHED_BYTES = 2048 };

typedef struct BlockHeader {
    Vector scales[2], origins[2];
} BlockHeader;

KERNEL_INLINE BlockHeader read_header(const CodedFormat *format, const char *block, int bits) {
    const char *zeros = block + format->zeros_offset;
    BlockHeader header;
    UNROLLED
    for (int side = 0; side < 2; side++) {
        Vector zero_points = vector_splat((float)(1 << (bits - 1)));
        if (format->zero_type == ONNXRUN_UINT8) {
            zero_points =
                __builtin_convertvector(bytes_load_first(zeros + side * LANES, LANES), Vector);
        } else if (format->zero_type != ONNXRUN_UNDEFINED) {
            zero_points = vector_load_as(format->zero_type, zeros, side * LANES, LANES);
        }
        header.origins[side] = zero_points + (float)(1 << bits);
        header.scales[side] = vector_load_as(format->scale_type, block, side * LANES, LANES);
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

KERNEL_INLINE BitsVector load_words(const char *codes) {
    __builtin_prefetch((const void *)((uintptr_t)codes + PREFETCHED_BYTES));
    return (BitsVector)vector_load(codes);
}

static void expand(const CodedFormat *given, const char *blocks, int64_t count, float *to,
                   int vectors) {
    const CodedFormat format = *given;
    for (; count > 0; count--, blocks += format.block_bytes) {
        const BlockHeader header = read_header(&format, blocks, format.bits);
        for (const char *codes = blocks + format.codes_offset; codes < blocks + format.block_bytes;
             codes += 2 * VECTOR_BYTES) {
            BitsVector words[] = {load_words(codes), load_words(codes + VECTOR_BYTES)};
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
}

/* Takes `together` codes of each word at a time, in turns between two sums. */
KERNEL_INLINE void multiply_as(const int bits, const int together, const CodedFormat *format,
                               const char *blocks, int64_t count, const float *row,
                               Vector *totals) {
    for (; count > 0; count--, blocks += format->block_bytes) {
        const BlockHeader header = read_header(format, blocks, bits);
        const char *end = blocks + format->block_bytes;
        Vector sums[2][2] = {0};
        for (const char *codes = blocks + format->codes_offset; codes < end;
             codes += 2 * VECTOR_BYTES) {
            BitsVector words[] = {load_words(codes), load_words(codes + VECTOR_BYTES)};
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

static void multiply_row(const CodedFormat *format, const char *blocks, int64_t count,
                         const float *row, float *results, int columns, bool accumulates) {
    Vector totals[2] = {0};
    /* Four bits are by far the commonest. */
    if (format->bits == 4) {
        multiply_as(4, WORD_BITS / 4, format, blocks, count, row, totals);
    } else {
        multiply_as(format->bits, 2, format, blocks, count, row, totals);
    }
    UNROLLED
    for (int side = 0; side < 2; side++) {
        int lanes = (int)clamp(columns - side * LANES, 0, LANES);
        float *to = results + minimum(side * LANES, columns);
        vector_store_first(
            to, accumulates ? vector_load_first(to, lanes) + totals[side] : totals[side], lanes);
    }
}

const CodedKernels KERNEL_NAME(coded_kernels) = {expand, multiply_row};
