/* The loop of every element-wise kernel. Each .c file in this folder serves one element type, and
 * defines before it includes this:
 *
 *   Lane          the type that is computed in
 *   WrappingLane  the same, but unsigned if it is an integer, so that overflow is defined
 *   STORED_HALF   if elements are stored as this 16-bit float type, rather than as Lane
 *   RESULT_IS_BYTE  if results, which are then whole numbers, are stored as their low byte
 */
#pragma once

#include "kernels/isa/bytes.h"
#include "kernels/map.h"
#include "kernels/vector.h"

typedef Lane Lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef WrappingLane WrappingLanes __attribute__((vector_size(VECTOR_BYTES)));
typedef __typeof__((Lanes){0} < (Lanes){1}) Mask;

#define LANES_ARE_FLOAT32 __builtin_types_compatible_p(Lane, float)

enum { LANE_COUNT = VECTOR_BYTES / sizeof(Lane), MOST_OPERANDS = 4 };

#ifdef STORED_HALF

typedef uint16_t Stored;

KERNEL_INLINE Lanes lanes_load(const Stored *from, int count) {
    return vector_load_as(STORED_HALF, from, 0, count);
}

KERNEL_INLINE void lanes_store(Stored *to, Lanes lanes, int count) {
    vector_store_as(STORED_HALF, to, 0, lanes, count);
}

#else

typedef Lane Stored;

KERNEL_INLINE Lanes lanes_load(const Stored *from, int count) {
    if (sizeof(Lane) >= 4 || count == LANE_COUNT) {
        return (Lanes)vector_load_first(from, count * (int)sizeof(Lane) / 4);
    }
    Lanes lanes = {0};
    memcpy(&lanes, from, count * sizeof(Lane));
    return lanes;
}

KERNEL_INLINE void lanes_store(Stored *to, Lanes lanes, int count) {
    if (sizeof(Lane) >= 4 || count == LANE_COUNT) {
        vector_store_first(to, (Vector)lanes, count * (int)sizeof(Lane) / 4);
    } else {
        memcpy(to, &lanes, count * sizeof(Lane));
    }
}

#endif

#ifdef RESULT_IS_BYTE

typedef uint8_t Result;

KERNEL_INLINE void result_store(Result *to, Lanes lanes, int count) {
    bytes_store_first(to, __builtin_convertvector(lanes, IntVector), count);
}

#else

typedef Stored Result;

KERNEL_INLINE void result_store(Result *to, Lanes lanes, int count) {
    lanes_store(to, lanes, count);
}

#endif

typedef Stored StoredLanes __attribute__((vector_size(LANE_COUNT * sizeof(Stored))));
typedef Lanes Formula(Lanes a, Lanes b, Lanes c, Lanes d);

/* Reads an operand along a row. One that is broadcast stays on a vector of copies. */
typedef struct Cursor {
    const Stored *at;
    int64_t step;
} Cursor;

KERNEL_INLINE void load_operands(Lanes *operands, Cursor *cursors, int arity, int count) {
    UNROLLED
    for (int index = 0; index < arity; index++) {
        operands[index] = lanes_load(cursors[index].at, count);
        cursors[index].at += count == LANE_COUNT ? cursors[index].step : 0;
    }
}

KERNEL_INLINE void map_vector(Result *to, Cursor *cursors, int arity, Formula *formula, int count) {
    Lanes x[MOST_OPERANDS] = {0};
    load_operands(x, cursors, arity, count);
    result_store(to, formula(x[0], x[1], x[2], x[3]), count);
}

/* A short formula is unrolled. A long one is compiled once, for whole and partial vectors alike. */
KERNEL_INLINE void map_row(Result *to, Cursor *cursors, int64_t left, int arity, Formula *formula,
                           bool unrolled) {
    for (; unrolled && left >= 2 * LANE_COUNT; left -= 2 * LANE_COUNT, to += 2 * LANE_COUNT) {
        map_vector(to, cursors, arity, formula, LANE_COUNT);
        map_vector(to + LANE_COUNT, cursors, arity, formula, LANE_COUNT);
    }
    for (; left > 0; left -= LANE_COUNT, to += LANE_COUNT) {
        Lanes x[MOST_OPERANDS] = {0};
        if (__builtin_expect(left >= LANE_COUNT, true)) {
            load_operands(x, cursors, arity, LANE_COUNT);
        } else {
            load_operands(x, cursors, arity, (int)left % LANE_COUNT);
        }
        Lanes result = formula(x[0], x[1], x[2], x[3]);
        if (__builtin_expect(left >= LANE_COUNT, true)) {
            result_store(to, result, LANE_COUNT);
        } else {
            result_store(to, result, (int)left % LANE_COUNT);
        }
    }
}

KERNEL_INLINE void map_loop(const MapPlane *planes, int64_t rows, int64_t columns, int arity,
                            Formula *formula, bool unrolled) {
    for (int64_t row = 0; row < rows; row++) {
        Cursor cursors[MOST_OPERANDS];
        StoredLanes copies[MOST_OPERANDS];
        UNROLLED
        for (int index = 0; index < arity; index++) {
            const MapPlane *operand = &planes[index + 1];
            const Stored *first = (const Stored *)operand->data + row * operand->row_stride;
            cursors[index] = (Cursor){first, LANE_COUNT};
            if (operand->column_stride == 0) {
                copies[index] = *first - (StoredLanes){0};
                cursors[index] = (Cursor){(const Stored *)&copies[index], 0};
            }
        }
        Result *to = (Result *)planes[0].data + row * planes[0].row_stride;
        map_row(to, cursors, columns, arity, formula, unrolled);
    }
}

#define MAYBE_UNUSED __attribute__((unused))

/* Defines name_kernel from a formula of the vectors a, b, c and d. Kernels that no table lists are
 * not compiled. */
#define DEFINE_KERNEL(name, arity, unrolled, formula)                                              \
    KERNEL_INLINE Lanes name##_formula(Lanes a, MAYBE_UNUSED Lanes b, MAYBE_UNUSED Lanes c,        \
                                       MAYBE_UNUSED Lanes d) {                                     \
        return (Lanes)(formula);                                                                   \
    }                                                                                              \
    static MAYBE_UNUSED void name##_kernel(const MapPlane *planes, int64_t rows,                   \
                                           int64_t columns) {                                      \
        map_loop(planes, rows, columns, arity, name##_formula, unrolled);                          \
    }

#define SHORT_KERNEL(name, arity, formula) DEFINE_KERNEL(name, arity, LANES_ARE_FLOAT32, formula)
#define KERNEL(name, arity, formula) DEFINE_KERNEL(name, arity, false, formula)

/* The loop for what has no vector form. */
KERNEL_INLINE void scalar_loop(const MapPlane *planes, int64_t rows, int64_t columns, int arity,
                               Lane (*formula)(Lane a, Lane b)) {
    for (int64_t row = 0; row < rows; row++) {
        Lane *to = plane_from(planes[0], row, 0, sizeof(Lane)).data;
        MapPlane a = plane_from(planes[1], row, 0, sizeof(Lane));
        MapPlane b = plane_from(planes[arity], row, 0, sizeof(Lane));
        for (int64_t column = 0; column < columns; column++) {
            to[column] = formula(((const Lane *)a.data)[column * a.column_stride],
                                 ((const Lane *)b.data)[column * b.column_stride]);
        }
    }
}

/* Defines name_kernel from a formula of the numbers a and b. */
#define SCALAR_KERNEL(name, arity, formula)                                                        \
    static inline Lane name##_formula(Lane a, MAYBE_UNUSED Lane b) { return formula; }             \
    static MAYBE_UNUSED void name##_kernel(const MapPlane *planes, int64_t rows,                   \
                                           int64_t columns) {                                      \
        scalar_loop(planes, rows, columns, arity, name##_formula);                                 \
    }
