/* Threads, which leave signals to the first. */
#ifndef MQ_BASE_THREAD_H
#define MQ_BASE_THREAD_H

#include <pthread.h>
#include <stdint.h>

/* It gets a small stack and no signals.  Returns 0, or the errno. */
int mq_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

/* As pthread_cond_timedwait, until a steady deadline or MQ_NEVER. */
int mq_thread_wait(pthread_cond_t *change, pthread_mutex_t *lock,
    int64_t deadline_us);

#endif
