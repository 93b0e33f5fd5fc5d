/* Asking name servers without blocking.  Each name server gets a thread,
 * started at its first question, because even resolving its host name may
 * block. */
#ifndef MQ_CLUSTER_ROUTE_NAMES_CLIENT_H
#define MQ_CLUSTER_ROUTE_NAMES_CLIENT_H

#include "cluster/route/name_servers.h"
#include "cluster/route/route_table.h"

struct mq_inquiry;

/* A question always asks for the routes.  It may also ask which broker groups
 * hold a topic. */
struct mq_question {
	uint64_t number;

	/* Of the routes that the client has already, which the server need not
	 * send again; or 0. */
	uint64_t digest;

	char topic[MQ_PATTERN_MAX + 1]; /* a name or glob, or empty */
};

/* A name server's answer to a question.  Initialize it to zeros. */
struct mq_answer {
	uint64_t number; /* the question's number */
	int64_t time_us;
	struct mq_error failure; /* valid if status is not 0 */
	uint64_t digest;

	/* The digest matched, so the route table was not sent. */
	bool unchanged;

	struct mq_atlas atlas;
	struct mq_buf holders; /* struct mq_holder */
};

void mq_answer_free(struct mq_answer *answer);

int mq_inquiry_open(struct mq_inquiry **opened,
    const struct mq_name_servers *servers, int64_t timeout_us,
    struct mq_error *e);

/* Close the client.  This does not wait for threads that are blocked on a
 * server; the last thread to finish frees the memory. */
void mq_inquiry_close(struct mq_inquiry *q);

/* Queue a question for a server, replacing any that has not been sent to it
 * yet. */
void mq_inquiry_ask(struct mq_inquiry *q, size_t server,
    const struct mq_question *question);

/* Wait until the deadline for an answer from any server.  Returns false if none
 * came.  The caller frees the answer. */
bool mq_inquiry_take(struct mq_inquiry *q, int64_t deadline_us, size_t *server,
    struct mq_answer *answer);

#endif
