/* A consumer of a remote store.  remote_consume.c opens it, commits, and tracks
 * its place in each queue so that it can resume on a new connection.
 * remote_fetch.c reads ahead and waits, and remote_lease.c leases and
 * acknowledges. */
#ifndef MQ_CLIENT_REMOTE_CONSUME_H
#define MQ_CLIENT_REMOTE_CONSUME_H

#include "client/remote_handle.h"
#include "client/remote_perform.h"
#include "log/messages.h"

/* How often a consumer that expands its own globs looks for new topics. */
#define MQ_GLOBS_US MQ_SECOND

/* The topics that the server is given in place of a consumer's own. */
struct mq_remote_globs {
	struct mq_buf names, topics; /* the names, and pointers to them */
	size_t count;		     /* 0 if the server expands the globs */
	int64_t due_us;
};

/* A queue reader: the consumer's place in one queue. */
struct mq_remote_reader {
	const char *topic;
	struct mq_resume_position
	    place; /* its offset follows all batches received */

	/* The caller has finished with the messages before this offset. */
	uint64_t done;

	uint32_t number; /* the server's number for it, on this connection */
};

/* An arrival: a batch that has been received, still encoded. */
struct mq_arrival {
	/* Owns the packet's bytes. */
	struct mq_buf kept;

	struct mq_packet packet;   /* the fields after the span */
	struct mq_batch_span span; /* source is our index, not the server's */
	struct mq_frame_reference frame; /* for a REFERENCE packet */
	struct mq_bookmark bookmark;
	uint64_t missed; /* messages that expired just before it */
};

struct mq_remote_consumer {
	struct mq_remote_handle handle;
	struct mq_consumer_options options;

	struct mq_remote_globs globs;

	/* The server has sent a PLACE packet. */
	bool placed;

	struct mq_bookmark told;	 /* the last bookmark received */
	struct mq_resumption resumption; /* without its list of places */
	uint64_t missed; /* messages expired since the last arrival */

	/* struct mq_remote_reader, indexed by the numbers that the caller
	 * sees. */
	struct mq_buf readers;
	struct mq_buf numbers; /* uint32_t: our index for each server number */
	struct mq_buf known;   /* queues from earlier connections, sorted */
	struct mq_buf topics;  /* char *: topic names, which we free */

	/* When to send the next ALIVE. */
	int64_t alive_us;

	/* If its status is not 0, another member has taken over our queues. */
	struct mq_error fenced;

	/* Is a FETCH or WAIT pending?  Has a FETCH ended, with a result that
	 * the caller has not been given yet? */
	bool asking, answered;

	bool refers; /* options.by_reference for the next fetch */

	/* If the pending request may block at the server, the time at which
	 * silence means a lost connection; otherwise 0. */
	int64_t waiting_us;

	int64_t poll_us; /* how long the next long poll may last */
	int64_t lost_us; /* since when there has been no connection, or 0 */

	enum mq_fetch_state supply;

	/* If its status is not 0, the error to return after the arrivals. */
	struct mq_error failure;

	/* The bytes that the last fetch asked for, and has received so far. */
	size_t budget, fetched_bytes;
	int64_t asked_us;

	/* The arrivals that the caller has yet to fetch start at first_arrival.
	 * spare is a packet buffer to reuse. */
	struct mq_buf arrivals, spare;
	size_t first_arrival, arrived_bytes;
	struct mq_arrival batch; /* the caller's current batch */
	struct mq_codec messages;
	struct mq_unpacker unpacker;

	/* The last leased jobs, and the reply that they point into. */
	struct mq_buf jobs, jobs_reply;

	/* The number of the last lease request, and the count of messages that
	 * were dead-lettered. */
	uint64_t lease_number, dead_lettered;

	/* The reply to the last lease request was lost, so the next request
	 * asks the server to return those leases. */
	bool lease_reply_lost;
	size_t lease_bytes; /* the limit on one lease request, or 0 */
};

static inline struct mq_remote_consumer *
mq_remote_consumer_of(const struct mq_consumer *c)
{
	return mq_unconst(c);
}

static inline struct mq_remote_reader *
mq_remote_reader(const struct mq_remote_consumer *c, size_t index)
{
	return &MQ_BUF_ITEMS(&c->readers, struct mq_remote_reader)[index];
}

/* The callback for replies that may announce new queues or a bookmark, and may
 * have a RESULT. */
mq_reply_fn mq_remote_on_place;

/* Encode a commit: the handle's number, then each queue's finished offset.  The
 * handle must be open.  With doubting, the offsets are remembered as possibly
 * committed, in case the reply is lost. */
void mq_remote_encode_commit(struct mq_consumer *consumer, struct mq_codec *out,
    bool in_doubt);

/* Record that the server has committed the offsets that were listed. */
void mq_remote_committed(struct mq_consumer *consumer);

/* Add *count to the caller's count of missed messages, and set it to 0. */
void mq_remote_pass_missed(const struct mq_remote_consumer *c, uint64_t *count);

/* Free all received batches and their buffers. */
void mq_remote_drop_arrivals(struct mq_remote_consumer *c);

/* remote_rights.c: must the client expand the consumer's globs?  Doing so fills
 * c->globs, and returns 1 if the topics have changed. */
bool mq_remote_expands_globs(const struct mq_remote_consumer *c);
int mq_remote_expand_globs(struct mq_remote_consumer *c, struct mq_error *e);

/* Open the consumer at the server unless it is open, and again if its globs
 * have come to match other topics. */
int mq_remote_consumer_attach(struct mq_remote_consumer *c, struct mq_error *e);

/* For a program that has many consumers, which therefore read ahead less, and
 * that waits without a thread.  With a cancel_fd that is always
 * readable, a fetch or lease makes only one attempt to reconnect.  When one has
 * found nothing, mq_remote_arm opens a long poll, fills the set, and returns an
 * enum mq_wait_state.  Without polls it only tells whether the server can be
 * reached.  It fails once the server has been down for the timeout. */
void mq_remote_set_limits(struct mq_consumer *consumer, int cancel_fd,
    size_t lease_bytes);
int mq_remote_arm(struct mq_consumer *consumer, bool polls,
    struct mq_wait_set *set, struct mq_error *e);

/* The rest is for the cluster consumer, which reads several stores at once and
 * must not block on any one of them. */

/* Create a consumer without opening it at the server.  Its options may be
 * changed until mq_remote_handle_open is called.  Returns NULL on failure. */
struct mq_remote_consumer *mq_remote_consumer_make(struct mq_remote *r,
    const struct mq_consumer_options *options, uint64_t member,
    struct mq_error *e);

enum mq_peek_result {
	MQ_NO_BATCH, /* the consumer has caught up, or finished */
	MQ_BATCH_DUE,
	MQ_BATCH_HERE
};

/* Tell what a fetch would find, going by the packets handled so far.  If that
 * is not known, send a FETCH without waiting.  Returns an enum mq_peek_result,
 * or -1. */
int mq_remote_peek(struct mq_remote_consumer *c, struct mq_error *e);

/* Send a request that the server answers when there are new messages, unless
 * one is pending already. */
int mq_remote_start_wait(struct mq_remote_consumer *c, struct mq_error *e);

/* A received batch that the caller has yet to fetch, the next being index 0.
 * Returns NULL past the last. */
const struct mq_arrival *mq_remote_arrival(const struct mq_remote_consumer *c,
    size_t index);

/* When the batch was stored.  Returns 0 if it is malformed, which the fetch
 * then reports. */
int64_t mq_arrival_time(const struct mq_arrival *arrival);

#endif
