/* A remote store: the requests and answers, which remote.c matches, and what
 * the remote_ files build on that.
 *
 * Requests are sent ahead of their answers, which come in order.  When the link
 * is lost, all that awaited an answer is forgotten; whoever needed one mends
 * the link and asks again, and each handle opens itself anew when next used. */
#ifndef MQ_CLIENT_REMOTE_H
#define MQ_CLIENT_REMOTE_H

#include "client/dial.h"
#include "client/primary_finder.h"
#include "driver.h"
#include "wire/codec.h"

/* Takes a packet of a request's answer, or else its end. */
typedef int mq_answer_fn(void *owner, struct mq_packet *, const struct mq_end *,
    struct mq_error *);

/* Either side of a copy. */
struct mq_remote_copy {
	int cancel_fd;
	bool pulling, pushing, cancels, arrived;
	struct mq_shipment shipment;
	size_t applies;		 /* that await their answers */
	struct mq_error failure; /* the first, if status */
};

/* Frames that are being read by reference. */
struct mq_remote_frames {
	struct mq_buf asked; /* the references of those that are to come, */
	size_t pieces;	     /* in so many answers */
	int64_t hungry_us;   /* a reader that is back by then is sent more */
};

/* A run of failures that one primary has reported as its own. */
struct mq_remote_outage {
	uint64_t term;
	int64_t first_us, last_us; /* steady; 0 if there has been none */
};

struct mq_remote {
	const struct mq_driver *driver;
	struct mq_options options; /* it owns the URL */
	int64_t patience_us;	   /* for a server that is silent */
	struct mq_id store_id;
	struct mq_witness unflushed; /* what the server still owes a flush */
	struct mq_error failed;	     /* why it has been given up, if status */

	/* Unless it is 0, a lost link is left for the caller to mend, and a
	 * wait for an answer fails at this time with the code MQ_LATE. */
	int64_t hurry_us;

	const char *cluster; /* the URL of one that it is a part of; or NULL */
	struct mq_guide *guide; /* with one, the URL is the lead's address */
	struct mq_lead lead;
	struct mq_remote_outage outage;

	struct mq_link link;
	struct mq_wire wire;
	uint64_t connection; /* a count: handles are good for one */
	bool greeted;
	struct mq_buf awaited;
	size_t asides; /* since the last end, that are no sign of work */
	bool handles[MQ_HANDLES_MAX];

	struct mq_remote_copy copy;
	struct mq_remote_frames frames;

	struct mq_buf request;
	struct mq_end end;    /* the last */
	struct mq_buf result; /* the last that had no owner, */
	struct mq_codec in;   /* and a codec for it */
};

MQ_DRIVER_DECLARE(mq_remote_);

static inline struct mq_remote *
mq_remote_of(struct mq *mq)
{
	return (struct mq_remote *)(void *)mq;
}

/* Drop the replies still to come for an owner that is being closed. */
void mq_remote_discard_replies(struct mq_remote *r, const void *owner);

struct mq_ask {
	enum mq_packet_type type;
	const struct mq_buf *fields;
	struct mq_bytes rest[2];
	mq_answer_fn *answer; /* NULL keeps a result in r->result */
	void *owner;
};

/* These fail with the code MQ_LINK_LOST if mending may help.  The first does
 * not wait for the answer.  The second does, and returns its value or its
 * error. */
int mq_remote_send(struct mq_remote *r, const struct mq_ask *ask,
    struct mq_error *e);
int mq_remote_call(struct mq_remote *r, const struct mq_ask *ask,
    struct mq_error *e);

/* Hand the next packet to its owner.  The first returns 0 if none comes before
 * the deadline or cancel_fd; the second fails if the server is silent for long.
 */
int mq_remote_poll(struct mq_remote *r, int cancel_fd, int64_t deadline_us,
    struct mq_error *e);
int mq_remote_pump(struct mq_remote *r, struct mq_error *e);

/* Hand on all that has come, without waiting; so a lost link is noticed. */
int mq_remote_catch_up(struct mq_remote *r, struct mq_error *e);

/* Pump until every request has been answered. */
int mq_remote_drain(struct mq_remote *r, struct mq_error *e);

/* How many have not been.  The second is the wait of a call, for the one that
 * has so many others behind it. */
size_t mq_remote_awaited(const struct mq_remote *r);
int mq_remote_await(struct mq_remote *r, size_t behind, struct mq_error *e);

/* For an owner: keep a result in r->result, and refuse any other packet. */
int mq_remote_keep(struct mq_remote *r, struct mq_packet *packet,
    struct mq_error *e);

/* Make the last result last as long as *owner, whose buffer it takes. */
void mq_remote_adopt(struct mq_remote *r, struct mq_buf *owner);

/* The server has broken the protocol, and is given up; or has if the codec is
 * bad.
 */
int mq_remote_reject(struct mq_remote *r, const char *why, struct mq_error *e);
int mq_remote_verify(struct mq_remote *r, const struct mq_codec *c,
    struct mq_error *e);

/* End the connection.  The first may improve on *why, unless that is NULL.  The
 * second gives the server up unless *e is a lost link, and the third is that
 * for a server that does not answer; both return -1. */
void mq_remote_hang_up(struct mq_remote *r, struct mq_error *why);
int mq_remote_fail(struct mq_remote *r, struct mq_error *e);
int mq_remote_silent(struct mq_remote *r, struct mq_error *e);

/* Fail with the code MQ_LATE, and keep the connection. */
int mq_remote_late(const struct mq_remote *r, struct mq_error *e);

/* remote_connect.c.  Make one that has yet to connect.  The cluster must
 * outlive it.  It closes the guide, which may be NULL, even on failure. */
struct mq_remote *mq_remote_make(const struct mq_options *options,
    const char *cluster, struct mq_guide *guide, struct mq_error *e);

/* Connect for the first time: by as many tries as the options allow, or by one.
 */
int mq_remote_connect(struct mq_remote *r, struct mq_error *e);
int mq_remote_try_connecting(struct mq_remote *r, struct mq_error *e);

/* After *e: if the link was lost, connect again and return
 * true.  *deadline_us starts at 0, and bounds all the mending of one operation.
 */
bool mq_remote_mend(struct mq_remote *r, int64_t *deadline_us,
    struct mq_error *e);

/* The same, for one that has nothing to save: returns 1 if it has connected, 0
 * if cancel_fd became readable first, or -1. */
int mq_remote_mend_unless(struct mq_remote *r, int cancel_fd,
    int64_t *deadline_us, struct mq_error *e);

/* One try at that, whose failure is left for the next operation to meet.  With
 * a guide it is quick, and may be called in a loop; and one that waits on the
 * link by itself must poll it by wire.watch_us, to learn of a failover. */
bool mq_remote_try_mending(struct mq_remote *r);

/* Call, and mend, for a request that may be repeated. */
int mq_remote_insist(struct mq_remote *r, const struct mq_ask *ask,
    struct mq_error *e);

#endif
