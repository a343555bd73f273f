/* The interpreter of element-wise formulas. kernels/map/map.h defines the functions. */
#include "cuda/kernels/map.h"

#include "cuda/kernels/common.cuh"

namespace {

/* In registers, as long as every index is a constant. */
typedef float Batch[MAP_BATCH];

/* In local memory, for the loops that are not worth unrolling. */
struct Memory {
    Batch slots[MAX_SLOTS];
    Batch staged[2];
};

DEVICE_INLINE void assign(Batch &to, const Batch &from) {
    UNROLLED
    for (int index = 0; index < MAP_BATCH; index++) {
        to[index] = from[index];
    }
}

/* A thread's packets are a block apart, so that each access of a warp is one run of memory. */
template <int N> DEVICE_INLINE uint32_t number_of(int index) {
    return (blockIdx.x * (MAP_BATCH / N) + index / N) * (BLOCK_THREADS * N) + threadIdx.x * N +
           index % N;
}

/* Whether none of the thread's packets straddles the end. */
template <int N> DEVICE_INLINE bool has_whole_packets(uint32_t count) {
    return count % N == 0 || number_of<N>(MAP_BATCH - 1) < count;
}

/* Past the end, the last elements are loaded again: without a branch, the loads overlap. */
template <int N>
DEVICE_INLINE void load(Batch &to, const MapOperand &input, uint32_t count, Memory &memory) {
    if (input.access == ACCESS_SCATTERED || !has_whole_packets<N>(count)) {
#pragma unroll 2
        for (int index = 0; index < MAP_BATCH; index++) {
            int64_t offset = offset_of(input.walk, lesser(number_of<N>(index), count - 1));
            memory.staged[0][index] = load_element(input.data, input.type, offset);
        }
        assign(to, memory.staged[0]);
        return;
    }
    int64_t offsets[MAP_BATCH / N];
    UNROLLED
    for (int index = 0; index < MAP_BATCH; index += N) {
        offsets[index / N] = offset_of(input.walk, lesser(number_of<N>(index), count - N));
    }
    with_stored_type(input.type, [&](auto like) {
        const auto *data = static_cast<const decltype(like) *>(input.data);
        if (input.access == ACCESS_ADJACENT) {
            UNROLLED
            for (int index = 0; index < MAP_BATCH; index += N) {
                load_floats<N>(&to[index], data + offsets[index / N]);
            }
        } else {
            UNROLLED
            for (int index = 0; index < MAP_BATCH; index++) {
                to[index] = widen(data[offsets[index / N]]);
            }
        }
    });
}

template <int N>
DEVICE_INLINE void store(const MapOperand &output, const Batch &from, uint32_t count,
                         Memory &memory) {
    if (output.access == ACCESS_SCATTERED || !has_whole_packets<N>(count)) {
        assign(memory.staged[0], from);
        NOT_UNROLLED
        for (int index = 0; index < MAP_BATCH; index++) {
            if (number_of<N>(index) < count) {
                store_element(output.data, output.type, offset_of(output.walk, number_of<N>(index)),
                              memory.staged[0][index]);
            }
        }
        return;
    }
    with_stored_type(output.type, [&](auto like) {
        auto *data = static_cast<decltype(like) *>(output.data);
        UNROLLED
        for (int index = 0; index < MAP_BATCH; index += N) {
            if (number_of<N>(index) < count) {
                store_floats<N>(data + offset_of(output.walk, number_of<N>(index)), &from[index]);
            }
        }
    });
}

DEVICE_INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

DEVICE_INLINE float hard_sigmoid(float x, float slope, float offset) {
    return clamped(fmaf(x, slope, offset), 0, 1);
}

/* The far tail is an exact 0, so that -infinity does not give NaN. */
DEVICE_INLINE float gelu(float x) { return x < -20 ? 0 : 0.5F * x * erfcf(-x * float(M_SQRT1_2)); }

DEVICE_INLINE float gelu_tanh(float x) {
    return x * sigmoid(float(2 * M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715F * x * x * x));
}

DEVICE_INLINE float compute_rare(int function, float x) {
    // clang-format off
    switch (function) {
    case MAP_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x;
    case MAP_FLOOR: return floorf(x);
    case MAP_CEILING: return ceilf(x);
    case MAP_SQRT: return sqrtf(x);
    case MAP_EXP_MINUS_ONE: return expm1f(x);
    case MAP_LOG: return logf(x);
    case MAP_SIN: return sinf(x);
    case MAP_COS: return cosf(x);
    case MAP_TAN: return tanf(x);
    case MAP_ASIN: return asinf(x);
    case MAP_ACOS: return acosf(x);
    case MAP_ATAN: return atanf(x);
    case MAP_SINH: return sinhf(x);
    case MAP_COSH: return coshf(x);
    case MAP_ASINH: return asinhf(x);
    case MAP_ACOSH: return acoshf(x);
    case MAP_ATANH: return atanhf(x);
    case MAP_SOFTPLUS: return larger(x, 0) + log1pf(expf(-fabsf(x)));
    case MAP_ERF: return erff(x);
    case MAP_GELU: return gelu(x);
    default: return gelu_tanh(x);
    }
    // clang-format on
}

/* Replaces each element x of the accumulator, and returns. */
#define EACH(formula)                                                                              \
    UNROLLED                                                                                       \
    for (int index = 0; index < MAP_BATCH; index++) {                                              \
        [[maybe_unused]] float x = a[index];                                                       \
        a[index] = (formula);                                                                      \
    }                                                                                              \
    return

DEVICE_INLINE void compute_alone(Instruction line, Batch &a, Memory &memory) {
    // clang-format off
    switch (line.function) {
    case MAP_SAVE: return assign(memory.slots[line.index], a);
    case MAP_NEGATE: EACH(-x);
    case MAP_ABSOLUTE: EACH(fabsf(x));
    case MAP_CLAMP: EACH(x == 0 && !line.index && line.first <= 0 && line.second >= 0
                             ? x : clamped(x, line.first, line.second));
    case MAP_ROUND: EACH(rintf(x));
    case MAP_HARD_SIGMOID: EACH(hard_sigmoid(x, line.first, line.second));
    case MAP_HARD_SWISH: EACH(x * hard_sigmoid(x, line.first, line.second));
    case MAP_EXP: EACH(expf(x));
    case MAP_TANH: EACH(tanhf(x));
    case MAP_SIGMOID: EACH(sigmoid(x));
    case MAP_CAST:
        return with_stored_type(DataType(line.index),
                                [&](auto like) { EACH(widen(narrow<decltype(like)>(x))); });
    }
    // clang-format on
    assign(memory.staged[0], a);
    NOT_UNROLLED
    for (float &x : memory.staged[0]) {
        x = compute_rare(line.function, x);
    }
    assign(a, memory.staged[0]);
}

/* `chosen` has a bit for each element whose condition held in the last MAP_SELECT. The minimum and
 * the maximum of two zeros are the first, as on the CPU. */
DEVICE_INLINE void compute_with(Instruction line, Batch &a, const Batch &b, uint32_t &chosen,
                                Memory &memory) {
    // clang-format off
    switch (line.function) {
    case MAP_TAKE: EACH(b[index]);
    case MAP_ADD: EACH(x + b[index]);
    case MAP_SUBTRACT: EACH(x - b[index]);
    case MAP_SUBTRACT_FROM: EACH(b[index] - x);
    case MAP_MULTIPLY: EACH(x * b[index]);
    case MAP_DIVIDE: EACH(x / b[index]);
    case MAP_MINIMUM: EACH(x <= b[index] || x != x ? x : b[index]);
    case MAP_MAXIMUM: EACH(x >= b[index] || x != x ? x : b[index]);
    case MAP_LEAKY_RELU: EACH(x < 0 ? x * b[index] : x);
    case MAP_EQUAL: EACH(x == b[index]);
    case MAP_LESS: EACH(x < b[index]);
    case MAP_LESS_OR_EQUAL: EACH(x <= b[index]);
    case MAP_SELECT: chosen = 0; EACH((chosen |= uint32_t(x != 0) << index, b[index]));
    case MAP_OTHERWISE: EACH(chosen >> index & 1 ? x : b[index]);
    case MAP_PASS_ABOVE: EACH(x > b[index] ? x : 0);
    case MAP_PASS_BETWEEN: EACH(x <= line.first || x >= line.second ? 0 : b[index]);
    }
    // clang-format on
    assign(memory.staged[0], a);
    assign(memory.staged[1], b);
    NOT_UNROLLED
    for (int index = 0; index < MAP_BATCH; index++) {
        float &x = memory.staged[0][index];
        float y = memory.staged[1][index];
        x = line.function == MAP_POWER ? powf(x, y) : fmodf(x, y);
    }
    assign(a, memory.staged[0]);
}

template <int N>
DEVICE_INLINE void fetch_operand(Batch &to, const MapJob &job, Instruction line, Memory &memory) {
    if (line.source == SOURCE_INPUT) {
        load<N>(to, job.inputs[line.index], job.count, memory);
    } else if (line.source == SOURCE_SLOT) {
        assign(to, memory.slots[line.index]);
    } else {
        UNROLLED
        for (float &element : to) {
            element = line.first;
        }
    }
}

/* Four blocks fit a multiprocessor, so that some load while the others compute. With halves there
 * is time for few instructions, so the first operand goes straight to the accumulator. */
template <int N> __global__ void __launch_bounds__(BLOCK_THREADS, 4) map(JOB(MapJob) job) {
    Memory memory;
    Batch a;
    fetch_operand<N>(a, job, job.instructions[0], memory);
    uint32_t chosen = 0;
    for (int position = 1; position < job.instruction_count; position++) {
        Instruction line = job.instructions[position];
        if (line.source == SOURCE_NONE) {
            compute_alone(line, a, memory);
        } else {
            Batch b;
            fetch_operand<N>(b, job, line, memory);
            compute_with(line, a, b, chosen, memory);
        }
    }
    store<N>(job.output, a, job.count, memory);
}

} // namespace

cudaError_t launch_map(const MapJob *job, cudaStream_t stream) {
    return launch(job->packet == 4 ? map<4> : map<8>,
                  blocks_for(job->count, BLOCK_THREADS * MAP_BATCH), BLOCK_THREADS, job, stream);
}
