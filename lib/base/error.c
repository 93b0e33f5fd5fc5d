#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static void append(struct mq_error *, const char *, va_list) MQ_PRINTF(2, 0);

/* Add to the error's message.  Text that does not fit is silently dropped. */
static void
append(struct mq_error *e, const char *format, va_list ap)
{
	const size_t used = strlen(e->what);

	(void)vsnprintf(e->what + used, sizeof(e->what) - used, format, ap);
}

static int
status_of(int code)
{
	switch (code) {
	case ENOENT:
	case ENOTDIR:
	case EISDIR:
		return EX_NOINPUT;
	case EACCES:
	case EPERM:
	case EROFS:
	case ELOOP:
		return EX_NOPERM;
	case ENOSPC:
	case EDQUOT:
	case ENOMEM:
	case EAGAIN:
	case EMFILE:
	case ENFILE:
		return EX_TEMPFAIL;
	default:
		return EX_IOERR;
	}
}

void
mq_error_set(struct mq_error *e, int status, int code, const char *format, ...)
{
	va_list ap;

	e->status = status;
	e->code = code;
	e->what[0] = '\0';
	va_start(ap, format);
	append(e, format, ap);
	va_end(ap);
}

void
mq_error_set_errno(struct mq_error *e, int code, const char *format, ...)
{
	va_list ap;

	e->status = status_of(code);
	e->code = code;
	e->what[0] = '\0';
	va_start(ap, format);
	append(e, format, ap);
	va_end(ap);
	mq_error_suffix(e, ": %s", strerror(code));
}

void
mq_error_prefix(struct mq_error *e, const char *format, ...)
{
	const struct mq_error cause = *e;
	va_list ap;

	e->what[0] = '\0';
	va_start(ap, format);
	append(e, format, ap);
	va_end(ap);
	mq_error_suffix(e, ": %s", cause.what);
}

void
mq_error_suffix(struct mq_error *e, const char *format, ...)
{
	va_list ap;

	va_start(ap, format);
	append(e, format, ap);
	va_end(ap);
}
