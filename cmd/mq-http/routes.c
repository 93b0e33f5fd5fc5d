/* The table of routes, except for publishing, whose route is in publish.c.
 * exchange.h defines the columns, and routes.h declares the functions.  Keep
 * openapi.json and mq-http(1) in step with the table. */
#include "routes.h"

#include "console.h"
#include "embed.h"
#include "params.h"

#define SETTINGS_BYTES (64 * MQ_KIB)
#define RECEIPTS_BYTES (16 * MQ_MIB)

EMBED(openapi_text, "cmd/mq-http/openapi.json");

static int
route_openapi(struct exchange *x, struct mq_error *e)
{
	struct mq_buf body = { 0 };

	mq_buf_add_bytes(&body, mq_bytes_of(openapi_text));
	return exchange_reply(x, 200, TYPE_JSON, &body, e);
}

/* Method, path, query parameters, largest body, function, needs no login. */
const struct route routes[] = {
	{ "GET", "/topics/{name}/messages",
	    "last offset since until queue tag key header max group wait after "
	    "format",
	    0, route_read, false },
	{ "GET", "/messages", "key topic since until max", 0, route_find_key,
	    false },
	{ "GET", "/messages/{name}", "format", 0, route_find_id, false },

	{ "POST", "/groups/{name}/lease",
	    "topic max lease wait attempts queue tag key header", 0,
	    route_lease, false },
	{ "POST", "/receipts/ack", "receipt flush", RECEIPTS_BYTES, route_ack,
	    false },
	{ "POST", "/receipts/nack", "receipt delay dead error flush",
	    RECEIPTS_BYTES, route_nack, false },
	{ "POST", "/receipts/extend", "receipt lease flush", RECEIPTS_BYTES,
	    route_extend, false },

	{ "GET", "/topics", "match after max figures", 0, route_topics, false },
	{ "GET", "/topics/{name}", "", 0, route_topic, false },
	{ "PUT", "/topics/{name}", "", SETTINGS_BYTES, route_topic_create,
	    false },
	{ "PATCH", "/topics/{name}", "", SETTINGS_BYTES, route_topic_set,
	    false },
	{ "DELETE", "/topics/{name}", "", 0, route_topic_delete, false },
	{ "GET", "/topics/{name}/queues", "", 0, route_queues, false },

	{ "GET", "/groups", "match max", 0, route_groups, false },
	{ "GET", "/groups/{name}", "", 0, route_group, false },
	{ "DELETE", "/groups/{name}", "", 0, route_group_delete, false },
	{ "POST", "/groups/{name}/seek", "topic to queue dry-run", 0,
	    route_seek, false },
	{ "POST", "/groups/{name}/redrive", "", 0, route_redrive, false },

	{ "GET", "/brokers", "", 0, route_brokers, false },
	{ "GET", "/status", "", 0, route_status, false },
	{ "GET", "/metrics", "", 0, route_metrics, false },
	{ "GET", "/health", "", 0, route_health, true },
	{ "GET", "/openapi.json", "", 0, route_openapi, true },
	{ "GET", "/", "", 0, console_page, false },
	{ "GET", "/console/{name}", "", 0, console_file, true },
	{ 0 },
};
