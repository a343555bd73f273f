/* The loop of every element-wise kernel. Each .c file in this folder serves one element type, and
 * defines before it includes this:
 *
 *   Lane          the type that is computed in
 *   WrappingLane  the same, but unsigned if it is an integer, so that overflow is defined
 */
#pragma once

#include "kernels/isa/bytes.h"
#include "kernels/isa/lanewise.h"
#include "kernels/map/rows.h"

typedef Lane Lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef WrappingLane WrappingLanes __attribute__((vector_size(VECTOR_BYTES)));
typedef __typeof__((Lanes){0} < (Lanes){1}) Mask;

#define LANES_ARE_FLOAT32 __builtin_types_compatible_p(Lane, float)

enum { LANE_COUNT = VECTOR_BYTES / sizeof(Lane) };

/* Stands for elements that are stored as Lane. */
#define AS_LANES ONNXRUN_UNDEFINED

typedef Lanes Formula(Lanes a, Lanes b, Lanes c, Lanes d);

/* What is constant about a kernel. Lanes of float32 can be stored as halves, bytes and int32. */
typedef struct Form {
    int arity;
    /* If not 0, the formula is short enough for the loop to matter. It is then unrolled, with a
     * version that keeps the operands from this one on in registers when they are broadcast. */
    int first_setting;
    DataType first, others, result;
} Form;

KERNEL_INLINE bool is_half(DataType type) {
    return type == ONNXRUN_FLOAT16 || type == ONNXRUN_BFLOAT16;
}

KERNEL_INLINE bool is_byte(DataType type) {
    return type == ONNXRUN_INT8 || type == ONNXRUN_UINT8 || type == ONNXRUN_BOOL;
}

KERNEL_INLINE int stored_size(DataType type) {
    return is_byte(type) ? 1 : is_half(type) ? 2 : (int)sizeof(Lane);
}

KERNEL_INLINE Lanes lanes_load(DataType type, const char *from, int count) {
    if (is_half(type)) {
        return (Lanes)vector_load_as(type, from, 0, count);
    }
    if (type != AS_LANES) {
        IntVector whole = elements_load_first(stored_size(type), from, count);
        whole = type == ONNXRUN_INT8 ? (whole ^ 0x80) - 0x80 : whole;
        return (Lanes) __builtin_convertvector(whole, Vector);
    }
    if (sizeof(Lane) >= 4 || count == LANE_COUNT) {
        return (Lanes)vector_load_first(from, count * (int)sizeof(Lane) / 4);
    }
    return (Lanes)vector_load_bytes(from, count * (int)sizeof(Lane));
}

/* Bytes saturate, and NaN becomes 0. A bool is stored from 0 or 1. */
KERNEL_INLINE void lanes_store(DataType type, char *to, Lanes lanes, int count) {
    if (is_half(type)) {
        vector_store_as(type, to, 0, (Vector)lanes, count);
    } else if (type == ONNXRUN_BOOL) {
        bytes_store_first(to, __builtin_convertvector((Vector)lanes, IntVector), count);
    } else if (is_byte(type)) {
        float lowest = type == ONNXRUN_INT8 ? INT8_MIN : 0;
        Vector kept = vector_at_most(vector_at_least((Vector)lanes, lowest), lowest + UINT8_MAX);
        bytes_store_first(to, __builtin_convertvector(kept, IntVector), count);
    } else if (sizeof(Lane) >= 4 || count == LANE_COUNT) {
        vector_store_first(to, (Vector)lanes, count * (int)sizeof(Lane) / 4);
    } else {
        vector_store_bytes(to, (Vector)lanes, count * (int)sizeof(Lane));
    }
}

/* Loads the first `how_many` operands. */
KERNEL_INLINE void load_operands(Lanes *operands, Cursor *cursors, Form form, int how_many,
                                 int count) {
    UNROLLED
    for (int index = 0; index < how_many; index++) {
        operands[index] = lanes_load(index ? form.others : form.first, cursors[index].at, count);
        cursors[index].at += count == LANE_COUNT ? cursors[index].step : 0;
    }
}

/* Does two vectors at a time, while the operands from `varying` on stay as they are in `x`. Returns
 * how many elements that was. */
KERNEL_INLINE int64_t map_pairs(char *to, Cursor *cursors, Lanes *x, int64_t columns, Form form,
                                int varying, Formula *formula, bool streams) {
    const int step = LANE_COUNT * stored_size(form.result);
    int64_t pairs = columns / (2 * LANE_COUNT);
    streams = streams && form.result == AS_LANES && (uintptr_t)to % CACHE_LINE_BYTES == 0;
    for (const char *end = to + pairs * 2 * step; to != end; to += 2 * step) {
        load_operands(x, cursors, form, varying, LANE_COUNT);
        Lanes first = formula(x[0], x[1], x[2], x[3]);
        load_operands(x, cursors, form, varying, LANE_COUNT);
        Lanes second = formula(x[0], x[1], x[2], x[3]);
        if (__builtin_expect(streams, false)) {
            vector_stream(to, (Vector)first);
            vector_stream(to + step, (Vector)second);
        } else {
            lanes_store(form.result, to, first, LANE_COUNT);
            lanes_store(form.result, to + step, second, LANE_COUNT);
        }
    }
    return pairs * 2 * LANE_COUNT;
}

/* The formula is compiled once here, for whole and partial vectors alike. */
KERNEL_INLINE void map_singly(char *to, Cursor *cursors, int64_t left, Form form,
                              Formula *formula) {
    for (; left > 0; left -= LANE_COUNT, to += LANE_COUNT * stored_size(form.result)) {
        Lanes x[MOST_OPERANDS] = {0};
        if (__builtin_expect(left >= LANE_COUNT, true)) {
            load_operands(x, cursors, form, form.arity, LANE_COUNT);
        } else {
            load_operands(x, cursors, form, form.arity, (int)left % LANE_COUNT);
        }
        Lanes result = formula(x[0], x[1], x[2], x[3]);
        if (__builtin_expect(left >= LANE_COUNT, true)) {
            lanes_store(form.result, to, result, LANE_COUNT);
        } else {
            lanes_store(form.result, to, result, (int)left % LANE_COUNT);
        }
    }
}

KERNEL_INLINE void map_row(char *to, Cursor *cursors, int64_t columns, Form form, Formula *formula,
                           bool streams) {
    Lanes x[MOST_OPERANDS] = {0};
    bool settled = form.first_setting < form.arity;
    UNROLLED
    for (int index = form.first_setting; index < form.arity; index++) {
        settled &= cursors[index].step == 0;
    }
    int64_t done = 0;
    if (form.first_setting && settled) {
        UNROLLED
        for (int index = form.first_setting; index < form.arity; index++) {
            x[index] = lanes_load(form.others, cursors[index].at, LANE_COUNT);
        }
        done = map_pairs(to, cursors, x, columns, form, form.first_setting, formula, streams);
    } else if (form.first_setting) {
        done = map_pairs(to, cursors, x, columns, form, form.arity, formula, streams);
    }
    map_singly(to + done * stored_size(form.result), cursors, columns - done, form, formula);
}

KERNEL_INLINE void map_loop(const MapPlane *given, int64_t rows, int64_t columns, bool streams,
                            Form form, Formula *formula) {
    /* A local copy, so that the compiler knows that the stores do not alias it. */
    MapPlane planes[1 + MOST_OPERANDS];
    UNROLLED
    for (int index = 0; index <= form.arity; index++) {
        planes[index] = given[index];
    }
    for (int64_t row = 0; row < rows; row++) {
        Cursor cursors[MOST_OPERANDS];
        Vector copies[MOST_OPERANDS];
        UNROLLED
        for (int index = 0; index < form.arity; index++) {
            int size = stored_size(index ? form.others : form.first);
            const char *first = plane_from(planes[index + 1], row, 0, size).data;
            cursors[index] = (Cursor){first, LANE_COUNT * size};
            if (planes[index + 1].column_stride == 0) {
                copies[index] = element_repeated(size, first);
                cursors[index] = (Cursor){(const char *)&copies[index], 0};
            }
        }
        char *to = plane_from(planes[0], row, 0, stored_size(form.result)).data;
        map_row(to, cursors, columns, form, formula, streams);
    }
}

#define MAYBE_UNUSED __attribute__((unused))

KERNEL_INLINE void map_vectors(char *to, const Cursor *given, int64_t vectors, int arity,
                               Formula *formula) {
    Cursor cursors[MOST_OPERANDS];
    UNROLLED
    for (int index = 0; index < arity; index++) {
        cursors[index] = given[index];
    }
    do {
        Lanes x[MOST_OPERANDS] = {0};
        load_operands(x, cursors, (Form){arity}, arity, LANE_COUNT);
        vector_store(to, (Vector)formula(x[0], x[1], x[2], x[3]));
        to += VECTOR_BYTES;
    } while (--vectors);
}

/* Defines name_kernel from a formula of the vectors a, b, c and d. Kernels that no table lists are
 * not compiled. */
#define DEFINE_KERNEL(name, arity, walks, first_setting, formula)                                  \
    KERNEL_INLINE Lanes name##_formula(Lanes a, MAYBE_UNUSED Lanes b, MAYBE_UNUSED Lanes c,        \
                                       MAYBE_UNUSED Lanes d) {                                     \
        return (Lanes)(formula);                                                                   \
    }                                                                                              \
    static MAYBE_UNUSED void name##_vectors(char *to, const Cursor *operands, int64_t vectors) {   \
        map_vectors(to, operands, vectors, arity, name##_formula);                                 \
    }                                                                                              \
    static MAYBE_UNUSED void name##_kernel(const MapPlane *planes, int64_t rows, int64_t columns,  \
                                           bool streams) {                                         \
        if (walks) {                                                                               \
            map_loop(planes, rows, columns, streams, (Form){arity, first_setting},                 \
                     name##_formula);                                                              \
        } else {                                                                                   \
            KERNEL_NAME(map_rows)(planes, rows, columns, arity, sizeof(Lane), name##_vectors);     \
        }                                                                                          \
    }

/* Only float32 and the halves are common enough to repay a loop of their own. */
#if defined(KERNELS_GENERIC)
#define LANES_ARE_COMMON false
#elif defined(INFINITY_BITS)
#define LANES_ARE_COMMON true
#else
#define LANES_ARE_COMMON LANES_ARE_FLOAT32
#endif

/* These trade code size for speed. In the common types, a SHORT_KERNEL is unrolled, a KERNEL has
 * its own loop over rows, and a RARE_KERNEL shares that of rows.c. A FOLDING_KERNEL has its own
 * loop in other types too, since the reduce and index engines call it on short rows. */
#define SHORT_KERNEL(name, arity, formula)                                                         \
    DEFINE_KERNEL(name, arity, LANES_ARE_COMMON, 1 + ((arity) == 4), formula)
#define FOLDING_KERNEL(name, formula)                                                              \
    DEFINE_KERNEL(name, 2, LANES > 4 || LANES_ARE_COMMON, LANES_ARE_COMMON, formula)
#define KERNEL(name, arity, formula) DEFINE_KERNEL(name, arity, LANES_ARE_COMMON, 0, formula)
#define RARE_KERNEL(name, arity, formula) DEFINE_KERNEL(name, arity, false, 0, formula)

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
    static MAYBE_UNUSED void name##_kernel(const MapPlane *planes, int64_t rows, int64_t columns,  \
                                           MAYBE_UNUSED bool streams) {                            \
        scalar_loop(planes, rows, columns, arity, name##_formula);                                 \
    }
