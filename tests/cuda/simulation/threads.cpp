/* Runs a kernel, one block at a time. The threads of a block are fibers, which take turns from one
 * barrier to the next. Their order is reversed from block to block and from launch to launch, so
 * that a missing barrier, or a dependence between blocks, changes the result.
 *
 * The kernels are compiled with a call before each access to memory, as for a sanitizer. The
 * functions that they call are at the end of this file. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "cuda_runtime.h"
#include "simulation.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum { MAX_THREADS = 1024, STACK_BYTES = 64 << 10, WARP = 32 };
enum Stop { RUNNING, AT_BARRIER, AT_SHUFFLE, ENDED };

struct Fiber {
    jmp_buf place;
    bool exists;
    Stop stop;
    uint32_t offered, received;
    int distance;
};

struct Launch {
    cudaLaunchConfig_t configuration;
    void (*call)(void (*kernel)(), const void *job);
    void (*kernel)();
    std::vector<char> job;
};

Fiber fibers[MAX_THREADS];
alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler;
const Launch *current;
alignas(16) char parameters[4096];
thread_local bool in_kernel __attribute__((tls_model("initial-exec")));

void pause_fiber(Stop stop) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.stop = stop;
    if (!_setjmp(fiber.place)) {
        _longjmp(scheduler, 1);
    }
}

void serve() {
    for (;;) {
        current->call(current->kernel, parameters);
        pause_fiber(ENDED);
    }
}

void resume(uint32_t thread) {
    Fiber &fiber = fibers[threadIdx.x = thread];
    if (_setjmp(scheduler)) {
        return;
    }
    if (fiber.exists) {
        _longjmp(fiber.place, 1);
    }
    fiber.exists = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

/* Whether any thread goes on. Kernels keep all threads of a block together at each stop. */
bool release_threads() {
    Stop stop = fibers[0].stop;
    for (uint32_t thread = 0; thread < blockDim.x; thread++) {
        Fiber &fiber = fibers[thread];
        if (fiber.stop != stop || (stop == AT_SHUFFLE && blockDim.x % WARP)) {
            report_fault("only some threads reached a barrier or a shuffle");
        } else if (stop == AT_SHUFFLE) {
            fiber.received = fibers[thread ^ fiber.distance].offered;
        }
    }
    return stop != ENDED && !has_faulted();
}

void run(const Launch &launch) {
    static bool backwards;
    backwards = !backwards;
    current = &launch;
    memcpy(parameters, launch.job.data(), launch.job.size());
    gridDim = launch.configuration.gridDim;
    blockDim = launch.configuration.blockDim;
    in_kernel = true;
    for (uint32_t block = 0; block < gridDim.x && !has_faulted(); block++) {
        blockIdx.x = backwards ? gridDim.x - 1 - block : block;
        do {
            for (uint32_t turn = 0; turn < blockDim.x; turn++) {
                resume(backwards != block % 2 ? blockDim.x - 1 - turn : turn);
            }
        } while (release_threads());
    }
    in_kernel = false;
}

/* The fiber is abandoned, and made anew when it is next needed. */
[[noreturn]] void fail_thread(const char *cause) {
    report_fault(cause);
    fibers[threadIdx.x].exists = false;
    _longjmp(scheduler, 1);
}

} // namespace

void __syncthreads() { pause_fiber(AT_BARRIER); }

uint32_t __shfl_xor_sync(uint32_t, uint32_t value, int distance) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.offered = value;
    fiber.distance = distance;
    pause_fiber(AT_SHUFFLE);
    return fiber.received;
}

cudaError_t launch_on_host(const cudaLaunchConfig_t &configuration,
                           void (*call)(void (*kernel)(), const void *job), void (*kernel)(),
                           const void *job, size_t size) {
    uint32_t blocks = configuration.gridDim.x;
    uint32_t threads = configuration.blockDim.x;
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > MAX_THREADS) {
        return cudaErrorInvalidConfiguration;
    }
    const char *bytes = static_cast<const char *>(job);
    Launch launch = {configuration, call, kernel, {bytes, bytes + size}};
    return enqueue(configuration.stream, [launch] { run(launch); });
}

/* ---- What the compiler's instrumentation calls ----------------------------------------------- */

/* The linker's names for the bounds of this module, which holds stacks, parameters and shared
 * memory. */
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

static void check_access(const char *address, size_t size) {
    if ((address < __ehdr_start || address >= _end) && in_kernel &&
        !is_device_memory(address, size)) {
        fail_thread("a kernel accessed something outside device memory");
    }
}

#define CHECKS(size)                                                                               \
    void __asan_load##size##_noabort(const char *address) { check_access(address, size); }         \
    void __asan_store##size##_noabort(const char *address) { check_access(address, size); }

extern "C" {
CHECKS(1)
CHECKS(2)
CHECKS(4)
CHECKS(8)
CHECKS(16)
void __asan_loadN_noabort(const char *address, size_t size) { check_access(address, size); }
void __asan_storeN_noabort(const char *address, size_t size) { check_access(address, size); }
void __asan_handle_no_return() {}
void __ubsan_handle_type_mismatch_v1(void *, void *) {
    fail_thread("a kernel's access is misaligned");
}
void __ubsan_handle_out_of_bounds(void *, void *) { fail_thread("a kernel indexed past an array"); }
}
