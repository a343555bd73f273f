/* Operators that ONNX Runtime had before ONNX did, and that exporters still write. */
#include <string.h>

#include "parser/lower/rewrite.h"

static void lower_as(Rewrite *rewrite, const char *type) {
    Value *y = rewrite_emit(rewrite, type, rewrite->node->input_count, rewrite->node->inputs);
    rewrite_pass_attributes(rewrite);
    rewrite_expect(rewrite, 1, rewrite->node->input_count, 1);
    rewrite_result(rewrite, 0, y);
}

static void lower_namesake(Rewrite *rewrite) { lower_as(rewrite, rewrite->node->type); }

static void lower_expand_dims(Rewrite *rewrite) {
    rewrite_set_input(rewrite, 1, rewrite_cast(rewrite, rewrite_input(rewrite, 1), ONNXRUN_INT64));
    lower_as(rewrite, "Unsqueeze");
}

static void lower_grid_sample(Rewrite *rewrite) {
    const char *mode = rewrite_take_text(rewrite, "mode", "linear");
    rewrite_set_text(rewrite, "mode", strncmp(mode, "bi", 2) == 0 ? mode + 2 : mode);
    lower_namesake(rewrite);
}

static void lower_range(Rewrite *rewrite) {
    if (!rewrite_input(rewrite, 2)) {
        rewrite_set_input(rewrite, 2, rewrite_number_like(rewrite, 1, rewrite_input(rewrite, 0)));
    }
    lower_namesake(rewrite);
}

static void lower_pad(Rewrite *rewrite) {
    rewrite_set_input(rewrite, 1,
                      EMIT(rewrite, "Reshape", rewrite_input(rewrite, 1), INTS(rewrite, -1)));
    lower_namesake(rewrite);
}

static void lower_matmul_of_int16(Rewrite *rewrite) {
    for (int input = 0; input < 2; input++) {
        rewrite_set_input(rewrite, input,
                          rewrite_cast(rewrite, rewrite_input(rewrite, input), ONNXRUN_INT32));
    }
    lower_as(rewrite, "MatMul");
}

/* In the order of first occurrence, and without the indices of those. */
static void lower_unique(Rewrite *rewrite) {
    rewrite_expect(rewrite, 1, 1, 3);
    Value *results[3] = {EMIT(rewrite, "Unique", rewrite_input(rewrite, 0))};
    rewrite_set_int(rewrite, "sorted", 0);
    rewrite_next_output(rewrite);
    results[1] = rewrite_next_output(rewrite);
    results[2] = rewrite_next_output(rewrite);
    for (int index = 0; index < 3; index++) {
        rewrite_result(rewrite, index, results[index]);
    }
}

const Rule microsoft_alias_rules[] = {
    MICROSOFT_RULE("ExpandDims", lower_expand_dims),
    MICROSOFT_RULE("GatherND", lower_namesake),
    MICROSOFT_RULE("GridSample", lower_grid_sample),
    MICROSOFT_RULE("MatMulInteger16", lower_matmul_of_int16),
    MICROSOFT_RULE("Pad", lower_pad),
    MICROSOFT_RULE("Range", lower_range),
    MICROSOFT_RULE("Trilu", lower_namesake),
    MICROSOFT_RULE("Unique", lower_unique),
    {0},
};
