/* Asking name servers without blocking.  Each name server gets a thread,
 * started at its first question, because even resolving its host name may
 * block.  All the clients in a process share that thread and its connection. */
#ifndef MQ_CLUSTER_ROUTE_NAMES_CLIENT_H
#define MQ_CLUSTER_ROUTE_NAMES_CLIENT_H

#include "cluster/route/name_servers.h"
#include "cluster/route/route_table.h"

struct mq_names_client;

/* A question always asks for the routes.  It may also ask which broker groups
 * hold a topic. */
struct mq_names_question {
	uint64_t number;

	/* Of the routes that the client has already, which the server need not
	 * send again; or 0. */
	uint64_t digest;

	char topic[MQ_PATTERN_MAX + 1]; /* a name or glob, or empty */
};

/* A name server's answer to a question.  Initialize it to zeros. */
struct mq_names_answer {
	uint64_t number; /* the question's number */
	int64_t time_us;
	struct mq_error failure; /* valid if status is not 0 */
	uint64_t digest;

	/* The digest matched, so the route table was not sent. */
	bool unchanged;

	struct mq_route_table table;
	struct mq_buf holders; /* struct mq_topic_holder */
};

void mq_names_answer_free(struct mq_names_answer *answer);

int mq_names_client_open(struct mq_names_client **opened,
    const struct mq_name_servers *servers, int64_t timeout_us,
    struct mq_error *e);

/* Close the client.  This does not wait for threads that are blocked on a
 * server. */
void mq_names_client_close(struct mq_names_client *client);

/* Queue a question for a server, replacing any that has not been sent to it
 * yet. */
void mq_names_client_ask(struct mq_names_client *client, size_t server,
    const struct mq_names_question *question);

/* Wait until the deadline for an answer from any server.  Returns false if none
 * came.  The caller frees the answer. */
bool mq_names_client_receive(struct mq_names_client *client,
    int64_t deadline_us, size_t *server, struct mq_names_answer *answer);

#endif
