/* Error codes of the store's own, beside errno in struct mq_error. */
#ifndef MQ_LOG_ERROR_CODES_H
#define MQ_LOG_ERROR_CODES_H

#include "base/error.h"

enum mq_fault {
	MQ_BAD_LOG = -1,   /* no intact frame where one was looked for */
	MQ_IN_DOUBT = -20, /* a write failed, but may yet prove to be stored */
	MQ_BAD_UNIQUES = -2, /* a table of unique ids must be made again */
	/* mq_store_heal mends the rest, and the work can be tried again. */
	MQ_MOVED = -3,	   /* another process is changing the derived files */
	MQ_BAD_TABLE = -4, /* the state table is damaged */
	MQ_BAD_QUEUE = -5, /* a consume queue is damaged */

	MQ_OVERTAKEN =
	    -6, /* another process has written for a named producer */
	MQ_NOT_PRIMARY = -7,
	MQ_START_OVER =
	    -8, /* a replica and its source must be compared again */
	MQ_MISPLACED = -12, /* a queue is closed, or a placement is stale */
	MQ_NEEDS_RESEED = -13,
	MQ_MAY_RESEED = -21, /* the same, but it needs nobody's decision */
	MQ_REPLACED = -14 /* its path no longer leads to the handle's store */
};

#define mq_fault(e, fault, ...) \
	(mq_error_set(e, EX_IOERR, fault, __VA_ARGS__), mq_failed())

#define mq_start_over(e, ...) \
	(mq_error_set(e, EX_TEMPFAIL, MQ_START_OVER, __VA_ARGS__), mq_failed())

#define MQ_RESEED_REMEDY "; --reseed copies it afresh"
#define mq_needs_reseed(e, ...) \
	(mq_error_set(e, EX_CONFIG, MQ_NEEDS_RESEED, __VA_ARGS__), mq_failed())
#define mq_may_reseed(e, ...) \
	(mq_error_set(e, EX_CONFIG, MQ_MAY_RESEED, __VA_ARGS__), mq_failed())

#endif
