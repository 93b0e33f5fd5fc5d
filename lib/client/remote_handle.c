#include "client/remote_handle.h"

#include <errno.h>
#include <stdlib.h>

void *
mq_remote_handle_new(struct mq_remote *r, size_t size, mq_remote_open_fn *open,
    const char *action, struct mq_error *e)
{
	bool *const slot = memchr(r->handles, false, sizeof(r->handles));
	struct mq_remote_handle *h = NULL;

	if (slot == NULL) {
		(void)mq_refuse(e, EX_TEMPFAIL,
		    "%s: at most %d things can be open on a connection",
		    r->options.store, MQ_HANDLES_MAX);
	} else if ((h = calloc(1, size)) == NULL) {
		(void)mq_fail(e, errno, "%s", action);
	} else {
		*slot = true;
		*h = (struct mq_remote_handle){ r->driver, r,
			(uint32_t)(slot - r->handles), .open = open };
	}
	return h;
}

int
mq_remote_handle_open(struct mq_remote_handle *h, struct mq_error *e)
{
	if (!mq_remote_handle_is_open(h) &&
	    h->open(h, mq_remote_handle_begin(h), e) == -1)
		return -1;
	h->connection = h->remote->connection;
	return 0;
}

int
mq_remote_handle_open_retrying(struct mq_remote_handle *h, struct mq_error *e)
{
	int64_t deadline_us = 0;

	while (mq_remote_handle_open(h, e) == -1)
		if (!mq_remote_reconnect(h->remote, &deadline_us, e))
			return -1;
	return 0;
}

struct mq_codec
mq_remote_handle_begin(const struct mq_remote_handle *h)
{
	struct mq_codec out = mq_encoder(&h->remote->request);

	(void)mq_code_u32(&out, h->number);
	return out;
}

int
mq_remote_handle_call(struct mq_remote_handle *h, enum mq_packet_type type,
    mq_reply_fn *on_reply, struct mq_error *e)
{
	return mq_remote_call(h->remote,
	    &(struct mq_remote_request){
		type, &h->remote->request, .on_reply = on_reply, .owner = h },
	    e);
}

void
mq_remote_handle_close(struct mq_remote_handle *h, bool forget)
{
	struct mq_codec out = mq_remote_handle_begin(h);
	struct mq_error ignored; /* a lost connection closes every handle */

	mq_remote_discard_replies(h->remote, h);
	(void)mq_code_bool(&out, forget);
	if (mq_remote_handle_is_open(h))
		(void)mq_remote_send(h->remote,
		    &(struct mq_remote_request){
			MQ_CLOSE, .fields = &h->remote->request },
		    &ignored);
	h->connection = 0;
}

void
mq_remote_handle_free(struct mq_remote_handle *h, bool forget)
{
	mq_remote_handle_close(h, forget);
	h->remote->handles[h->number] = false;
	free(h);
}
