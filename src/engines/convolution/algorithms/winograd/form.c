/* The packed form of Winograd's weights, and what they foretell of the guard's verdicts. */
#include <math.h>

#include "engines/convolution/algorithms/winograd/guard.h"

float guard_error(float growth, int64_t k, int64_t run) {
    /* The transforms themselves round as much as 16 more products would. */
    const int64_t roundings = minimum(k, run) + k / run + 16;
    return growth * sqrtf((float)roundings) * 0x1p-24F / 0x1p-15F;
}

WeightProfile guard_profile(const Filter *filter, const char *group) {
    const int64_t bytes = weight_profile_bytes(filter->inputs, filter->outputs);
    return weight_profile_at(group + filter->group_bytes - bytes, filter->inputs, filter->outputs);
}

static void describe(Filter *filter) {
    filter_describe_panels(filter, 1);
    filter->group_bytes =
        saturating_add(round_up(minimum(filter->group_bytes, MAX_TENSOR_BYTES), MEMORY_ALIGNMENT),
                       weight_profile_bytes(filter->inputs, filter->outputs));
}

bool guard_is_promising(const Filter *filter, const char *group, float error) {
    const float terms = (float)(filter->taps * filter->inputs);
    /* Its mean magnitude, if its root mean square is 1: sqrt(2 / pi) / sqrt(3). */
    const float mean = 0.46F;
    const TileNorms ordinary = {mean * terms, 1 / (mean * sqrtf(terms)), sqrtf(terms)};
    const int64_t panel = gemm_panel_columns(filter->kernel);
    int64_t passed = 0;
    for (int64_t column = 0; column < filter->outputs; column += panel) {
        const GuardCheck check = {&ordinary,
                                  1,
                                  guard_profile(filter, group),
                                  column,
                                  minimum(filter->outputs - column, panel),
                                  error};
        passed += filter->kernels->convolution->guard->check(&check, NULL);
    }
    return 2 * passed > divide_up(filter->outputs, panel);
}

static bool pack(const Filter *filter, void *packed, const Tensor *weights) {
    const WeightProfile profile = guard_profile(filter, packed);
    gemm_pack(filter->kernels, filter->kernel, packed, weights);
    filter->kernels->convolution->guard->profile_weights(
        &(ProfiledRows){packed, ONNXRUN_FLOAT32, filter->taps * filter->inputs, filter->outputs, 0,
                        filter->taps, filter->inputs},
        &profile);
    const float growth = filter->kernels->convolution->winograd[WINOGRAD_1X4].growth;
    return guard_is_promising(filter, packed, guard_error(growth, filter->inputs, GEMM_RUN));
}

const WeightForm guarded_form = {describe, pack, .extends = &panels_form};
