/* How the library reports failure.  A function that fails returns -1 and fills
 * in a struct mq_error; it never prints and never exits. */
#ifndef MQ_BASE_ERROR_H
#define MQ_BASE_ERROR_H

#include <stdint.h>
#include <sysexits.h>

#define MQ_PRINTF(format, first) \
	__attribute__((__format__(printf, format, first)))

struct mq_error {
	int status;	 /* the exit code that fits, from sysexits.h */
	int code;	 /* an errno, 0, or a negative code of mq's own */
	char what[1024]; /* "what failed: why", without a newline */
	/* Where the log is damaged.  Set only by mq_bad_log, and not sent over
	 * the wire. */
	uint64_t position;
};

void mq_error_set(struct mq_error *e, int status, int code, const char *format,
    ...) MQ_PRINTF(4, 5);
void mq_error_set_errno(struct mq_error *e, int code, const char *format, ...)
    MQ_PRINTF(3, 4);

/* mq_error_prefix puts the text and ": " before the message.  mq_error_suffix
 * adds the text after it, with no separator. */
void mq_error_prefix(struct mq_error *e, const char *format, ...)
    MQ_PRINTF(2, 3);
void mq_error_suffix(struct mq_error *e, const char *format, ...)
    MQ_PRINTF(2, 3);

/* mq_fail and mq_refuse set an error and evaluate to -1, as in "return
 * mq_fail(e, errno, ...)".  They are macros so that the compiler can see the
 * -1. */
static inline int
mq_failed(void)
{
	return -1;
}

/* Report a failed system call: appends strerror(code) to the message, and
 * chooses the exit status from the code. */
#define mq_fail(e, code, ...) \
	(mq_error_set_errno(e, code, __VA_ARGS__), mq_failed())

/* Report any other failure: the caller gives the exit status and the whole
 * message. */
#define mq_refuse(e, status, ...) \
	(mq_error_set(e, status, 0, __VA_ARGS__), mq_failed())

#endif
