/* The primitives of kernels/vector.h for 64-bit Arm. */
#pragma once

#include <arm_neon.h>

#include "kernels/isa/four_lanes.h"

#define KERNEL_NAME(name) name##_neon
#define INSTRUCTION_SET_NAME "neon"

enum { VECTOR_REGISTERS = 32 };

KERNEL_INLINE Vector vector_multiply_add(Vector a, Vector b, Vector c) {
    return vfmaq_f32(c, a, b);
}

KERNEL_INLINE Vector vector_max(Vector a, Vector b) { return vmaxq_f32(a, b); }

KERNEL_INLINE Vector vector_min(Vector a, Vector b) { return vminq_f32(a, b); }

KERNEL_INLINE Vector vector_clamp_between(Vector a, Vector low, Vector high) {
    return vminq_f32(vmaxq_f32(a, low), high);
}

KERNEL_INLINE Vector doubles_multiply_add(Vector a, Vector b, Vector c) {
    return (Vector)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
}

KERNEL_INLINE Vector vector_sqrt(Vector a) { return vsqrtq_f32(a); }

KERNEL_INLINE Vector vector_from_float16(HalfVector halves) {
    return vcvt_f32_f16((float16x4_t)halves);
}

KERNEL_INLINE HalfVector vector_to_float16(Vector vector) {
    return (HalfVector)vcvt_f16_f32(vector);
}
