/* A connection's deadlines.  They share one timer, which is only ever moved to
 * an earlier time, so that steady traffic does not touch it. */
#include <errno.h>

#include "server/core/internal.h"

#define HANDSHAKE_US (5 * MQ_SECOND)
#define LOGIN_US (5 * MQ_SECOND)
#define STALL_US (30 * MQ_SECOND)

/* A packet must arrive within this time, and a millisecond for each byte. */
#define PACKET_US (10 * MQ_SECOND)

/* How long the last output of a failed connection may go unread. */
#define FAILED_STALL_US MQ_SECOND

#define LINGER_US (250 * MQ_MS)

static int64_t
after(int64_t start_us, int64_t limit_us)
{
	return limit_us == 0 || limit_us == MQ_NEVER ? MQ_NEVER :
						       start_us + limit_us;
}

static int64_t
stall_limit_us(const struct mq_connection *c)
{
	const int64_t given_us = c->server->protocol->stall_us;

	return given_us != 0 ? given_us : STALL_US;
}

static int64_t
linger_us(const struct mq_connection *c)
{
	const int64_t given_us = c->server->protocol->linger_us;

	return given_us == 0 || c->refused || c->server->stopping ? LINGER_US :
								    given_us;
}

static int64_t
login_due(const struct mq_connection *c)
{
	const int64_t given_us = c->server->protocol->login_us;

	if (!mq_list_has(c, MQ_LIST_UNIDENTIFIED) || c->login.attempt != NULL)
		return MQ_NEVER;
	return after(c->stage_us, given_us != 0 ? given_us : LOGIN_US);
}

/* When the client will have been too slow to send. */
static int64_t
input_due(const struct mq_connection *c)
{
	const struct mq_input_state *const in = &c->input;
	const int64_t stall_us = stall_limit_us(c);
	int64_t due_us = after(c->read_us, c->silence_us);

	if (!in->reading)
		return MQ_NEVER;
	if (!in->is_partial || stall_us == MQ_NEVER)
		return due_us;
	due_us = mq_sooner(due_us, c->read_us + stall_us);
	return mq_sooner(due_us,
	    in->packet_us + PACKET_US + (int64_t)(in->end - in->start) * MQ_MS);
}

/* When the client will have been too slow to read. */
static int64_t
output_due(const struct mq_connection *c)
{
	if (c->stage == MQ_ENDING)
		return (c->write_us > c->stage_us ? c->write_us : c->stage_us) +
		    (c->failure != NULL ? FAILED_STALL_US : STALL_US);
	return c->output.blocked &&
		(!c->output.may_stall || mq_output_has_replies_unread(c)) ?
	    after(c->write_us, stall_limit_us(c)) :
	    MQ_NEVER;
}

static int64_t
keepalive_due(const struct mq_connection *c)
{
	return c->output.blocked ? MQ_NEVER :
				   after(c->write_us, c->keepalive_us);
}

static int64_t
next_due(const struct mq_connection *c)
{
	int64_t due_us;

	if (c->stage == MQ_HANDSHAKING)
		return c->stage_us + HANDSHAKE_US;
	if (c->stage == MQ_ENDING)
		return output_due(c);
	if (c->stage == MQ_LINGERING)
		return c->stage_us + linger_us(c);
	due_us = mq_sooner(login_due(c), input_due(c));
	due_us = mq_sooner(due_us, output_due(c));
	due_us = mq_sooner(due_us, keepalive_due(c));
	return c->login.resume_us > c->server->now_us ?
	    mq_sooner(due_us, c->login.resume_us) :
	    due_us;
}

/* Time in which the core does not read is not held against the client. */
void
mq_timeouts_schedule(struct mq_connection *c)
{
	struct mq_input_state *const in = &c->input;
	const bool reading = mq_connection_takes_input(c) && !in->ended &&
	    !c->lent && in->wanted == 0;
	int64_t due_us;

	if (reading && !in->reading)
		c->read_us = in->packet_us = c->server->now_us;
	in->reading = reading;
	due_us = next_due(c);
	if (due_us < (c->timer.running ? c->timer.due_us : MQ_NEVER))
		mq_timer_set(c->server, &c->timer, due_us);
}

static void
time_out(struct mq_connection *c, const char *action, bool can_report)
{
	struct mq_error why;

	(void)mq_fail(&why, ETIMEDOUT, "wait for the client to %s", action);
	if (can_report)
		mq_connection_fail(c, &why);
	else
		mq_connection_abort(c, &why);
}

void
mq_timeouts_expired(struct mq_timer *timer)
{
	struct mq_connection *const c = MQ_CONTAINER(timer,
	    struct mq_connection, timer);
	const int64_t now_us = c->server->now_us;

	mq_connection_touch(c);
	if (now_us < next_due(c))
		return;
	if (c->stage == MQ_HANDSHAKING) {
		time_out(c, "finish the TLS handshake", false);
	} else if (c->stage == MQ_LINGERING) {
		c->input.ended = true;
	} else if (now_us >= output_due(c)) {
		time_out(c, "read", false);
	} else if (now_us >= login_due(c)) {
		time_out(c, "log in", true);
	} else if (now_us >= input_due(c)) {
		time_out(c, "send", true);
	} else {
		c->write_us = now_us;
		if (c->server->protocol->keepalive != NULL)
			c->server->protocol->keepalive(c);
	}
}

void
mq_connection_set_timeouts(struct mq_connection *c, int64_t silence_us,
    int64_t keepalive_us)
{
	if (c->keepalive_us == 0 && !c->output.blocked)
		c->write_us = c->server->now_us;
	c->silence_us = silence_us;
	c->keepalive_us = keepalive_us;
	mq_connection_touch(c);
}

void
mq_connection_allow_stall(struct mq_connection *c, bool allowed)
{
	if (c->output.may_stall && !allowed)
		c->write_us = c->server->now_us;
	c->output.may_stall = allowed;
	mq_connection_touch(c);
}
