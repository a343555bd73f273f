/* Ctrl-C. Python's handler only sets a flag, which nobody reads during a run. So while the main
 * thread is in one, ours stands in front of it. */
#include "binding.h"

#include <signal.h>

static onnxrun_session *interruptible_session;
static struct sigaction python_handler;
static volatile sig_atomic_t interrupted;

static void interrupt(int number, siginfo_t *information, void *context) {
    interrupted = true;
    onnxrun_session_cancel(interruptible_session);
    if (python_handler.sa_flags & SA_SIGINFO) {
        python_handler.sa_sigaction(number, information, context);
    } else if (python_handler.sa_handler == SIG_DFL) {
        sigaction(number, &python_handler, NULL);
        raise(number);
    } else if (python_handler.sa_handler != SIG_IGN) {
        python_handler.sa_handler(number);
    }
}

bool interrupt_watch(onnxrun_session *session) {
    if (PyThread_get_thread_ident() != globals.main_thread) {
        return false;
    }
    interruptible_session = session;
    interrupted = false;
    struct sigaction handler = {.sa_sigaction = interrupt, .sa_flags = SA_SIGINFO};
    return sigaction(SIGINT, &handler, &python_handler) == 0;
}

bool interrupt_stop_watching(void) {
    sigaction(SIGINT, &python_handler, NULL);
    return interrupted;
}
