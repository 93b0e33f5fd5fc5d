/*
 * Acknowledging a group's messages for a client with ack:auto.
 *
 * Such a client never says what it has read, and its kernel confirms bytes that
 * it may never read.  But closing a socket with unread data resets the
 * connection.  So a message stays leased for as long as it may be waiting in
 * the client's receive buffer, and is given back after a reset.
 */
#include <errno.h>

#include "subscription.h"

/* How much a client's receive buffer is taken to hold. */
#define BUFFER_BYTES MQ_MIB

/* How long a client that keeps up is given to read a message. */
#define READ_US MQ_SECOND

/* How long after the end of a client's input a reset may still follow. */
#define RESET_US (100 * MQ_MS)

static uint64_t
confirmed_bytes(const struct mq_connection *c)
{
	const uint64_t written = mq_connection_counts(c).written;

	return written - mq_min(written, mq_connection_unconfirmed(c));
}

/* Acknowledge the messages that end within so many bytes of the output. */
static void
acknowledge(struct subscription *sub, uint64_t bytes)
{
	const struct delivery *const all = MQ_BUF_ITEMS(&sub->deliveries.all,
	    struct delivery);
	struct mq_delivery_verdict verdict = { 0, true, .verdict = MQ_ACK };

	for (size_t i = sub->deliveries.oldest;
	     i < MQ_BUF_COUNT(&sub->deliveries.all, *all) &&
	     all[i].end <= bytes;
	     i++)
		verdict.tag = all[i].tag;
	if (verdict.tag != 0)
		deliveries_end(sub, &verdict, NULL);
}

/* Acknowledge the messages that can no longer be in the receive buffer.
 * Returns how much output is confirmed. */
static uint64_t
acknowledge_displaced(struct subscription *sub)
{
	const struct mq_connection *const c = sub->session->connection;
	const uint64_t confirmed = confirmed_bytes(c);

	sub->checked = mq_connection_counts(c).added;
	if (confirmed > BUFFER_BYTES)
		acknowledge(sub, confirmed - BUFFER_BYTES);
	return confirmed;
}

/* Messages that wait here do not count against the prefetch limit, or it would
 * also limit their rate. */
static void
allow_more(struct subscription *sub)
{
	if (!sub->ended && !sub->session->input_ended)
		mq_subscriber_set_prefetch(sub->subscriber,
		    sub->deliveries.count + sub->prefetch);
}

static void
check_later(struct subscription *sub, uint64_t confirmed)
{
	struct mq_connection *const c = sub->session->connection;
	struct mq_server *const server = mq_connection_server(c);

	sub->added = mq_connection_counts(c).added;
	sub->confirmed = confirmed;
	mq_timer_set(server, &sub->timer, mq_server_now(server) + READ_US);
}

/* A client that has not confirmed all that was sent before the last check has a
 * full receive buffer, so time says nothing about what it has read. */
static void
check(struct mq_timer *timer)
{
	struct subscription *const sub = MQ_CONTAINER(timer,
	    struct subscription, timer);
	struct session *const s = sub->session;
	const uint64_t confirmed = acknowledge_displaced(sub);

	if (confirmed >= sub->added)
		acknowledge(sub, sub->confirmed);
	allow_more(sub);
	if (sub->deliveries.count > 0) {
		check_later(sub, confirmed);
	} else if (sub->ended) {
		subscription_free(sub);
		session_proceed(s);
	}
}

void
auto_ack_sent(struct subscription *sub)
{
	if (mq_connection_counts(sub->session->connection).added >=
	    sub->checked + BUFFER_BYTES / 4)
		(void)acknowledge_displaced(sub);
	allow_more(sub);
	if (!sub->timer.running) {
		sub->timer.expired = check;
		check_later(sub, 0);
	}
}

static void
stop_waiting(struct mq_timer *timer)
{
	session_proceed(MQ_CONTAINER(timer, struct session, closing));
}

/* Many clients shut their side down just before they close the socket, so the
 * connection is kept for a moment.  More output would cause a reset by itself.
 */
void
auto_ack_input_ended(struct session *s)
{
	struct mq_server *const server = mq_connection_server(s->connection);
	struct subscription *sub;

	s->closing.expired = stop_waiting;
	LIST_FOREACH (sub, &s->subscriptions, entry) {
		if (sub->mode != AUTO || sub->deliveries.count == 0)
			continue;
		mq_subscriber_set_prefetch(sub->subscriber, 0);
		mq_timer_set(server, &s->closing,
		    mq_server_now(server) + RESET_US);
		mq_connection_pause(s->connection, true);
	}
}

/* A client that has closed its socket without a reset has read all that it
 * confirmed, and one that is still connected can read it yet.  But a browser
 * reads on after its page has closed the WebSocket, and discards the rest. */
void
auto_ack_close(struct subscription *sub, const struct mq_error *why)
{
	const struct session *const s = sub->session;

	if (s->input_ended && mq_connection_is_websocket(s->connection))
		return;
	if (why == NULL ||
	    (why->code != ECONNRESET && why->code != EPIPE &&
		why->code != ETIMEDOUT))
		acknowledge(sub, confirmed_bytes(s->connection));
}
