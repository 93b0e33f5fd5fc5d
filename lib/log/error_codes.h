/*
 * The store's own error codes.  They go in the code field of struct mq_error,
 * and are negative so that they cannot be mistaken for errno values.
 */
#ifndef MQ_LOG_ERROR_CODES_H
#define MQ_LOG_ERROR_CODES_H

#include "base/error.h"

enum mq_fault {
	MQ_BAD_LOG = -1,     /* no intact frame where one was expected */
	MQ_IN_DOUBT = -20,   /* a write failed, but may have been stored */
	MQ_BAD_UNIQUES = -2, /* a table of unique ids must be rebuilt */
	/* After the next three, call mq_store_recover_from_error and try again.
	 */
	MQ_MOVED = -3,	   /* another process is changing the derived files */
	MQ_BAD_TABLE = -4, /* the state table is damaged */
	MQ_BAD_QUEUE = -5, /* a consume queue is damaged */

	MQ_PRODUCER_FENCED =
	    -6, /* another process wrote as the same idempotent producer */
	MQ_OUT_OF_SEQUENCE = -40, /* see struct mq_sequence */
	MQ_WOULD_WAIT = -41,	  /* see no_wait in struct mq_store */
	/* A server may have lost writes that it acknowledged on this connection
	 * before their flush, and takes no more on it. */
	MQ_WRITES_LOST = -42,
	MQ_NOT_PRIMARY = -7,
	MQ_START_OVER =
	    -8, /* a replica and its source must be compared again */
	MQ_MISPLACED = -12,    /* a queue is closed, or a placement is stale */
	MQ_NEEDS_RESEED = -13, /* a replica must be copied from scratch */
	MQ_MAY_RESEED = -21,   /* likewise, but safe to do without --reseed */
	/* The path no longer leads to the store that was opened. */
	MQ_REPLACED = -14
};

#define mq_fault(e, fault, ...) \
	(mq_error_set(e, EX_IOERR, fault, __VA_ARGS__), mq_failed())

/* Fail with MQ_WOULD_WAIT, for a wait that has no time limit. */
#define mq_would_wait(e, ...)                                         \
	(mq_error_set(e, EX_UNAVAILABLE, MQ_WOULD_WAIT, __VA_ARGS__), \
	    mq_failed())

/* Fail with MQ_BAD_LOG, and record the position for mq_damage_confirm. */
#define mq_bad_log(e, at, ...) \
	((e)->position = (at), mq_fault(e, MQ_BAD_LOG, __VA_ARGS__))

#define mq_start_over(e, ...) \
	(mq_error_set(e, EX_TEMPFAIL, MQ_START_OVER, __VA_ARGS__), mq_failed())

#define MQ_RESEED_REMEDY "; --reseed copies it afresh"
#define mq_needs_reseed(e, ...) \
	(mq_error_set(e, EX_CONFIG, MQ_NEEDS_RESEED, __VA_ARGS__), mq_failed())
#define mq_may_reseed(e, ...) \
	(mq_error_set(e, EX_CONFIG, MQ_MAY_RESEED, __VA_ARGS__), mq_failed())

#endif
