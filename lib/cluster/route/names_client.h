/* Asking name servers without waiting for them.  Each has a thread, started
 * when it is first asked, since even to look up its name may block. */
#ifndef MQ_CLUSTER_ROUTE_NAMES_CLIENT_H
#define MQ_CLUSTER_ROUTE_NAMES_CLIENT_H

#include "cluster/route/name_servers.h"
#include "cluster/route/route_table.h"

struct mq_inquiry;

/* It is always for the routes, and may be for a topic's holders too. */
struct mq_question {
	uint64_t number;
	uint64_t digest; /* of routes that need not be sent again; or 0 */
	char topic[MQ_PATTERN_MAX + 1]; /* or empty */
};

/* All zeros to begin. */
struct mq_answer {
	uint64_t number; /* of its question */
	int64_t time_us;
	struct mq_error failure; /* if status */
	uint64_t digest;
	bool unchanged; /* so the atlas is empty */
	struct mq_atlas atlas;
	struct mq_buf holders; /* struct mq_holder */
};

void mq_answer_free(struct mq_answer *answer);

int mq_inquiry_open(struct mq_inquiry **opened,
    const struct mq_name_servers *servers, int64_t timeout_us,
    struct mq_error *e);

/* It does not wait for a thread that is waiting itself. */
void mq_inquiry_close(struct mq_inquiry *q);

/* It takes the place of any question that the server has not been put yet. */
void mq_inquiry_ask(struct mq_inquiry *q, size_t server,
    const struct mq_question *question);

/* Take an answer, waiting for one until the deadline; false if none came. */
bool mq_inquiry_take(struct mq_inquiry *q, int64_t deadline_us, size_t *server,
    struct mq_answer *answer);

#endif
