#include "report/broker_rows.h"

#include "report/stats.h"

static void
add_primary(struct mq_listing *listing, const struct mq_description *d)
{
	const struct mq_replica *const replicas = MQ_BUF_ITEMS(&d->replicas,
	    struct mq_replica);
	uint64_t in_sync = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&d->replicas, *replicas); i++)
		in_sync += replicas[i].in_sync;
	mq_listing_number(listing, d->term);
	mq_listing_number(listing, d->end);
	if (d->leadership == MQ_UNELECTED)
		return;
	mq_listing_text(listing, mq_leadership_state_name(d->leadership));
	mq_listing_number(listing, d->high_watermark);
	mq_listing_number(listing, in_sync);
}

void
mq_add_brokers(const struct mq_buf *brokers, bool json, struct mq_buf *out)
{
	static const char *const columns[] = { "broker", "up", "term",
		"position", "mandate", "horizon", "in_sync" };
	struct mq_listing listing = { columns, MQ_COUNT(columns), json,
		.type = "broker" };
	const struct mq_broker *const all = MQ_BUF_ITEMS(brokers,
	    struct mq_broker);

	for (size_t i = 0; i < MQ_BUF_COUNT(brokers, *all); i++) {
		mq_listing_text(&listing, all[i].name);
		mq_listing_flag(&listing, all[i].up);
		if (all[i].up)
			add_primary(&listing, &all[i].primary);
		while (listing.column != 0)
			mq_listing_text(&listing, NULL);
	}
	mq_listing_render(&listing, out);
}

void
mq_add_nodes(const struct mq_buf *brokers, bool json, struct mq_buf *out)
{
	static const char *const columns[] = { "broker", "node", "role",
		"heard", "epoch", "term", "position" };
	struct mq_listing listing = { columns, MQ_COUNT(columns), json,
		.type = "node" };
	const struct mq_broker *const all = MQ_BUF_ITEMS(brokers,
	    struct mq_broker);

	for (size_t b = 0; b < MQ_BUF_COUNT(brokers, *all); b++) {
		const struct mq_broker_node *const nodes =
		    MQ_BUF_ITEMS(&all[b].nodes, struct mq_broker_node);

		for (size_t i = 0; i < MQ_BUF_COUNT(&all[b].nodes, *nodes);
		     i++) {
			mq_listing_text(&listing, all[b].name);
			mq_add_location(&listing, nodes[i].address);
			mq_listing_text(&listing,
			    mq_role_name(!nodes[i].primary));
			mq_listing_flag(&listing, !nodes[i].silent);
			mq_listing_number(&listing, nodes[i].epoch);
			mq_listing_number(&listing, nodes[i].term);
			mq_listing_number(&listing, nodes[i].end);
		}
	}
	mq_listing_render(&listing, out);
}

void
mq_add_broker_replicas(const struct mq_buf *brokers, bool json,
    struct mq_buf *out)
{
	const char *const columns[] = { "broker", MQ_REPLICA_COLUMNS(json) };
	struct mq_listing listing = { columns, MQ_COUNT(columns), json,
		.type = "replica" };
	const struct mq_broker *const all = MQ_BUF_ITEMS(brokers,
	    struct mq_broker);

	for (size_t b = 0; b < MQ_BUF_COUNT(brokers, *all); b++) {
		const struct mq_description *const d = &all[b].primary;

		for (size_t i = 0; all[b].up &&
		     i < MQ_BUF_COUNT(&d->replicas, struct mq_replica);
		     i++) {
			mq_listing_text(&listing, all[b].name);
			mq_add_replica(&listing, d, i);
			if (listing.column != 0)
				mq_listing_text(&listing, NULL);
		}
	}
	mq_listing_render(&listing, out);
}
