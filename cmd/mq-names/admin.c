#include "admin.h"

#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"
#include "cli/diagnostics.h"
#include "cluster/route/names_client.h"
#include "report/listing.h"

/* Wait this long before also asking the next server. */
#define NEXT_US (100 * MQ_MS)

static void
add_node(struct mq_listing *listing, const struct mq_route_entry *entry,
    size_t index)
{
	const struct mq_node *const node = mq_node_at(&entry->route, index);
	char id[2 * MQ_ID_SIZE + 1];

	mq_hex_format(mq_bytes_at(&entry->route.store_id, MQ_ID_SIZE), id);
	mq_listing_text(listing, entry->route.broker);
	mq_listing_text(listing, node->address);
	if (node->silent)
		mq_listing_text(listing, "silent");
	else
		mq_listing_text(listing,
		    node->primary && index == 0 ? "primary" : "standby");
	mq_listing_number(listing, node->term);
	mq_listing_number(listing, node->epoch);
	mq_listing_number(listing, node->end);
	if (entry->listed) {
		mq_listing_number(listing, entry->topics);
		mq_listing_number(listing, entry->queues);
	} else {
		mq_listing_text(listing, NULL);
		mq_listing_text(listing, NULL);
	}
	if (listing->json)
		mq_listing_text(listing, id);
}

static int
print_nodes(const struct mq_route_table *table, bool json, struct mq_error *e)
{
	static const char *const columns[] = { "broker", "address", "state",
		"term", "epoch", "position", "topics", "queues", "store" };
	struct mq_listing listing = { columns, MQ_COUNT(columns) - !json,
		.json = json };
	size_t rows = 0;

	for (size_t i = 0; i < mq_route_table_count(table); i++)
		for (size_t j = 0;
		     j < mq_node_count(&mq_route_table_at(table, i)->route);
		     j++, rows++)
			add_node(&listing, mq_route_table_at(table, i), j);
	return mq_listing_print(&listing, e) == -1 ? -1 : rows == 0;
}

/* This works because a holder's first field is the broker group's name. */
static int
compare_holders(const void *a, const void *b)
{
	return strcmp(a, b);
}

static int
print_holders(struct mq_buf *holders, bool json, struct mq_error *e)
{
	static const char *const columns[] = { "broker", "topics", "queues" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = json };
	struct mq_topic_holder *const all = MQ_BUF_ITEMS(holders,
	    struct mq_topic_holder);
	const size_t count = MQ_BUF_COUNT(holders, struct mq_topic_holder);

	if (count == 0)
		return 1;
	qsort(all, count, sizeof(*all), compare_holders);
	for (size_t i = 0; i < count; i++) {
		mq_listing_text(&listing, all[i].broker);
		mq_listing_number(&listing, all[i].topics);
		mq_listing_number(&listing, all[i].queues);
	}
	return mq_listing_print(&listing, e);
}

/* Return the first successful answer from any server.  The wait needs no
 * deadline, since each question is answered or fails within the timeout. */
static int
ask_any(struct mq_names_client *names_client, size_t count,
    const struct mq_names_question *question, size_t *server,
    struct mq_names_answer *answer, struct mq_error *e)
{
	for (size_t asked = 0, failed = 0; failed < count;) {
		if (asked < count)
			mq_names_client_ask(names_client, asked++, question);
		if (!mq_names_client_receive(names_client,
			asked < count ? mq_clock_steady_us() + NEXT_US :
					MQ_NEVER,
			server, answer))
			continue;
		if (answer->failure.status == 0)
			return 0;
		if (failed++ == 0 || e->status == EX_UNAVAILABLE)
			*e = answer->failure;
	}
	return -1;
}

int
mq_names_admin_list(const struct mq_name_servers *servers, const char *topic,
    bool json, int64_t timeout_us, struct mq_error *e)
{
	struct mq_names_question question = { .number = 1 };
	struct mq_names_answer answer = { 0 };
	struct mq_names_client *names_client;
	size_t server = 0;
	int rc;

	if (topic != NULL && mq_topic_pattern_check(topic, e) == -1)
		return -1;
	if (topic != NULL &&
	    strlcpy(question.topic, topic, sizeof(question.topic)) >
		MQ_PATTERN_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a topic pattern has at most %d bytes", MQ_PATTERN_MAX);
	if (mq_names_client_open(&names_client, servers, timeout_us, e) == -1)
		return -1;
	rc = ask_any(names_client, servers->count, &question, &server, &answer,
	    e);
	mq_names_client_close(names_client);
	if (rc == -1)
		return -1;
	if (!answer.table.complete)
		mq_reportf("%s has only just started, and may not know all",
		    servers->urls[server]);
	rc = topic != NULL ? print_holders(&answer.holders, json, e) :
			     print_nodes(&answer.table, json, e);
	mq_names_answer_free(&answer);
	return rc;
}

int
mq_names_admin_forget(const struct mq_name_servers *servers, const char *broker,
    int64_t timeout_us, struct mq_error *e)
{
	struct mq_buf fields = { 0 };
	struct mq_codec out = mq_encoder(&fields);
	struct mq_error later;
	int rc = 0;

	(void)mq_code_name(&out, broker);
	for (size_t i = 0; i < servers->count; i++) {
		struct mq_names_connection link = { servers->urls[i],
			servers->cluster, .timeout_us = timeout_us };

		if (mq_names_connection_call(&link, MQ_RETIRE, &fields,
			rc == 0 ? e : &later) == -1)
			rc = -1;
		mq_names_connection_close(&link);
	}
	mq_buf_free(&fields);
	return rc;
}
