/* How the library reports failure: it never prints and never exits. */
#ifndef MQ_BASE_ERROR_H
#define MQ_BASE_ERROR_H

#include <sysexits.h>

#define MQ_PRINTF(format, first) \
	__attribute__((__format__(printf, format, first)))

struct mq_error {
	int status;	 /* the exit code that fits, from sysexits.h */
	int code;	 /* errno; 0 if none; negative for a layer's own */
	char what[1024]; /* "what failed: why", without a newline */
};

void mq_error_set(struct mq_error *e, int status, int code, const char *format,
    ...) MQ_PRINTF(4, 5);
void mq_error_set_errno(struct mq_error *e, int code, const char *format, ...)
    MQ_PRINTF(3, 4);

/* Put text and ": " before the message, or text alone after it. */
void mq_error_prefix(struct mq_error *e, const char *format, ...)
    MQ_PRINTF(2, 3);
void mq_error_suffix(struct mq_error *e, const char *format, ...)
    MQ_PRINTF(2, 3);

/* Macros, so that the compiler sees the -1 that callers return. */
static inline int
mq_failed(void)
{
	return -1;
}

/* A system call failed: adds strerror(code) and picks the status. */
#define mq_fail(e, code, ...) \
	(mq_error_set_errno(e, code, __VA_ARGS__), mq_failed())

/* Anything else: the caller gives the status and the whole message. */
#define mq_refuse(e, status, ...) \
	(mq_error_set(e, status, 0, __VA_ARGS__), mq_failed())

#endif
