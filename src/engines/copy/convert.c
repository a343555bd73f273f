/* Converts between any two real types by chaining the conversion kernels. Also serves operators
 * that compute in another type than their tensors have. */
#include "engines/copy/convert.h"

#include <string.h>

#include "base/float_mode.h"
#include "engines/copy/copy.h"

enum { STAGED_ELEMENTS = 512 };

static bool same_bits(DataType a, DataType b) {
    return a == b ||
           (type_in(a, TYPES_INTEGER) && type_in(b, TYPES_INTEGER) && type_size(a) == type_size(b));
}

static ConvertStep step_towards(const ConvertKernels *kernels, DataType to, DataType from) {
    Converter *direct = kernels->find(to, from);
    if (direct) {
        return (ConvertStep){direct, to, from};
    }
    DataType next = from == type_compute(from) ? type_compute(to) : type_compute(from);
    if (type_size(from) == 1 && type_compute(to) == ONNXRUN_FLOAT32) {
        next = ONNXRUN_FLOAT32; /* exact, and shorter than by way of int32 */
    } else if (from == type_compute(from) && next == ONNXRUN_FLOAT32) {
        next = from == ONNXRUN_FLOAT64 ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT64;
        return (ConvertStep){kernels->find_odd(from), next, from};
    }
    return (ConvertStep){kernels->find(next, from), next, from};
}

Conversion conversion_plan(const Kernels *kernels, DataType to, DataType from, int options) {
    Conversion conversion = {.to_size = (int)type_size(to), .from_size = (int)type_size(from)};
    while (!same_bits(to, from)) {
        ConvertStep step = step_towards(kernels->convert, to, from);
        step.options = options;
        conversion.steps[conversion.step_count++] = step;
        from = step.to;
    }
    return conversion;
}

static __attribute__((noinline)) void run_staged(const Conversion *conversion, char *to,
                                                 const char *from, int64_t count) {
    _Alignas(MEMORY_ALIGNMENT) uint64_t stages[2][STAGED_ELEMENTS];
    for (int64_t begin = 0; begin < count; begin += STAGED_ELEMENTS) {
        const void *source = from + begin * conversion->from_size;
        for (int index = 0; index < conversion->step_count; index++) {
            const ConvertStep *step = &conversion->steps[index];
            bool last = index == conversion->step_count - 1;
            void *target = last ? (void *)(to + begin * conversion->to_size) : stages[index % 2];
            step->run(target, source, minimum(STAGED_ELEMENTS, count - begin), step);
            source = target;
        }
    }
}

void conversion_run(const Conversion *conversion, void *to, const void *from, int64_t count) {
    if (conversion->step_count == 1) {
        conversion->steps[0].run(to, from, count, conversion->steps);
    } else if (conversion->step_count > 1) {
        run_staged(conversion, to, from, count);
    } else if (count > 0) {
        memmove(to, from, count * conversion->to_size);
    }
}

void convert_elements(const Kernels *kernels, void *to, DataType to_type, const void *from,
                      DataType from_type, int64_t count) {
    Converter *direct = kernels->convert->find(to_type, from_type);
    if (direct) {
        direct(to, from, count, &(ConvertStep){direct, to_type, from_type});
        return;
    }
    Conversion conversion = conversion_plan(kernels, to_type, from_type, 0);
    conversion_run(&conversion, to, from, count);
}

typedef struct ConvertJob {
    Conversion conversion;
    char *to;
    const char *from;
} ConvertJob;

static void convert_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const ConvertJob *job = context;
    conversion_run(&job->conversion, job->to + begin * job->conversion.to_size,
                   job->from + begin * job->conversion.from_size, end - begin);
}

static void convert_in_parallel(const Call *call, void *to, DataType to_type, const void *from,
                                DataType from_type, int64_t count) {
    ConvertJob job = {conversion_plan(call->runtime->kernels, to_type, from_type, 0), to, from};
    parallel_for(call->runtime->threads, count, 4 * parallel_grain(1), convert_range, &job);
}

const void *call_read_as(const Call *call, const Tensor *tensor, DataType type) {
    void *elements = call_write_as(call, tensor, type);
    if (elements && tensor->type != type) {
        convert_in_parallel(call, elements, type, tensor->data, tensor->type, tensor_count(tensor));
    }
    return elements;
}

void *call_write_as(const Call *call, const Tensor *tensor, DataType type) {
    /* An empty tensor may have no data, and NULL would read as a failure. */
    if (tensor->type == type && tensor->data) {
        return tensor->data;
    }
    return call_temporary(call, tensor_count(tensor), type_size(type));
}

void call_write_back(const Call *call, const Tensor *tensor, DataType type, const void *elements) {
    if (elements != tensor->data) {
        convert_in_parallel(call, tensor->data, tensor->type, elements, type, tensor_count(tensor));
    }
}

double call_number_at(const Call *call, const Tensor *tensor, int64_t offset) {
    double number = 0;
    convert_elements(call->runtime->kernels, &number, ONNXRUN_FLOAT64, tensor_at(tensor, offset),
                     tensor->type, 1);
    return number;
}

onnxrun_status onnxrun_convert(void *to, onnxrun_type to_type, const void *from,
                               onnxrun_type from_type, size_t count, onnxrun_error *error) {
    if (!type_in(to_type, TYPES_REAL) || !type_in(from_type, TYPES_REAL)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "cannot convert %s to %s: both must be types of real numbers",
                         onnxrun_type_name(from_type), onnxrun_type_name(to_type));
    }
    if (count > 0 && (!to || !from)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a buffer to convert is NULL");
    }
    if (count > (size_t)MAX_TENSOR_BYTES) {
        return error_set(error, ONNXRUN_LIMIT_EXCEEDED, "%zu elements are too many", count);
    }
    SavedFloatMode float_mode;
    float_mode_enter(&float_mode, 0);
    convert_elements(kernels_at(0), to, to_type, from, from_type, (int64_t)count);
    float_mode_leave(&float_mode);
    return ONNXRUN_OK;
}
