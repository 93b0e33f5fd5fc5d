/* Administering a cluster's topics and consumer groups: settings, listing,
 * seeking, deleting and redriving. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "cluster/placement.h"

struct topic_request {
	const char *name;
	enum mq_change change;
	const struct mq_settings *wanted;
	struct mq_settings *settings;
	bool answered;
};

static int
change_copy(void *arg, struct mq_broker_group *broker_group, struct mq_error *e)
{
	const struct topic_request *const r = arg;

	return mq_topic_change(broker_group->mq, r->change, r->name, r->wanted,
	    e);
}

static int
change_found(struct mq_cluster *c, struct topic_request *r,
    struct mq_topic_copies *copies, struct mq_error *e)
{
	const bool is_new = r->change == MQ_TOPIC_CREATE &&
	    copies->authority == NULL;
	struct mq_broker_group *home;

	if ((is_new ? mq_topic_copies_need_none(r->name, copies, e) :
		      mq_topic_copies_need_all(c, r->name, copies, e)) == -1)
		return -1;
	if (r->change != MQ_TOPIC_DELETE &&
	    (r->wanted->placement.brokers[0] != '\0' ||
		copies->settings.placement.version > 0))
		return mq_topic_place(c, r->change, r->name, r->wanted, copies,
		    e);
	if (!is_new)
		return mq_broker_groups_visit(c, &copies->found, change_copy, r,
		    e);
	if ((home = mq_topic_choose_home(c, r->name, e)) == NULL)
		return -1;
	return mq_broker_group_call(c, home, change_copy, r, e);
}

int
mq_cluster_topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e)
{
	static const struct mq_settings none;
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct topic_request r = { name, change,
		.wanted = settings != NULL ? settings : &none };
	struct mq_topic_copies w = { 0 };
	int rc;

	if (name[0] == '\0' && change == MQ_TOPIC_SET)
		return mq_cluster_visit(c, change_copy, &r, e);
	if ((rc = mq_name_check("topic", name, e)) == 0 &&
	    (rc = mq_topic_search(c, name, &w, e)) == 0)
		rc = change_found(c, &r, &w, e);
	mq_topic_copies_free(&w);
	return rc;
}

static int
read_defaults(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct topic_request *const r = arg;

	if (!r->answered &&
	    mq_topic_settings(broker_group->mq, "", r->settings, e) == -1)
		return -1;
	r->answered = true;
	return 0;
}

int
mq_cluster_topic_settings(struct mq *mq, const char *name,
    struct mq_settings *settings, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct topic_request r = { name, .settings = settings };
	struct mq_topic_copies w = { 0 };
	int rc;

	if (name[0] == '\0') {
		rc = mq_cluster_visit(c, read_defaults, &r, e);
		return r.answered ? 0 : rc;
	}
	if ((rc = mq_name_check("topic", name, e)) == 0 &&
	    (rc = mq_topic_locate(c, name, &w, e)) == 0 && w.found.size == 0)
		rc = mq_topic_copies_need_all(c, name, &w, e);
	if (rc == 0) {
		*settings = w.settings;
		memcpy(settings->placement.self, w.authority->broker,
		    sizeof(settings->placement.self));
	}
	mq_topic_copies_free(&w);
	return rc;
}

/* Merge two sorted lists of names into one, without duplicates. */
static void
merge_names(const struct mq_buf *left, const struct mq_buf *right,
    struct mq_buf *out)
{
	const char *a = mq_names_next(left, NULL);
	const char *b = mq_names_next(right, NULL);

	while (a != NULL || b != NULL) {
		const int order = a == NULL ? 1 : b == NULL ? -1 : strcmp(a, b);
		const char *const first = order <= 0 ? a : b;

		mq_buf_add(out, first, strlen(first) + 1);
		if (order <= 0)
			a = mq_names_next(left, a);
		if (order >= 0)
			b = mq_names_next(right, b);
	}
}

static int
merge_topic_list(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct mq_buf *const names = arg;
	struct mq_buf own = { 0 }, merged = { 0 };
	const int rc = mq_topic_list(broker_group->mq, &own, e);

	if (rc == 0) {
		merge_names(names, &own, &merged);
		mq_buf_free(names);
		*names = merged;
	}
	mq_buf_free(&own);
	return rc == -1 ? -1 : mq_buf_check(names, e);
}

int
mq_cluster_topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e)
{
	mq_buf_clear(names);
	return mq_cluster_visit(mq_cluster_of(mq), merge_topic_list, names, e);
}

struct cluster_seek {
	const struct mq_seek_options *options;
	const struct mq_settings *settings;
	struct mq_buf *moves, own;
};

/* Add one broker group's result of a seek to the sum.  Offsets are those on the
 * queue's current broker group.  Unread messages on a former one are added to
 * the end. */
static void
add_move(struct mq_cursor_move *sum, const struct mq_cursor_move *move,
    bool at_home)
{
	sum->end += move->end - (at_home ? 0 : move->to);
	if (!at_home)
		return;
	sum->to += move->to;
	sum->from = mq_cursor_sum(sum->from, move->from);
}

static int
seek_broker_group(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct cluster_seek *const s = arg;
	const struct mq_placement *const placement = &s->settings->placement;
	const struct mq_placement_share share = mq_placement_share_of(placement,
	    broker_group->broker, 0);
	const struct mq_cursor_move *own;

	if (mq_group_seek(broker_group->mq, s->options, &s->own, e) == -1)
		return -1;
	own = MQ_BUF_ITEMS(&s->own, struct mq_cursor_move);
	for (size_t i = 0; i < MQ_BUF_COUNT(&s->own, *own); i++) {
		if (i == MQ_BUF_COUNT(s->moves, *own))
			mq_buf_add(s->moves,
			    &(struct mq_cursor_move){
				own[i].queue, .from = MQ_NO_CURSOR },
			    sizeof(*own));
		if (mq_buf_check(s->moves, e) == -1)
			return -1;
		add_move(&MQ_BUF_ITEMS(s->moves, struct mq_cursor_move)[i],
		    &own[i],
		    placement->version == 0 ||
			mq_placement_share_owns(&share, own[i].queue));
	}
	return 0;
}

/* Seek to an offset, on the queue's own broker group only, since an offset has
 * a meaning in just one log. */
static int
seek_offset(struct mq_cluster *c, struct cluster_seek *s,
    const struct mq_topic_copies *copies, struct mq_error *e)
{
	const uint32_t queue = s->options->queue;
	char name[MQ_NAME_MAX + 1];
	struct mq_broker_group *home;

	if (copies->settings.placement.version == 0)
		return mq_refuse(e, EX_USAGE,
		    "topic %s is on several broker groups, each with its own offsets; seek by time",
		    s->options->topic);
	mq_brokers_home(copies->settings.placement.brokers,
	    queue == MQ_ANY_QUEUE ? 0 : queue, name);
	if ((home = mq_cluster_broker_group(c, name, e)) == NULL)
		return -1;
	return mq_broker_group_call(c, home, seek_broker_group, s, e);
}

int
mq_cluster_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct mq_topic_copies w = { 0 };
	struct cluster_seek s = { options, &w.settings, .moves = moves };
	int rc;

	mq_buf_clear(moves);
	if ((rc = mq_name_check("topic", options->topic, e)) == 0 &&
	    (rc = mq_topic_search(c, options->topic, &w, e)) == 0 &&
	    (rc = mq_topic_copies_need_all(c, options->topic, &w, e)) == 0)
		rc = options->to == MQ_SEEK_OFFSET &&
			mq_broker_groups_count(&w.found) > 1 ?
		    seek_offset(c, &s, &w, e) :
		    mq_broker_groups_visit(c, &w.found, seek_broker_group, &s,
			e);
	if (rc == -1 && moves->size > 0 && !options->dry_run)
		mq_error_suffix(e,
		    "; only some cursors have moved, so run it again");
	mq_topic_copies_free(&w);
	mq_buf_free(&s.own);
	return rc;
}

struct group_request {
	const char *group;

	/* Counts redriven messages; NULL to delete the group. */
	uint64_t *moved;

	bool found;
};

static int
visit_group(void *arg, struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct group_request *const r = arg;
	uint64_t moved = 0;
	const int rc = r->moved == NULL ?
	    mq_group_delete(broker_group->mq, r->group, e) :
	    mq_group_redrive(broker_group->mq, r->group, &moved, e);

	if (r->moved != NULL)
		*r->moved += moved;
	r->found |= rc == 0;
	return rc == -1 && e->status != EX_NOINPUT ? -1 : 0;
}

static int
change_group(struct mq_cluster *c, struct group_request r, struct mq_error *e)
{
	if (mq_cluster_visit(c, visit_group, &r, e) == -1)
		return -1;
	return r.found ? 0 : mq_cluster_missing(c, "group", r.group, e);
}

int
mq_cluster_group_delete(struct mq *mq, const char *group, struct mq_error *e)
{
	return change_group(mq_cluster_of(mq),
	    (struct group_request){ .group = group }, e);
}

int
mq_cluster_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e)
{
	*moved = 0;
	return change_group(mq_cluster_of(mq),
	    (struct group_request){ group, .moved = moved }, e);
}
