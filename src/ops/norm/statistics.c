/* The steps that the general forms of the normalisations share. */
#include "ops/norm/statistics.h"

#include "engines/map/map.h"

Status norm_measure(const Call *call, const Tensor *input, AxisSet axes, bool centred, Tensor *mean,
                    Tensor *variance) {
    Reduction reduction = {FOLD_SUM, FINISH_MEAN, axes, ONNXRUN_FLOAT64};
    mean->data = NULL;
    if (centred) {
        TRY(reduce_to_temporary(call, &reduction, input, mean));
    }
    reduction.fold = FOLD_SQUARES;
    reduction.centres = mean->data;
    return reduce_to_temporary(call, &reduction, input, variance);
}

Status norm_apply(Call *call, DataType type, const Tensor *output, NormTerms terms) {
    static const MapFunction functions[] = {MAP_INPUT, MAP_SUBTRACT, MAP_MULTIPLY, MAP_MULTIPLY,
                                            MAP_ADD};
    const Tensor *operands[] = {terms.x, terms.mean, terms.factor, terms.scale, terms.bias};
    const Tensor *inputs[COUNT_OF(operands)];
    Expression formula = {0};
    int result = 0;
    for (int index = 0, count = 0; index < (int)COUNT_OF(operands); index++) {
        if (operands[index]) {
            int term = expression_input(&formula, count, operands[index]->type);
            term = expression_cast(&formula, term, type);
            result = index ? expression_binary(&formula, functions[index], result, term) : term;
            inputs[count++] = operands[index];
        }
    }
    expression_cast(&formula, result, output->type);
    return map_tensors(call, &formula, output, inputs);
}

float norm_epsilon(const Call *call) { return attribute_float(call->node, "epsilon", 1e-5F); }
