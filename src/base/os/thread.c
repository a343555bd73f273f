/* POSIX threads. */
#include "base/os/thread.h"

#include <sched.h>
#include <signal.h>

enum { STACK_BYTES = 1 << 20 };

int os_thread_start(Thread *thread, void *(*function)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, &attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

void os_thread_join(Thread thread) { pthread_join(thread, NULL); }

void os_yield(void) { sched_yield(); }

void os_semaphore_initialize(Semaphore *semaphore) { sem_init(semaphore, 0, 0); }

void os_semaphore_post(Semaphore *semaphore) { sem_post(semaphore); }

void os_semaphore_wait(Semaphore *semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

static unsigned generation = 1; /* written only in a child, while it has one thread */
static bool is_watching;

static void count_fork(void) { generation++; }

static void start_watching(void) { is_watching = pthread_atfork(NULL, NULL, count_fork) == 0; }

bool os_watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watching);
    return is_watching;
}

unsigned os_process_generation(void) { return generation; }
