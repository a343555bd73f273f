/* Spells a short fold out as an expression, with one input for each slice. */
#include "engines/reduce/slices.h"

#include "engines/map/map.h"

enum { MOST_SLICES = 8, FEWEST_RESULTS = 256 };

/* What joins two terms, for the folds that can be spelled out. */
static const MapFunction joins[] = {
    [FOLD_SUM] = MAP_ADD,          [FOLD_MAGNITUDES] = MAP_ADD,  [FOLD_SQUARES] = MAP_ADD,
    [FOLD_PRODUCT] = MAP_MULTIPLY, [FOLD_MAXIMUM] = MAP_MAXIMUM, [FOLD_MINIMUM] = MAP_MINIMUM};

bool slices_suit(const Reduction *reduction, int64_t length, int64_t results) {
    return length >= 2 && length <= MOST_SLICES && results >= FEWEST_RESULTS &&
           reduction->fold < COUNT_OF(joins) && joins[reduction->fold] && !reduction->centres &&
           reduction->finish != FINISH_LOGARITHM &&
           (reduction->finish != FINISH_ROOT || reduction->fold == FOLD_SQUARES);
}

/* An extreme is exact in any type, and integers that wrap may as well wrap early. */
static DataType narrowest_type(const Call *call, const Reduction *reduction, DataType stored,
                               DataType result) {
    bool wraps = type_in(stored, TYPES_INTEGER) && result == stored &&
                 reduction->finish == FINISH_NOTHING && reduction->fold == FOLD_SUM;
    bool stays = (wraps || reduction->fold >= FOLD_MAXIMUM) &&
                 map_find_kernel(call->runtime->kernels, stored, joins[reduction->fold]);
    return stays ? stored : reduction->type;
}

Status slices_reduce(const Call *call, const Reduction *reduction, const Tensor *input,
                     const Tensor *result, int64_t stride) {
    DataType type = narrowest_type(call, reduction, input->type, result->type);
    Tensor output = reduce_result(input, reduction->axes, result->type);
    output.data = result->data;
    const int length = (int)(tensor_count(input) / tensor_count(&output));
    Tensor slices[MOST_SLICES];
    const Tensor *inputs[MOST_SLICES];
    Expression formula = {0};
    int total = 0;
    for (int index = 0; index < length; index++) {
        slices[index] = *input;
        slices[index].data = tensor_at(input, index * stride);
        tensor_copy_shape(&slices[index], &output);
        inputs[index] = &slices[index];
        int term = expression_cast(&formula, expression_input(&formula, index, input->type), type);
        if (reduction->fold == FOLD_MAGNITUDES) {
            term = expression_unary(&formula, MAP_ABSOLUTE, term);
        } else if (reduction->fold == FOLD_SQUARES) {
            term = expression_binary(&formula, MAP_MULTIPLY, term, term);
        }
        total = index ? expression_binary(&formula, joins[reduction->fold], total, term) : term;
    }
    if (reduction->finish == FINISH_MEAN) {
        total = expression_binary(&formula, MAP_DIVIDE, total,
                                  expression_constant(&formula, length, type));
    } else if (reduction->finish == FINISH_ROOT) {
        total = expression_unary(&formula, MAP_SQRT, total);
    }
    expression_cast(&formula, total, result->type);
    return map_tensors(call, &formula, &output, inputs);
}
