/* The equation of an Einsum, read against its operands' shapes. */
#pragma once

#include "runtime/call.h"

/* Labels are numbered: first the axes under an ellipsis, then A to Z, then a to z. */
enum { MAX_ELLIPSIS_RANK = 12, LABEL_COUNT = MAX_ELLIPSIS_RANK + 2 * 26 };

/* A bit for each label. */
typedef uint64_t LabelSet;

typedef struct Labels {
    int count;
    uint8_t at[LABEL_COUNT];
} Labels;

typedef struct Equation {
    Labels *inputs; /* a label for each axis of each operand */
    Labels output;
    int64_t sizes[LABEL_COUNT]; /* an operand's axis has its label's size, or 1 to broadcast */
} Equation;

static inline LabelSet label_bit(int label) { return (LabelSet)1 << label; }

/* For `infer`. */
Status equation_read(const Call *call, Equation *equation);
