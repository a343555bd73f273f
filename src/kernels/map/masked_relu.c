/* Both directions only select, so they work on bit patterns: one loop per size serves all types. */
#include "kernels/map/masked_relu.h"

#include "kernels/isa/bytes.h"
#include "kernels/isa/lanewise.h"

/* As unsigned patterns, the positive numbers go from 1 to `largest`. Those above it are negative,
 * up to `last_negative`, or NaN. */
typedef struct Patterns {
    uint64_t largest, first_negative, last_negative;
} Patterns;

static Patterns patterns_of(DataType type) {
    uint64_t sign = (uint64_t)1 << (type_facts[type].bits - 1);
    int fraction_bits = type == ONNXRUN_FLOAT64   ? 52
                        : type == ONNXRUN_FLOAT32 ? 23
                        : type == ONNXRUN_FLOAT16 ? 10
                                                  : 7;
    uint64_t largest = sign - (type_in(type, TYPES_FLOAT) ? (uint64_t)1 << fraction_bits : 1);
    if (type_in(type, TYPES_UNSIGNED)) {
        return (Patterns){2 * sign - 1, 0, 0};
    }
    return (Patterns){largest, sign, sign + largest};
}

/* Handles `count` lanes. Going forward it returns their bits; going back it is given them. */
KERNEL_INLINE uint32_t select_lanes(char *y, const char *x, uint32_t bits, int count,
                                    Patterns patterns, int size, bool forward) {
    BitsVector value = (BitsVector)elements_load_first(size, x, count);
    if (!forward) {
        IntVector set = (1 << vector_lane_numbers() & (int32_t)bits) != 0;
        elements_store_first(size, y, (IntVector)value & set, count);
        return 0;
    }
    IntVector negative = value - (uint32_t)patterns.first_negative <=
                         (uint32_t)(patterns.last_negative - patterns.first_negative);
    elements_store_first(size, y, (IntVector)value & ~negative, count);
    return mask_bits(value - 1 < (uint32_t)patterns.largest);
}

/* A group is a whole number of both vectors and bytes of the mask, or the last 8 elements. */
KERNEL_INLINE void select_group(char *y, const char *x, uint8_t *mask, int count, Patterns patterns,
                                int size, bool forward) {
    uint32_t given = 0;
    uint32_t found = 0;
    memcpy(&given, mask, forward ? 0 : count / 8);
    UNROLLED
    for (int lane = 0; lane < count; lane += LANES) {
        found |= select_lanes(y + lane * size, x + lane * size, given >> lane,
                              count < LANES ? count : LANES, patterns, size, forward)
                 << lane;
    }
    memcpy(mask, &found, forward ? count / 8 : 0);
}

KERNEL_INLINE void select_in_lanes(char *y, const char *x, uint8_t *mask, int64_t count,
                                   Patterns patterns, int size, bool forward) {
    enum { GROUP = 16 };
    int64_t index = 0;
    for (; index + GROUP <= count; index += GROUP) {
        select_group(y + index * size, x + index * size, mask + index / 8, GROUP, patterns, size,
                     forward);
    }
    if (index < count) {
        select_group(y + index * size, x + index * size, mask + index / 8, 8, patterns, size,
                     forward);
    }
}

KERNEL_INLINE void select_wide(char *y, const char *x, uint8_t *mask, int64_t count,
                               Patterns patterns, bool forward) {
    for (int64_t byte = 0; byte < count / 8; byte++) {
        unsigned bits = forward ? 0 : mask[byte];
        for (int bit = 0; bit < 8; bit++, x += 8, y += 8) {
            uint64_t value = 0;
            memcpy(&value, x, sizeof value);
            bool negative = value >= patterns.first_negative && value <= patterns.last_negative;
            bits |= (forward && value - 1 < patterns.largest) << bit;
            value &= -(uint64_t)(forward ? !negative : bits >> bit & 1);
            memcpy(y, &value, sizeof value);
        }
        if (forward) {
            mask[byte] = bits;
        }
    }
}

KERNEL_INLINE void select_any(void *y, const void *x, uint8_t *mask, int64_t count, DataType type,
                              bool forward) {
    Patterns patterns = patterns_of(type);
    if (type_size(type) == 4) {
        select_in_lanes(y, x, mask, count, patterns, 4, forward);
    } else if (type_size(type) == 2) {
        select_in_lanes(y, x, mask, count, patterns, 2, forward);
    } else if (type_size(type) == 1) {
        select_in_lanes(y, x, mask, count, patterns, 1, forward);
    } else {
        select_wide(y, x, mask, count, patterns, forward);
    }
}

static void rectify(void *y, const void *x, uint8_t *mask, int64_t count, DataType type) {
    select_any(y, x, mask, count, type, true);
}

static void pass_masked(void *y, const void *x, uint8_t *mask, int64_t count, DataType type) {
    select_any(y, x, mask, count, type, false);
}

const MaskedReluKernels KERNEL_NAME(masked_relu_kernels) = {rectify, pass_masked};
