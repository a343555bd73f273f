/* fenv.h knows no flushing, and saving a whole environment takes as long as a tiny model's run. So
 * the register is read directly, and fenv.h serves only where it has to change. */
#include "base/float_mode.h"

#if defined(__x86_64__)

enum { USUAL_CONTROL = 0x1F80, STATUS_BITS = 0x3F, FLUSH_BITS = 0x8040 /* FTZ and DAZ */ };

static uint32_t read_control(void) { return __builtin_ia32_stmxcsr() & ~STATUS_BITS; }

static void write_control(uint32_t control) { __builtin_ia32_ldmxcsr(control); }

#elif defined(__aarch64__)

enum { USUAL_CONTROL = 0, FLUSH_BITS = 1 << 24 | 1 << 19 | 1 /* FZ, FZ16 and FIZ */ };

static uint32_t read_control(void) {
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return (uint32_t)control;
}

static void write_control(uint32_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)control));
}

#else

enum { USUAL_CONTROL = FE_TONEAREST, FLUSH_BITS = 0 };

static uint32_t read_control(void) { return fegetround(); }

static void write_control(uint32_t control) { fesetround((int)control); }

#endif

FlushMode float_flush_mode(void) { return read_control() & FLUSH_BITS; }

void float_mode_set(FlushMode flush) {
    if (read_control() != (USUAL_CONTROL | flush)) {
        fesetenv(FE_DFL_ENV); /* x87 has a second register, which strtod and printf go by */
        write_control(USUAL_CONTROL | flush);
    }
}

void float_mode_enter(SavedFloatMode *saved, FlushMode flush) {
    saved->differs = read_control() != (USUAL_CONTROL | flush);
    if (saved->differs) {
        fegetenv(&saved->environment);
        float_mode_set(flush);
    }
}

void float_mode_leave(const SavedFloatMode *saved) {
    if (saved->differs) {
        fesetenv(&saved->environment);
    }
}
