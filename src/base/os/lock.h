/* Mutual exclusion, and initialisation that happens once. */
#pragma once

#include <pthread.h>

typedef pthread_mutex_t Lock;

static inline void lock_initialize(Lock *lock) { pthread_mutex_init(lock, NULL); }
static inline void lock_destroy(Lock *lock) { pthread_mutex_destroy(lock); }
static inline void lock_acquire(Lock *lock) { pthread_mutex_lock(lock); }
static inline void lock_release(Lock *lock) { pthread_mutex_unlock(lock); }

typedef pthread_once_t Once;
#define ONCE_INITIALIZER PTHREAD_ONCE_INIT

static inline void os_once(Once *once, void (*function)(void)) { pthread_once(once, function); }
