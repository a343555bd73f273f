/* Signal handling. Ending the process also ends loading and reading, which cancelling would not. */
#include "command/interrupt.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static atomic_bool is_held;
static atomic_int pending_signal;

static void end_process(int number) {
    if (number == SIGALRM) {
        static const char message[] = "onnxrun: timed out: the time given by --timeout is over\n";
        (void)!write(STDERR_FILENO, message, sizeof message - 1);
        _exit(EXIT_FAILURE);
    }
    /* Dying by the signal tells a shell to stop its script too. */
    signal(number, SIG_DFL);
    raise(number);
}

static void handle(int number) {
    if (!is_held || atomic_exchange(&pending_signal, number) != 0) {
        end_process(number);
    }
}

void interrupt_install(void) {
    /* These two become failed writes, which are reported and cleaned up after. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM};
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
        struct sigaction action;
        sigaction(numbers[index], NULL, &action);
        if (action.sa_handler != SIG_IGN || numbers[index] == SIGALRM) { /* respects nohup */
            action = (struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART};
            sigaction(numbers[index], &action, NULL);
        }
    }
}

void interrupt_after(double seconds) {
    int64_t microseconds = (int64_t)ceil(fmin(seconds, INT32_MAX) * 1e6);
    struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

void interrupt_hold(void) { is_held = true; }

void interrupt_release(void) {
    is_held = false;
    if (pending_signal) {
        end_process(pending_signal);
    }
}

bool interrupt_is_pending(void) { return pending_signal != 0; }
