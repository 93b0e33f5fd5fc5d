/* Starting threads and waiting on condition variables. */
#ifndef MQ_BASE_THREAD_H
#define MQ_BASE_THREAD_H

#include <pthread.h>
#include <stdint.h>

/* Start a thread with a small stack and every signal but SIGBUS blocked, so
 * that the main thread receives the signals.  Returns 0 or an errno. */
int mq_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

/* pthread_cond_timedwait with a steady-clock deadline, or MQ_NEVER. */
int mq_thread_wait(pthread_cond_t *change, pthread_mutex_t *lock,
    int64_t deadline_us);

#endif
