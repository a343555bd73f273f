/* MelWeightMatrix: triangular filters whose corners are whole bins, spaced on the mel scale. */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"

enum { BANDS, DFT_LENGTH, SAMPLE_RATE, LOWER_EDGE, UPPER_EDGE, MEL_INPUTS };

static Status infer_mel(Call *call) {
    for (int index = 0; index < MEL_INPUTS; index++) {
        TRY(call_expect_scalar(call, index));
    }
    TRY(call_type_attribute(call, "output_datatype", ONNXRUN_FLOAT32, TYPES_NUMERIC,
                            &call->outputs[0]->type));
    int64_t length = tensor_index_at(call->inputs[DFT_LENGTH], 0);
    if (length < 1) {
        return call_fail(call, "'dft_length' must be positive");
    }
    tensor_set_shape(call->outputs[0], 2,
                     (int64_t[]){length / 2 + 1, tensor_index_at(call->inputs[BANDS], 0)});
    return ONNXRUN_OK;
}

static double to_mel(double hertz) { return 2595 * log10(1 + hertz / 700); }

/* The edges are in mels here. The upper one lies one step past the last corner, as in ONNX's own
 * test data. */
static double corner_bin(const double *given, int64_t corner) {
    double step = (given[UPPER_EDGE] - given[LOWER_EDGE]) / (given[BANDS] + 2);
    double hertz = 700 * (pow(10, (given[LOWER_EDGE] + (double)corner * step) / 2595) - 1);
    return floor((given[DFT_LENGTH] + 1) * hertz / given[SAMPLE_RATE]);
}

static Status run_mel(Call *call) {
    const Tensor *output = call->outputs[0];
    double given[MEL_INPUTS];
    for (int index = 0; index < MEL_INPUTS; index++) {
        given[index] = call_number_at(call, call->inputs[index], 0);
    }
    if (!(given[SAMPLE_RATE] > 0 && given[LOWER_EDGE] >= 0 &&
          given[LOWER_EDGE] <= given[UPPER_EDGE] && isfinite(given[UPPER_EDGE]))) {
        return call_fail(call, "the sample rate must be positive, and the edges must be "
                               "frequencies in ascending order");
    }
    given[LOWER_EDGE] = to_mel(given[LOWER_EDGE]);
    given[UPPER_EDGE] = to_mel(given[UPPER_EDGE]);
    DataType type = output->type == ONNXRUN_FLOAT64 ? ONNXRUN_FLOAT64 : ONNXRUN_FLOAT32;
    void *weights = call_write_as(call, output, type);
    if (!weights) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    memset(weights, 0, tensor_count(output) * type_size(type));
    double bins = (double)output->shape[0];
    double peak = corner_bin(given, 0);
    double high = corner_bin(given, 1);
    for (int64_t band = 0; band < output->shape[1]; band++) {
        double low = peak;
        peak = high;
        high = corner_bin(given, band + 2);
        int64_t last = (int64_t)fmin(high, bins - 1);
        for (int64_t bin = (int64_t)fmin(fmax(low, 0), bins); bin <= last; bin++) {
            double x = (double)bin;
            double weight = x == peak  ? 1
                            : x < peak ? (x - low) / (peak - low)
                                       : (high - x) / (high - peak);
            int64_t at = bin * output->shape[1] + band;
            if (type == ONNXRUN_FLOAT64) {
                ((double *)weights)[at] = weight;
            } else {
                ((float *)weights)[at] = (float)weight;
            }
        }
    }
    call_write_back(call, output, type, weights);
    return ONNXRUN_OK;
}

const Operator mel_operators[] = {
    {.name = "MelWeightMatrix",
     .since = 17,
     .signature = "I,I,I,U,U->T",
     .types = {TYPES_NUMERIC, TYPES_FLOAT},
     .attributes = "output_datatype:int",
     .shape_inputs = 1 << BANDS | 1 << DFT_LENGTH,
     .infer = infer_mel,
     .run = run_mel},
    {0},
};
