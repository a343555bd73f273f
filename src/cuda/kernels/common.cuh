/* The few primitives that all kernels are written with. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include "cuda/kernels/walk.h"

#define DEVICE_INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")

/* Every kernel has one parameter, which stays in constant memory however it is indexed. */
#define JOB(Type) const __grid_constant__ Type

/* ---- Indices --------------------------------------------------------------------------------- */

DEVICE_INLINE uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }

/* Returns the remainder, and leaves the quotient in `number`. */
DEVICE_INLINE uint32_t take_digit(uint32_t &number, const Divisor &base) {
    uint32_t quotient = (__umulhi(number, base.multiplier) + number) >> base.shift;
    uint32_t digit = number - quotient * base.value;
    number = quotient;
    return digit;
}

DEVICE_INLINE int64_t offset_of(const Walk &walk, uint32_t number) {
    int64_t offset = 0;
    NOT_UNROLLED
    for (int axis = 0; axis < walk.rank - 1; axis++) {
        offset += take_digit(number, walk.sizes[axis]) * walk.strides[axis];
    }
    return offset + number * walk.strides[walk.rank - 1];
}

/* ---- Elements -------------------------------------------------------------------------------- */

/* Elements that one instruction moves, or two if they are more than PACKET_BYTES. */
template <typename T, int N>
struct alignas(sizeof(T) * N < PACKET_BYTES ? sizeof(T) * N : PACKET_BYTES) Packet {
    T lanes[N];
};

template <typename T> constexpr int FULL = PACKET_BYTES / sizeof(T);

template <int N, typename T> DEVICE_INLINE Packet<T, N> load_packet(const T *from) {
    return *reinterpret_cast<const Packet<T, N> *>(from);
}

template <int N, typename T> DEVICE_INLINE void store_packet(T *to, const Packet<T, N> &packet) {
    *reinterpret_cast<Packet<T, N> *>(to) = packet;
}

/* A bool as it lies in memory, where any byte but 0 is true. */
struct Truth {
    uint8_t byte;
};

template <typename T> DEVICE_INLINE float widen(T x) { return static_cast<float>(x); }
template <> DEVICE_INLINE float widen(Truth x) { return x.byte != 0; }

/* As the CPU's Cast: a number saturates at the ends of int32, and then wraps. NaN gives 0. */
template <typename T> DEVICE_INLINE T narrow(float x) { return static_cast<T>(__float2int_rz(x)); }
template <> DEVICE_INLINE float narrow(float x) { return x; }
template <> DEVICE_INLINE __half narrow(float x) { return __float2half_rn(x); }
template <> DEVICE_INLINE __nv_bfloat16 narrow(float x) { return __float2bfloat16_rn(x); }
template <> DEVICE_INLINE Truth narrow(float x) { return {x != 0}; }

template <int N, typename T> DEVICE_INLINE void load_floats(float *to, const T *from) {
    Packet<T, N> packet = load_packet<N>(from);
    UNROLLED
    for (int lane = 0; lane < N; lane++) {
        to[lane] = widen(packet.lanes[lane]);
    }
}

template <int N, typename T> DEVICE_INLINE void store_floats(T *to, const float *from) {
    Packet<T, N> packet;
    UNROLLED
    for (int lane = 0; lane < N; lane++) {
        packet.lanes[lane] = narrow<T>(from[lane]);
    }
    store_packet(to, packet);
}

/* Calls `use` with a value of the C++ type that stands for `type`. */
template <typename Use> DEVICE_INLINE void with_stored_type(DataType type, Use use) {
    if (type == ONNXRUN_FLOAT32) {
        use(float{});
    } else if (type == ONNXRUN_FLOAT16) {
        use(__half{});
    } else if (type == ONNXRUN_BFLOAT16) {
        use(__nv_bfloat16{});
    } else if (type == ONNXRUN_BOOL) {
        use(Truth{});
    } else if (type == ONNXRUN_UINT8) {
        use(uint8_t{});
    } else {
        use(int8_t{});
    }
}

/* For the odd element whose type is not worth another copy of a kernel. */
DEVICE_INLINE float load_element(const void *data, DataType type, int64_t offset) {
    float value;
    with_stored_type(
        type, [&](auto like) { value = widen(static_cast<const decltype(like) *>(data)[offset]); });
    return value;
}

DEVICE_INLINE void store_element(void *data, DataType type, int64_t offset, float value) {
    with_stored_type(type, [&](auto like) {
        static_cast<decltype(like) *>(data)[offset] = narrow<decltype(like)>(value);
    });
}

/* NaN if either is, and +0 is larger than -0. One instruction each from Ampere on. */
#if __CUDA_ARCH__ >= 800
DEVICE_INLINE float larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE_INLINE float smaller(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
DEVICE_INLINE float larger(float a, float b) {
    return a > b || a != a || (a == b && signbit(b)) ? a : b;
}

DEVICE_INLINE float smaller(float a, float b) { return -larger(-a, -b); }
#endif

DEVICE_INLINE float clamped(float x, float low, float high) {
    return smaller(larger(x, low), high);
}

/* ---- Blocks ---------------------------------------------------------------------------------- */

/* Joins the values of `count` threads that are `step` apart, in an order that only those numbers
 * decide. The thread at `position` 0 gets the result. All threads of the block must call this.
 *
 * The block loads nothing meanwhile, so each round joins many, and needs only one barrier: the
 * values that it writes are not among those that it reads. */
template <typename T, typename Join>
DEVICE_INLINE T fold_threads(T value, uint32_t position, uint32_t count, uint32_t step, Join join) {
    constexpr uint32_t JOINED = 8;
    __shared__ T values[BLOCK_THREADS];
    values[threadIdx.x] = value;
    __syncthreads();
    while (count > 1) {
        uint32_t kept = (count + JOINED - 1) / JOINED;
        if (position < kept) {
            NOT_UNROLLED
            for (uint32_t ahead = kept; position + ahead < count; ahead += kept) {
                value = join(value, values[threadIdx.x + ahead * step]);
            }
            values[threadIdx.x] = value;
        }
        __syncthreads();
        count = kept;
    }
    return value;
}

/* ---- Launching ------------------------------------------------------------------------------- */

inline uint32_t blocks_for(uint32_t count, uint32_t each) { return (count + each - 1) / each; }

template <typename Job>
cudaError_t launch(void (*kernel)(Job), uint32_t blocks, uint32_t threads, const Job *job,
                   cudaStream_t stream) {
    cudaLaunchConfig_t configuration = {};
    configuration.gridDim.x = blocks;
    configuration.blockDim.x = threads;
    configuration.gridDim.y = configuration.gridDim.z = 1;
    configuration.blockDim.y = configuration.blockDim.z = 1;
    configuration.stream = stream;
    return cudaLaunchKernelEx(&configuration, kernel, *job);
}

/* These choose an instance of a kernel: they call `use` with a value of the type in question. */

template <typename Use> cudaError_t with_float_type(DataType type, Use use) {
    return type == ONNXRUN_FLOAT32   ? use(float{})
           : type == ONNXRUN_FLOAT16 ? use(__half{})
                                     : use(__nv_bfloat16{});
}

template <typename Use> cudaError_t with_size(int bytes, Use use) {
    return bytes == 1   ? use(uint8_t{})
           : bytes == 2 ? use(uint16_t{})
           : bytes == 4 ? use(uint32_t{})
           : bytes == 8 ? use(uint64_t{})
                        : use(Packet<uint32_t, 4>{});
}
