/* DFT and STFT: the same transform, over signals that are found in different places. */
#include <string.h>

#include "base/machine.h"
#include "engines/copy/copy.h"
#include "ops/signal/fft.h"

/* Signals are transformed this many at a time, or fewer if they would leave the cache. */
enum { MAX_BATCH = 8 };

/* Sample n of signal (o, i) starts at o * outer + i * inner + n * step, and has 1 or 2 parts. */
typedef struct Placement {
    int64_t outer, inner, step, samples, parts;
} Placement;

typedef struct Spectrum {
    bool inverse;
    bool mirrored; /* the input is one half of a symmetric spectrum */
    int64_t length, outer_count, inner_count, batch;
    Placement from, to;
    Fft fft;
} Spectrum;

typedef struct SpectrumOperands {
    const Call *call;
    bool wide; /* float64 rather than float32 */
    const void *from;
    void *to;
    const double *window; /* or NULL */
} SpectrumOperands;

static void locate(const Spectrum *spectrum, const Placement *placement, int64_t first,
                   int64_t width, int64_t *starts) {
    for (int64_t index = 0; index < width; index++) {
        int64_t signal = first + index;
        starts[index] = signal / spectrum->inner_count * placement->outer +
                        signal % spectrum->inner_count * placement->inner;
    }
}

static void load_part(const SpectrumOperands *operands, double *to, const int64_t *starts,
                      int64_t width, int part) {
    const Spectrum *spectrum = operands->call->state;
    int64_t samples = part < spectrum->from.parts ? spectrum->from.samples : 0;
    for (int64_t n = 0, at = part; n < samples; n++, at += spectrum->from.step) {
        double factor = operands->window ? operands->window[n] : 1;
        for (int64_t index = 0; index < width; index++) {
            *to++ = factor * (operands->wide ? ((const double *)operands->from)[starts[index] + at]
                                             : ((const float *)operands->from)[starts[index] + at]);
        }
    }
    memset(to, 0, (spectrum->length - samples) * width * sizeof(double));
}

static void store_part(const SpectrumOperands *operands, const double *from, const int64_t *starts,
                       int64_t width, int part) {
    const Spectrum *spectrum = operands->call->state;
    double factor = spectrum->inverse ? 1 / (double)spectrum->length : 1;
    for (int64_t n = 0, at = part; n < spectrum->to.samples; n++, at += spectrum->to.step) {
        for (int64_t index = 0; index < width; index++, from++) {
            if (operands->wide) {
                ((double *)operands->to)[starts[index] + at] = factor * *from;
            } else {
                ((float *)operands->to)[starts[index] + at] = (float)(factor * *from);
            }
        }
    }
}

static void mirror(ComplexArray signals, int64_t length, int64_t width) {
    for (int64_t n = length / 2 + 1; n < length; n++) {
        for (int64_t index = 0; index < width; index++) {
            signals.real[n * width + index] = signals.real[(length - n) * width + index];
            signals.imaginary[n * width + index] = -signals.imaginary[(length - n) * width + index];
        }
    }
}

/* An odd number of cache lines, so that the four arrays do not compete for the same cache sets. */
static int64_t array_size(const Spectrum *spectrum) {
    const int64_t line = MEMORY_ALIGNMENT / sizeof(double);
    return (divide_up(spectrum->fft.padded * spectrum->batch, line) | 1) * line;
}

static void spectrum_task(void *context, int64_t begin, int64_t end, int worker) {
    const SpectrumOperands *operands = context;
    const Spectrum *spectrum = operands->call->state;
    double *scratch = call_scratch(operands->call, worker);
    int64_t size = array_size(spectrum);
    ComplexArray signals = {scratch, scratch + size};
    ComplexArray spare = {scratch + 2 * size, scratch + 3 * size};
    for (int64_t first = begin; first < end; first += spectrum->batch) {
        int64_t width = minimum(spectrum->batch, end - first);
        int64_t starts[MAX_BATCH];
        locate(spectrum, &spectrum->from, first, width, starts);
        load_part(operands, signals.real, starts, width, 0);
        load_part(operands, signals.imaginary, starts, width, 1);
        if (spectrum->mirrored) {
            mirror(signals, spectrum->length, width);
        }
        ComplexArray result =
            fft_forward(operands->call, &spectrum->fft,
                        spectrum->inverse ? swap_parts(signals) : signals, spare, width);
        result = spectrum->inverse ? swap_parts(result) : result;
        locate(spectrum, &spectrum->to, first, width, starts);
        for (int part = 0; part < spectrum->to.parts; part++) {
            store_part(operands, part ? result.imaginary : result.real, starts, width, part);
        }
    }
}

static Status prepare_spectrum(Call *call) {
    Spectrum *spectrum = call->state;
    TRY(fft_plan(call, spectrum->length, &spectrum->fft));
    spectrum->batch = clamp(machine()->l2_bytes / (int64_t)sizeof(double) / spectrum->fft.padded, 1,
                            minimum(MAX_BATCH, spectrum->outer_count * spectrum->inner_count));
    call->scratch_size = 4 * array_size(spectrum) * sizeof(double);
    call->kernel = spectrum->fft.padded == spectrum->length ? "fft" : "bluestein";
    return ONNXRUN_OK;
}

static Status transform(const Call *call, const Tensor *window) {
    const Spectrum *spectrum = call->state;
    DataType type = type_compute(call->inputs[0]->type);
    SpectrumOperands operands = {call, type == ONNXRUN_FLOAT64,
                                 call_read_as(call, call->inputs[0], type),
                                 call_write_as(call, call->outputs[0], type),
                                 window ? call_read_as(call, window, ONNXRUN_FLOAT64) : NULL};
    if ((!operands.from && spectrum->from.samples > 0) || !operands.to ||
        (window && !operands.window)) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t grain = spectrum->batch * parallel_grain(8 * spectrum->batch * spectrum->fft.padded);
    call_parallel(call, spectrum->outer_count * spectrum->inner_count, grain, spectrum_task,
                  &operands);
    call_write_back(call, call->outputs[0], type, operands.to);
    return ONNXRUN_OK;
}

static Status check_signal(const Call *call, int64_t parts, int64_t length) {
    if (parts != 1 && parts != 2) {
        return call_fail(call, "the last axis of %s must have size 1 (real) or 2 (complex)",
                         shape_text(call->inputs[0]).text);
    }
    if (length < 1 || length > MAX_TENSOR_BYTES) {
        return call_fail(call, "a transform cannot have length %" PRId64, length);
    }
    return ONNXRUN_OK;
}

static Placement along_axis(int64_t size, int64_t samples, int64_t inner_count, int64_t parts) {
    return (Placement){saturating_multiply(size, inner_count * parts), parts, inner_count * parts,
                       samples, parts};
}

static Status infer_dft(Call *call) {
    const Tensor *input = call->inputs[0];
    Spectrum *spectrum = call->state;
    TRY(call_expect_rank(call, 0, 2, MAX_RANK));
    TRY(call_expect_scalar(call, 1));
    TRY(call_expect_scalar(call, 2));
    int last = input->rank - 1;
    int axis = 0;
    TRY(call_axis(call, call->inputs[2] ? tensor_index_at(call->inputs[2], 0) : -2, input->rank,
                  &axis));
    if (axis == last) {
        return call_fail(
            call, "the last axis holds the real and imaginary parts, and cannot be transformed");
    }
    bool one_sided = attribute_int(call->node, "onesided", 0) != 0;
    spectrum->inverse = attribute_int(call->node, "inverse", 0) != 0;
    spectrum->mirrored = one_sided && spectrum->inverse;
    int64_t size = input->shape[axis];
    int64_t length = call->inputs[1]      ? tensor_index_at(call->inputs[1], 0)
                     : spectrum->mirrored ? 2 * (size - 1)
                                          : size;
    TRY(check_signal(call, input->shape[last], length));
    Tensor *output = call->outputs[0];
    tensor_copy_shape(output, input);
    output->shape[axis] = one_sided && !spectrum->inverse ? length / 2 + 1 : length;
    output->shape[last] = spectrum->mirrored ? 1 : 2;
    spectrum->length = length;
    spectrum->outer_count = tensor_count_between(input, 0, axis);
    spectrum->inner_count = tensor_count_between(input, axis + 1, last);
    spectrum->from =
        along_axis(size, minimum(size, length), spectrum->inner_count, input->shape[last]);
    spectrum->to = along_axis(output->shape[axis], output->shape[axis], spectrum->inner_count,
                              output->shape[last]);
    return ONNXRUN_OK;
}

static Status run_dft(Call *call) { return transform(call, NULL); }

static Status infer_stft(Call *call) {
    const Tensor *input = call->inputs[0];
    const Tensor *window = call->inputs[2];
    /* PyTorch's exporters leave out the last axis of a real signal. */
    TRY(call_expect_rank(call, 0, 2, 3));
    TRY(call_expect_scalar(call, 1));
    TRY(call_expect_rank(call, 2, 1, 1));
    TRY(call_expect_scalar(call, 3));
    int64_t size = input->shape[1];
    int64_t parts = input->rank == 3 ? input->shape[2] : 1;
    int64_t step = tensor_index_at(call->inputs[1], 0);
    int64_t length = call->inputs[3] ? tensor_index_at(call->inputs[3], 0)
                     : window        ? window->shape[0]
                                     : size;
    TRY(check_signal(call, parts, length));
    TRY(call_expect_shape(call, 2, 1, &length));
    if (step < 1 || length > size) {
        return call_fail(call,
                         "frames of length %" PRId64 " and step %" PRId64
                         " do not fit a signal of shape %s",
                         length, step, shape_text(input).text);
    }
    int64_t frames = (size - length) / step + 1;
    int64_t bins = attribute_int(call->node, "onesided", 1) ? length / 2 + 1 : length;
    tensor_set_shape(call->outputs[0], 4, (int64_t[]){input->shape[0], frames, bins, 2});
    *(Spectrum *)call->state =
        (Spectrum){.length = length,
                   .outer_count = input->shape[0],
                   .inner_count = frames,
                   .from = {size * parts, minimum(step, size) * parts, parts, length, parts},
                   .to = {saturating_multiply(frames, 2 * bins), 2 * bins, 2, bins, 2}};
    return ONNXRUN_OK;
}

static Status run_stft(Call *call) { return transform(call, call->inputs[2]); }

const Operator spectrum_operators[] = {
    {.name = "DFT",
     .since = 17,
     .signature = "T,I?,L?->T",
     .types = {TYPES_FLOAT},
     .attributes = "inverse:int onesided:int",
     .shape_inputs = 1 << 1 | 1 << 2,
     .state_size = sizeof(Spectrum),
     .infer = infer_dft,
     .prepare = prepare_spectrum,
     .run = run_dft},
    {.name = "STFT",
     .since = 17,
     .signature = "T,I,T?,I?->T",
     .types = {TYPES_FLOAT},
     .attributes = "onesided:int",
     .shape_inputs = 1 << 1 | 1 << 3,
     .state_size = sizeof(Spectrum),
     .infer = infer_stft,
     .prepare = prepare_spectrum,
     .run = run_stft},
    {0},
};
