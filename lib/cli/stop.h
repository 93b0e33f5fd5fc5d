/* Stopping cleanly on SIGTERM, SIGINT or SIGHUP.  The first asks; a second of
 * the same kills. */
#ifndef MQ_CLI_STOP_H
#define MQ_CLI_STOP_H

#include <stdbool.h>

#include "base/error.h"

/* Start catching them.  Returns a descriptor that is readable once one came. */
int mq_stop_catch(struct mq_error *e);

/* The same, but none kills.  The descriptor is an eventfd that counts them. */
int mq_stop_catch_each(struct mq_error *e);

bool mq_stop_requested(void);

/* The signal that came; 0 if none has. */
int mq_stop_signal(void);

/* Die of the signal that came, if one did, so that the shell knows. */
void mq_stop_raise(void);

/* Die of this one. */
_Noreturn void mq_stop_die(int number);

#endif
