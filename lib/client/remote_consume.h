/* A consumer of a remote store.  remote_consume.c keeps its place, so that it
 * can go on over a new connection, and commits; remote_fetch.c reads ahead and
 * waits; remote_lease.c takes and settles. */
#ifndef MQ_CLIENT_REMOTE_CONSUME_H
#define MQ_CLIENT_REMOTE_CONSUME_H

#include "client/remote_handle.h"
#include "log/messages.h"

struct mq_remote_source {
	const char *topic;
	struct mq_place place; /* its offset is past all that has come */
	uint64_t done;
	uint32_t number; /* on this connection */
};

/* A batch that has come, as its packet. */
struct mq_arrival {
	struct mq_buf kept;
	struct mq_packet packet;   /* what follows the span */
	struct mq_batch_span span; /* with our number for the source */
	struct mq_reference frame; /* of a reference */
	struct mq_bookmark bookmark;
	uint64_t missed; /* messages that expired just before it */
};

struct mq_remote_consumer {
	union { /* the second form goes once lib/cluster uses the first */
		struct mq_remote_handle handle;
		struct {
			const struct mq_driver *driver;
			struct mq_remote *remote;
			uint32_t number;
			uint64_t connection;
		};
	};
	struct mq_consumer_options options;

	bool placed;
	struct mq_bookmark told;	 /* the last that the server sent */
	struct mq_resumption resumption; /* less the places */
	uint64_t missed;		 /* since the last of the arrivals */
	struct mq_buf sources;
	struct mq_buf numbers; /* uint32_t: ours, for each of the server's */
	struct mq_buf known;   /* those from earlier connections, sorted */
	struct mq_buf topics;  /* char *: the names that it owns */
	int64_t alive_us;
	struct mq_error fenced; /* its queues are another's, if status */

	/* The fetch or the wait under way, and the end of the last. */
	bool asking, answered;
	bool refers;	    /* what by_reference is to be for the next fetch */
	int64_t waiting_us; /* until when it may be silent; 0 if it may not */
	enum mq_supply supply;
	struct mq_error failure; /* to follow the arrivals, if status */
	size_t budget, fetched_bytes;
	int64_t asked_us;

	struct mq_buf arrivals, spare;
	size_t first_arrival, arrived_bytes;
	struct mq_arrival batch; /* the one handed out */
	struct mq_codec messages;
	struct mq_unpacker unpacker;

	struct mq_buf jobs, taken;
	uint64_t takes, buried;

	/* The last had no answer, so its leases are to go back. */
	bool take_lost;
};

static inline struct mq_remote_consumer *
mq_remote_consumer_of(const struct mq_consumer *c)
{
	return mq_unconst(c);
}

static inline struct mq_remote_source *
mq_remote_source(const struct mq_remote_consumer *c, size_t index)
{
	return &MQ_BUF_ITEMS(&c->sources, struct mq_remote_source)[index];
}

/* An answer that may tell of new sources, and may have a result. */
mq_answer_fn mq_remote_take_place;

#define mq_remote_reopen(c, e) mq_remote_handle_open(&(c)->handle, e)

/* The parts of a commit, for a step.  Open the handle before listing. */
void mq_remote_list_done(struct mq_consumer *consumer, struct mq_codec *out,
    bool doubting);
void mq_remote_committed(struct mq_consumer *consumer);

/* Add to the caller's count of missed messages, and make *count 0. */
void mq_remote_pass_missed(const struct mq_remote_consumer *c, uint64_t *count);

void mq_remote_drop_arrivals(struct mq_remote_consumer *c);

/* For one who reads several stores at once, and must wait for none. */

/* A consumer that mq_remote_handle_open is yet to open; NULL on failure.  The
 * options may be changed until then. */
struct mq_remote_consumer *mq_remote_consumer_make(struct mq_remote *r,
    const struct mq_consumer_options *options, uint64_t member,
    struct mq_error *e);

enum mq_prospect {
	MQ_NO_BATCH, /* it has caught up, or finished */
	MQ_BATCH_DUE,
	MQ_BATCH_HERE
};

/* What a fetch would find, by the packets that have been taken in.  It asks the
 * server if that is not known. */
int mq_remote_prospect(struct mq_remote_consumer *c, struct mq_error *e);

/* Have the server answer when there is news, unless it has been asked already.
 */
int mq_remote_arm(struct mq_remote_consumer *c, struct mq_error *e);

/* One of the batches that have come, the next being 0; NULL after the last. */
const struct mq_arrival *mq_remote_arrival(const struct mq_remote_consumer *c,
    size_t index);

/* When it was stored; 0 if it is malformed, which the fetch will say. */
int64_t mq_arrival_time(const struct mq_arrival *arrival);

#endif
