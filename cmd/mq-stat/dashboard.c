#include "dashboard.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "report/broker_rows.h"
#include "report/human.h"
#include "report/listing.h"
#include "screen.h"
#include "trend.h"

/* Measuring disk usage visits every file. */
#define SPACE_EVERY_US (5 * MQ_SECOND)
#define NUMBERS_WIDTH 54 /* typical width of a row without its names */
#define WORK_WIDTH 8	 /* typical width of a work column; see struct table */
#define REPLICA_WIDTH 28 /* a replica's row without its name */
#define NAME_WIDTH_MIN 8
#define NARROW 76 /* a narrower window gets half the graph */

struct dashboard {
	const struct mq_dashboard_options *watch;
	struct mq_screen screen;
	struct mq_trends trends;
	struct mq_disk_usage space;
	int64_t space_due_us;
	struct mq_replication_status replication;
	/* If its status is set, a broker group is down. */
	struct mq_error missing;
	bool topics_had_work, lags_had_work;
	struct mq_buf text, name, chosen;

	/* For the table being drawn. */
	bool shows_work;
	size_t width; /* of the window, less the work columns */
};

struct choice {
	size_t row;
	double weight;
};

static int
heaviest_first(const void *left, const void *right)
{
	const struct choice *const a = left, *const b = right;
	const int order = (a->weight < b->weight) - (a->weight > b->weight);

	return order != 0 ? order : mq_order(a->row, b->row);
}

static int
in_row_order(const void *left, const void *right)
{
	const struct choice *const a = left, *const b = right;

	return mq_order(a->row, b->row);
}

/* Move to the front the heaviest rows that fit in lines, keeping one line for
 * "(N more)" if needed. They stay in their original order, so that they do not
 * jump about between redraws. Returns how many to show. */
static size_t
keep_heaviest(struct mq_buf *chosen, size_t lines)
{
	const size_t count = MQ_BUF_COUNT(chosen, struct choice);
	const size_t shown = count <= lines ? count : lines - (lines > 0);

	if (chosen->failed || count == 0)
		return 0;
	qsort(chosen->data, count, sizeof(struct choice), heaviest_first);
	qsort(chosen->data, shown, sizeof(struct choice), in_row_order);
	return shown;
}

/* Choose the rows whose graphs have the largest totals. Returns how many. */
static size_t
choose_rows(struct mq_buf *chosen, const struct mq_buf *trends, size_t lines)
{
	const size_t count = MQ_BUF_COUNT(trends, struct mq_trend);

	mq_buf_clear(chosen);
	for (size_t i = 0; i < count; i++) {
		struct choice choice = { i, 0 };

		for (size_t j = 0; j < MQ_TREND_SAMPLES; j++)
			choice.weight +=
			    MQ_BUF_ITEMS(trends, struct mq_trend)[i].samples[j];
		mq_buf_add(chosen, &choice, sizeof(choice));
	}
	return keep_heaviest(chosen, lines);
}

/* Add a name, shortened if it would push the numbers out of the window. */
static void
add_name(struct dashboard *d, struct mq_listing *listing, const char *mark,
    const char *name, size_t names_in_row)
{
	const size_t room = d->width - (size_t)mq_min(d->width, NUMBERS_WIDTH);
	const size_t width = (size_t)mq_max(room / names_in_row,
	    NAME_WIDTH_MIN);
	const bool cut = mq_human_width(name) > width;

	mq_buf_clear(&d->name);
	mq_buf_printf(&d->name, "%s", mark);
	mq_buf_add_bytes(&d->name,
	    mq_human_clip(mq_bytes_of(name), width - cut));
	if (cut)
		mq_buf_printf(&d->name, "%s", d->screen.utf8 ? "\u2026" : "~");
	mq_buf_add(&d->name, "", 1);
	mq_listing_text(listing,
	    d->name.failed ? NULL : (const char *)d->name.data);
}

static void
add_graph(const struct dashboard *d, struct mq_listing *listing,
    const struct mq_trend *trend)
{
	/* In a narrow window, drop the oldest bars. The window's edge would cut
	 * off the latest. */
	const size_t skipped = d->width < NARROW ? MQ_TREND_SAMPLES / 2 : 0;
	char text[MQ_TREND_TEXT_SIZE];

	mq_trend_graph(trend, d->screen.utf8, text);
	mq_listing_text(listing,
	    text + mq_human_clip(mq_bytes_of(text), skipped).size);
}

static void
add_topic(struct dashboard *d, struct mq_listing *listing, size_t row,
    const struct mq_trend *trend)
{
	const struct mq_stats *const stats = &d->trends.stats;
	const struct mq_topic_stats *const topic = &MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats)[row];

	add_name(d, listing, "", topic->name, 1);
	mq_listing_number(listing, topic->queues);
	mq_listing_number(listing, topic->messages);
	mq_listing_size(listing, topic->bytes);
	mq_listing_rate(listing, trend->rate);
	if (d->shows_work)
		mq_listing_number(listing, topic->delayed);
	add_graph(d, listing, trend);
}

static void
add_lag(struct dashboard *d, struct mq_listing *listing, size_t row,
    const struct mq_trend *trend)
{
	const struct mq_lag *const lag = &MQ_BUF_ITEMS(&d->trends.stats.lags,
	    struct mq_lag)[row];

	add_name(d, listing, mq_lag_exceeds(lag, &d->watch->limit) ? "! " : "",
	    lag->group, 2);
	add_name(d, listing, "", lag->topic, 2);
	mq_listing_number(listing, lag->members);
	mq_listing_rate(listing, trend->rate);
	mq_listing_number(listing, lag->messages);
	mq_listing_age(listing, lag->age_us);
	if (d->shows_work) {
		mq_listing_number(listing, lag->leases);
		mq_listing_number(listing, lag->retries);
		mq_listing_number(listing, lag->dead);
	}
	add_graph(d, listing, trend);
}

static bool
topics_have_work(const struct mq_stats *stats)
{
	const struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats);

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->topics, *topics); i++)
		if (topics[i].delayed > 0)
			return true;
	return false;
}

static bool
lags_have_work(const struct mq_stats *stats)
{
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags,
	    struct mq_lag);

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++)
		if (lags[i].leases > 0 || lags[i].retries > 0 ||
		    lags[i].dead > 0)
			return true;
	return false;
}

/* The layout of a table. The work_count "work columns" (delayed, leases,
 * retries, dead) come just before the graph. They take room from the names, so
 * they appear only after they have had something to show. */
struct table {
	const char *columns[MQ_COLUMNS_MAX];
	size_t column_count, work_count;
	void (*add_row)(struct dashboard *, struct mq_listing *, size_t row,
	    const struct mq_trend *);
};

static const struct table topic_table = {
	{ "topic", "queues", "messages", "bytes", "in/s", "delayed", "trend" },
	7, 1, add_topic
};
static const struct table lag_table = { { "group", "topic", "members", "out/s",
					    "lag", "behind", "leases",
					    "retries", "dead", "lag trend" },
	10, 3, add_lag };

static void
add_table(struct dashboard *d, struct table table, bool shows_work,
    const struct mq_buf *trends, size_t lines)
{
	struct mq_listing listing = { table.columns, table.column_count,
		.json = false };
	const size_t count = MQ_BUF_COUNT(trends, struct mq_trend);
	const size_t shown = choose_rows(&d->chosen, trends, lines);

	d->shows_work = shows_work;
	d->width = d->screen.columns;
	if (shows_work) {
		d->width -= (size_t)mq_min(d->width,
		    table.work_count * WORK_WIDTH);
	} else {
		listing.column_count -= table.work_count;
		table.columns[listing.column_count - 1] =
		    table.columns[table.column_count - 1];
	}
	for (size_t i = 0; i < shown; i++) {
		const size_t row =
		    MQ_BUF_ITEMS(&d->chosen, struct choice)[i].row;

		table.add_row(d, &listing, row,
		    &MQ_BUF_ITEMS(trends, struct mq_trend)[row]);
	}
	mq_buf_add(&d->text, "\n", count > 0);
	mq_listing_render(&listing, &d->text);
	if (shown < count)
		mq_buf_printf(&d->text, "(%zu more)\n", count - shown);
}

static void
add_title(struct dashboard *d)
{
	const time_t now = (time_t)(d->trends.stats.time_us / MQ_SECOND);
	char clock[16];
	struct tm tm;

	if (localtime_r(&now, &tm) != NULL &&
	    strftime(clock, sizeof(clock), "%T", &tm) > 0)
		mq_buf_printf(&d->text, "%s  ", clock);
	mq_buf_printf(&d->text, "%s used, %s free  ",
	    mq_human_size(d->space.used_bytes).text,
	    mq_human_size(d->space.free_bytes).text);
	mq_buf_add_escaped(&d->text, mq_bytes_of(d->watch->store));
	mq_buf_printf(&d->text, "%s\n",
	    d->screen.has_keys ? "  (q quits)" : "");
}

static void
add_role(struct dashboard *d)
{
	const struct mq_description *const own = &d->replication.description;

	mq_buf_printf(&d->text, "epoch %" PRIu64 ", term %" PRIu64 ", %s",
	    own->epoch, own->term, mq_role_name(own->replica));
	if (own->leadership != MQ_UNELECTED && !own->replica)
		mq_buf_printf(&d->text, " (mandate: %s)",
		    mq_leadership_state_name(own->leadership));
	if (own->replica && own->primary[0] != '\0') {
		mq_buf_printf(&d->text, " of ");
		mq_buf_add_escaped(&d->text, mq_bytes_of(own->primary));
	}
	mq_buf_add(&d->text, "\n", 1);
}

/* Add a table of the replicas furthest behind, in at most lines rows. Returns
 * the lines used, including the heading. */
static size_t
add_replicas(struct dashboard *d, size_t lines)
{
	static const char *const columns[] = { "replica", "attached", "lag",
		"behind" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = false };
	const struct mq_description *const own = &d->replication.description;
	const struct mq_replica *const replicas = MQ_BUF_ITEMS(&own->replicas,
	    struct mq_replica);
	const size_t count = MQ_BUF_COUNT(&own->replicas, *replicas);
	size_t shown;

	if (count == 0)
		return 0;
	mq_buf_clear(&d->chosen);
	for (size_t i = 0; i < count; i++) {
		const struct choice choice = { i,
			(double)mq_replica_lag_bytes(own, &replicas[i]) };

		mq_buf_add(&d->chosen, &choice, sizeof(choice));
	}
	shown = keep_heaviest(&d->chosen, lines);
	d->width = d->screen.columns + NUMBERS_WIDTH - REPLICA_WIDTH;
	for (size_t i = 0; i < shown; i++) {
		const struct mq_replica *const replica =
		    &replicas[MQ_BUF_ITEMS(&d->chosen, struct choice)[i].row];

		add_name(d, &listing, "", replica->name, 1);
		mq_listing_flag(&listing, replica->attached);
		mq_listing_size(&listing, mq_replica_lag_bytes(own, replica));
		mq_listing_age(&listing, replica->lag_us);
	}
	mq_buf_add(&d->text, "\n", 1);
	mq_listing_render(&listing, &d->text);
	if (shown < count)
		mq_buf_printf(&d->text, "(%zu more)\n", count - shown);
	return 2 + shown + (shown < count);
}

/* Add a table of the brokers, unless it needs more than lines rows. Returns the
 * lines used. */
static size_t
add_brokers(struct dashboard *d, size_t lines)
{
	const size_t count = MQ_BUF_COUNT(&d->replication.brokers,
	    struct mq_broker);
	const bool lacks = d->missing.status != 0;

	if (lacks) {
		mq_buf_printf(&d->text, "! ");
		mq_buf_add_escaped(&d->text, mq_bytes_of(d->missing.what));
		mq_buf_add(&d->text, "\n", 1);
	}
	if (count > lines)
		return lacks;
	mq_buf_add(&d->text, "\n", 1);
	mq_add_brokers(&d->replication.brokers, false, &d->text);
	return lacks + 2 + count;
}

/* Add the brokers or replicas, in at most a quarter of the window. Returns the
 * lines used. */
static size_t
add_replication(struct dashboard *d)
{
	if (d->replication.brokers.size > 0)
		return add_brokers(d, d->screen.rows / 4);
	if (!mq_is_replicated(&d->replication))
		return 0;
	add_role(d);
	return 1 + add_replicas(d, d->screen.rows / 4);
}

/* Draw the whole screen. The topic and lag tables each get half of the
 * remaining lines, plus any that the other does not need. */
static int
draw(struct dashboard *d, struct mq_error *e)
{
	const size_t topics = MQ_BUF_COUNT(&d->trends.topics, struct mq_trend);
	const size_t lags = MQ_BUF_COUNT(&d->trends.lags, struct mq_trend);
	const size_t headings = lags > 0 ? 5 : 3;
	size_t lines = d->screen.rows, taken, for_topics;

	mq_buf_clear(&d->text);
	add_title(d);
	taken = headings + add_replication(d);
	lines -= (size_t)mq_min(lines, taken);
	for_topics = (size_t)mq_min(topics, lines - mq_min(lags, lines / 2));
	add_table(d, topic_table, d->topics_had_work, &d->trends.topics,
	    for_topics);
	add_table(d, lag_table, d->lags_had_work, &d->trends.lags,
	    lines - for_topics);
	if (topics == 0)
		mq_buf_printf(&d->text, "\nno topics\n");
	if (mq_buf_check(&d->text, e) == -1)
		return -1;
	return mq_screen_draw(&d->screen, mq_buf_bytes(&d->text), e);
}

static int
refresh(struct dashboard *d, struct mq *mq, struct mq_error *e)
{
	struct mq_stats_options options = d->watch->stats;

	options.may_be_missing = d->trends.taken_us != 0;
	d->missing.status = 0;
	if (!mq_is_showable(mq_trends_update(&d->trends, mq, &options, e), e,
		&d->missing) ||
	    mq_replication_status_collect(mq, &d->replication, e) == -1)
		return -1;
	d->topics_had_work |= topics_have_work(&d->trends.stats);
	d->lags_had_work |= lags_have_work(&d->trends.stats);
	if (d->trends.taken_us < d->space_due_us)
		return 0;
	d->space_due_us = d->trends.taken_us + SPACE_EVERY_US;
	return mq_is_showable(mq_disk_usage(mq, &d->space, e), e, &d->missing) ?
	    0 :
	    -1;
}

static int
run_screen(struct dashboard *d, struct mq *mq, struct mq_error *e)
{
	for (;;) {
		int event;

		if (draw(d, e) == -1 ||
		    (event = mq_screen_wait(&d->screen,
			 d->trends.taken_us + d->watch->interval_us, e)) ==
			-1 ||
		    (event == MQ_SCREEN_DUE && refresh(d, mq, e) == -1))
			return -1;
		if (event == MQ_SCREEN_QUIT)
			return 0;
	}
}

int
mq_dashboard(struct mq *mq, const struct mq_dashboard_options *watch,
    struct mq_error *e)
{
	struct dashboard d = { .watch = watch };
	int rc = refresh(&d, mq, e);

	if (rc == 0) {
		if ((rc = mq_screen_open(&d.screen, e)) == 0)
			rc = run_screen(&d, mq, e);
		mq_screen_close(&d.screen);
	}
	mq_trends_free(&d.trends);
	mq_replication_status_free(&d.replication);
	mq_buf_free(&d.text);
	mq_buf_free(&d.name);
	mq_buf_free(&d.chosen);
	return rc;
}
