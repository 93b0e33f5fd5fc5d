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

/* A listing does not wait for a broker group that is down. */
#define LISTING(function) .work = (function), .store = MQ_TASK_FAIL_FAST

/* Method, path, query parameters, largest body, function. */
const struct route routes[] = {
	{ "GET", "/topics/{name}/messages",
	    "last offset since until queue tag key header max group wait after "
	    "format",
	    0, .run = route_read },
	{ "GET", "/messages", "key topic since until max", 0,
	    .run = route_find_key },
	{ "GET", "/messages/{name}", "format", 0, .run = route_find_id },

	{ "POST", "/groups/{name}/lease",
	    "topic max lease wait attempts queue tag key header", 0,
	    .run = route_lease },
	{ "POST", "/receipts/ack", "receipt flush", RECEIPTS_BYTES,
	    .run = route_ack },
	{ "POST", "/receipts/nack", "receipt delay dead error flush",
	    RECEIPTS_BYTES, .run = route_nack },
	{ "POST", "/receipts/extend", "receipt lease flush", RECEIPTS_BYTES,
	    .run = route_extend },

	{ "GET", "/topics", "match after max figures", 0,
	    LISTING(route_topics) },
	{ "GET", "/topics/{name}", "", 0, LISTING(route_topic) },
	{ "PUT", "/topics/{name}", "", SETTINGS_BYTES,
	    .work = route_topic_create },
	{ "PATCH", "/topics/{name}", "", SETTINGS_BYTES,
	    .work = route_topic_set },
	{ "DELETE", "/topics/{name}", "", 0, .work = route_topic_delete },
	{ "GET", "/topics/{name}/queues", "", 0, .run = route_queues },

	{ "GET", "/groups", "match max", 0, LISTING(route_groups) },
	{ "GET", "/groups/{name}", "", 0, LISTING(route_group) },
	{ "DELETE", "/groups/{name}", "", 0, .work = route_group_delete },
	{ "POST", "/groups/{name}/seek", "topic to queue dry-run", 0,
	    .work = route_seek },
	{ "POST", "/groups/{name}/redrive", "", 0, .work = route_redrive },

	{ "GET", "/brokers", "", 0, .run = route_brokers },
	{ "GET", "/status", "", 0, .run = route_status },
	{ "GET", "/metrics", "", 0, .run = route_metrics },
	{ "GET", "/health", "", 0, .run = route_health, .open = true },
	{ "GET", "/openapi.json", "", 0, .run = route_openapi, .open = true },
	{ "GET", "/", "", 0, .run = console_page },
	{ "GET", "/console/{name}", "", 0, .run = console_file, .open = true },
	{ 0 },
};
