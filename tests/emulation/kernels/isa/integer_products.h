/* Stands in for the header of this name in src, whose assembly needs the real instructions. */
#pragma once

#include "base/machine.h"
#include "kernels/vector.h"

#define QUAD_INPUT_TYPE ONNXRUN_UINT8
#define QUAD_FEATURE CPU_AVX512_VNNI

/* The signed field of `bits` bits that starts at bit `first` of each lane. */
KERNEL_INLINE BitsVector signed_field(BitsVector lanes, int first, int bits) {
    return (BitsVector)((IntVector)(lanes << (32 - first - bits)) >> (32 - bits));
}

EMULATED BitsVector pairs_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    for (int first = 0; first < 32; first += 16) {
        sums += signed_field(a, first, 16) * signed_field(b, first, 16);
    }
    return sums;
}

EMULATED BitsVector quads_multiply_add(BitsVector a, BitsVector b, BitsVector sums) {
    for (int first = 0; first < 32; first += 8) {
        sums += (a >> first & 0xff) * signed_field(b, first, 8);
    }
    return sums;
}

#define NIBBLE_FEATURE QUAD_FEATURE

KERNEL_INLINE BitsVector nibbles_multiply_add(BitsVector nibbles, BitsVector bytes,
                                              BitsVector sums) {
    return quads_multiply_add(nibbles, bytes, sums);
}

KERNEL_INLINE BitsVector nibbles_multiply(BitsVector nibbles, BitsVector bytes) {
    return quads_multiply_add(nibbles, bytes, (BitsVector){0});
}

KERNEL_INLINE IntVector nibbles_total(BitsVector sums) { return (IntVector)sums; }
