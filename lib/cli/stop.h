/* Stopping cleanly on SIGTERM, SIGINT or SIGHUP.  The first signal requests a
 * stop, and a repeat of the same signal kills the process. */
#ifndef MQ_CLI_STOP_H
#define MQ_CLI_STOP_H

#include <stdbool.h>

#include "base/error.h"

/* Start catching the signals.  Returns a descriptor that becomes readable when
 * one arrives. */
int mq_stop_catch(struct mq_error *e);

/* Like mq_stop_catch, but a repeated signal does not kill.  The descriptor is
 * an eventfd that counts the signals. */
int mq_stop_catch_each(struct mq_error *e);

bool mq_stop_requested(void);

/* The last signal caught, or 0 if there has been none. */
int mq_stop_signal(void);

/* If a signal was caught, die of it, so that the shell sees how we ended. */
void mq_stop_raise(void);

/* Die of the given signal. */
_Noreturn void mq_stop_die(int number);

#endif
