/* Brings operators of older opsets to their newest form. */
#include <string.h>

#include "parser/lower/rewrite.h"

/* A single number becomes a scalar, unless `as_list`. An absent attribute changes nothing. */
static void attribute_to_input(Rewrite *rewrite, const char *name, AttributeKind kind, int index) {
    Attribute taken = rewrite_take(rewrite, name, kind);
    if (!taken.ints) {
        return;
    }
    if (rewrite_input(rewrite, index)) {
        rewrite_fail(rewrite, "'%s' is given both as an attribute and as an input", name);
    }
    DataType type =
        kind == ATTRIBUTE_INT || kind == ATTRIBUTE_INTS ? ONNXRUN_INT64 : ONNXRUN_FLOAT32;
    int rank = kind == ATTRIBUTE_INTS || kind == ATTRIBUTE_FLOATS;
    rewrite_set_input(rewrite, index,
                      rewrite_constant(rewrite, type, rank, taken.count, taken.ints));
}

static void axes_to_input(Rewrite *rewrite) {
    attribute_to_input(rewrite, "axes", ATTRIBUTE_INTS, 1);
}

const Rule legacy_rules[] = {
    {"Squeeze", 1, 12, axes_to_input},
    {"Unsqueeze", 1, 12, axes_to_input},
    {0},
};
