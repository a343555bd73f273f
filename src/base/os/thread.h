/* Threads, and the means to let them sleep. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

typedef pthread_t Thread;

/* Returns an errno value. The thread blocks all signals, which are the host's business. */
int os_thread_start(Thread *thread, void *(*function)(void *), void *argument);
void os_thread_join(Thread thread);

static inline Thread os_thread_self(void) { return pthread_self(); }
static inline bool os_thread_is_self(Thread thread) {
    return pthread_equal(thread, pthread_self());
}

/* Offers the processor to another thread. */
void os_yield(void);

/* A semaphore starts at zero, and owns nothing that would have to be released. */
typedef sem_t Semaphore;

void os_semaphore_initialize(Semaphore *semaphore);
void os_semaphore_post(Semaphore *semaphore);
void os_semaphore_wait(Semaphore *semaphore);

/* Never 0, and different in a forked child, which has lost all threads but one. Unlike getpid, it
 * makes no system call. It counts only the forks after os_watch_forks has returned true. */
unsigned os_process_generation(void);
bool os_watch_forks(void);
