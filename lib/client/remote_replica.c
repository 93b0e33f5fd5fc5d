/* Replication with a remote store as the source or as the target.  It does not
 * resume after a lost connection: the caller starts again by comparing the two
 * logs. */
#include "base/io.h"
#include "client/remote.h"

/* The most chunks sent and not yet answered.  It takes many to keep a
 * connection with high latency busy. */
#define APPLIES_MAX 256

static int
call(struct mq_remote *r, enum mq_packet_type type, struct mq_error *e)
{
	return mq_remote_call(r,
	    &(struct mq_remote_request){ type, .fields = &r->request }, e);
}

int
mq_remote_forget_replica(struct mq *mq, const char *name, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_codec out = mq_encoder(&r->request);

	(void)mq_code_name(&out, name);
	return call(r, MQ_FORGET, e);
}

int
mq_remote_replica_source_begin(struct mq *mq,
    const struct mq_replica_source_options *options, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_codec out = mq_encoder(&r->request);
	struct mq_replica_source_options sent = *options;

	r->copy.cancel_fd = options->cancel_fd;
	mq_code_replica_source_options(&out, &sent);
	return call(r, MQ_SHIP, e);
}

/* The chunk's bytes stay in the connection's input buffer, which is not read
 * into again until the caller is done with them. */
static int
on_pull_reply(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	struct mq_remote *const r = owner;
	struct mq_codec in;

	if (end != NULL) {
		r->copy.pulling = false;
		r->copy.failure = end->error;
		return 0;
	}
	in = mq_decoder_of(packet->fields);
	mq_code_chunk(&in, &r->copy.chunk);
	in.in.bad |= packet->type != MQ_SHIPMENT;
	r->copy.arrived = true;
	return mq_remote_verify(r, &in, e);
}

int
mq_remote_replica_source_ask(struct mq *mq,
    const struct mq_replica_progress *holding, size_t bytes, int64_t wait_us,
    struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_codec out = mq_encoder(&r->request);
	struct mq_replica_progress sent = *holding;

	mq_code_replica_progress(&out, &sent);
	(void)mq_code_u64(&out, bytes);
	(void)mq_code_duration(&out, wait_us);
	r->copy.pulling = true;
	r->copy.cancels = bytes > 0;
	return mq_remote_send(r,
	    &(struct mq_remote_request){
		MQ_PULL, &r->request, .on_reply = on_pull_reply, .owner = r },
	    e);
}

static int
replication_failure(struct mq_remote *r, struct mq_error *e)
{
	if (r->copy.failure.status == 0)
		return 0;
	*e = r->copy.failure;
	return -1;
}

/* The server pings while it waits, so silence always means a lost connection.
 * After a cancellation we disconnect and do not wait for the rest of the
 * reply. */
int
mq_remote_replica_source_next(struct mq *mq, struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct pollfd cancel = { .fd = r->copy.cancels ? r->copy.cancel_fd : -1,
		.events = POLLIN };

	for (r->copy.arrived = false; r->copy.pulling && !r->copy.arrived;) {
		const int64_t deadline_us = mq_clock_steady_us() +
		    r->patience_us;
		const uint64_t traffic = r->wire.traffic;
		const int rc = mq_remote_poll(r, cancel.fd, deadline_us, e);

		if (rc == -1)
			return -1;
		if (rc == 0 && mq_poll(&cancel, 1, 0) == 1) {
			mq_remote_disconnect(r, NULL);
			r->copy.pulling = false;
		} else if (rc == 0 && r->wire.traffic == traffic &&
		    mq_clock_steady_us() >= deadline_us) {
			return mq_remote_fail_silent(r, e);
		}
	}
	*chunk = r->copy.chunk;
	return r->copy.arrived ? 1 : replication_failure(r, e);
}

static int
call_for_progress(struct mq_remote *r, enum mq_packet_type type,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	const int rc = call(r, type, e);

	/* If an earlier APPLY failed, report that, since it is the cause. */
	if (replication_failure(r, e) == -1 || rc == -1)
		return -1;
	*holding = (struct mq_replica_progress){ 0 };
	mq_code_replica_progress(&r->in, holding);
	return mq_remote_verify(r, &r->in, e);
}

int
mq_remote_replica_target_begin(struct mq *mq,
    const struct mq_replica_target_options *options,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_codec out = mq_encoder(&r->request);
	struct mq_replica_target_options sent = *options;
	struct mq_description source = *options->source;

	r->copy = (struct mq_remote_replication){ .pushing = true };
	mq_code_replica_target_options(&out, &sent);
	mq_code_description(&out, &source);
	return call_for_progress(r, MQ_MIRROR, holding, e);
}

static int
on_apply_reply(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	struct mq_remote *const r = owner;

	(void)packet;
	if (end == NULL)
		return mq_remote_reject(r, "a reply is of the wrong type", e);
	r->copy.applies--;
	if (r->copy.failure.status == 0)
		r->copy.failure = end->error;
	return 0;
}

int
mq_remote_replica_target_write(struct mq *mq,
    const struct mq_replication_chunk *chunk, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_codec out = mq_encoder(&r->request);
	struct mq_replication_chunk sent = *chunk;

	mq_code_chunk(&out, &sent);
	r->copy.applies++;
	if (mq_remote_send(r,
		&(struct mq_remote_request){ MQ_APPLY, &r->request,
		    { chunk->bytes }, on_apply_reply, r },
		e) == -1)
		return -1;
	while (r->copy.applies > APPLIES_MAX)
		if (mq_remote_receive(r, e) == -1)
			return -1;
	return replication_failure(r, e);
}

int
mq_remote_replica_target_progress(struct mq *mq, bool flush,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_codec out = mq_encoder(&r->request);

	(void)mq_code_bool(&out, flush);
	return call_for_progress(r, MQ_HOLDING, holding, e);
}
