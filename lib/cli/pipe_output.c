#include "cli/pipe_output.h"

#include <errno.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/creation.h"
#include "cli/report.h"

static const enum mq_setting inherited[] = { MQ_SET_QUEUES, MQ_SET_MAX_AGE,
	MQ_SET_MAX_SIZE, MQ_SET_UNREAD };

/* What the input topics have in common. */
struct inputs {
	size_t count;
	struct mq_settings settings;
	bool straddle; /* more than one broker group */
};

/* The higher the rank, the more queues or the more is kept. */
static uint64_t
rank(enum mq_setting setting, uint64_t value)
{
	if (setting == MQ_SET_UNREAD)
		return value == MQ_UNREAD_KEEP;
	return setting == MQ_SET_MAX_AGE && value == MQ_CONSUMED ? 0 : value;
}

/* A value that comes from the store's defaults is left to them. */
static void
merge(struct mq_settings *all, const struct mq_settings *one, bool first)
{
	for (size_t i = 0; i < MQ_COUNT(inherited); i++) {
		const enum mq_setting s = inherited[i];
		const uint64_t ours = rank(s, all->value[s]);
		const uint64_t theirs = rank(s, one->value[s]);

		if (!first && theirs < ours)
			continue;
		if (theirs > ours)
			all->given &= ~(1U << s);
		all->given |= one->given & 1U << s;
		all->value[s] = one->value[s];
	}
}

/* A topic that is missing is no error: a follower waits for it. */
static int
add_input(const struct mq_pipe_output *out, const char *topic,
    struct inputs *inputs, struct mq_error *e)
{
	char *const brokers = inputs->settings.placement.brokers;
	struct mq_settings own;
	const char *home;

	if (mq_topic_settings(out->mq, topic, &own, e) == -1)
		return e->status == EX_NOINPUT ? 0 : -1;
	merge(&inputs->settings, &own, inputs->count++ == 0);
	if (!out->in_cluster)
		return 0;
	home = own.placement.version > 0 ? own.placement.brokers :
					   own.placement.self;
	inputs->straddle |= mq_brokers_count(home) > 1 ||
	    (brokers[0] != '\0' && strcmp(brokers, home) != 0);
	(void)snprintf(brokers, MQ_BROKERS_SIZE, "%s", home);
	return 0;
}

static int
find_inputs(const struct mq_pipe_output *out, struct inputs *inputs,
    struct mq_error *e)
{
	const char *const from = out->options.beside;
	struct mq_buf names = { 0 };
	int rc;

	if (!mq_is_glob(from))
		return add_input(out, from, inputs, e);
	rc = mq_topic_list(out->mq, &names, e);
	for (const char *name = NULL;
	     rc == 0 && (name = mq_names_next(&names, name)) != NULL;)
		if (mq_glob_matches(from, name))
			rc = add_input(out, name, inputs, e);
	mq_buf_free(&names);
	/* The topics of a broker group that is down cannot be read either. */
	return rc == -1 && e->code != EHOSTDOWN ? -1 : 0;
}

/* Is the topic missing, and may producers create topics?  Other
 * faults are left for opening the producer to report. */
static bool
is_to_be_created(const struct mq_pipe_output *out)
{
	struct mq_settings settings;
	struct mq_error e;

	return mq_topic_settings(out->mq, out->options.topic, &settings, &e) ==
	    -1 &&
	    e.status == EX_NOINPUT &&
	    mq_topic_settings(out->mq, "", &settings, &e) == 0 &&
	    settings.value[MQ_SET_AUTO_CREATE];
}

/* A user who may only write to a topic can create it, but not set it. */
static void
report_not_inherited(const struct mq_pipe_output *out,
    const struct mq_settings *wanted)
{
	struct mq_buf change = { 0 };
	struct mq_settings got;
	struct mq_error e;

	if (mq_topic_settings(out->mq, out->options.topic, &got, &e) == -1)
		return;
	for (size_t i = 0; i < MQ_COUNT(inherited); i++) {
		const enum mq_setting s = inherited[i];
		char value[MQ_UNITS_TEXT_SIZE];

		if (rank(s, wanted->value[s]) <= rank(s, got.value[s]))
			continue;
		mq_setting_format(s, wanted->value[s], value);
		mq_buf_printf(&change, " %s=%s", mq_setting_name(s), value);
	}
	if (change.size > 0)
		mq_reportf("topic %s has the store's default settings, since "
			   "those of its input need the admin right: mq-topic "
			   "set %s%.*s",
		    out->options.topic, out->options.topic,
		    MQ_BYTES_ARG(mq_buf_bytes(&change)));
	mq_buf_free(&change);
}

int
mq_pipe_output_open(struct mq_pipe_output *out, bool may_wait,
    struct mq_producer **producer, struct mq_error *e)
{
	struct inputs inputs = { 0 };
	const bool is_new = is_to_be_created(out);
	bool denied = false;

	if (is_new) {
		if (find_inputs(out, &inputs, e) == -1)
			return -1;
		if (inputs.count == 0 && may_wait)
			return 0;
	}
	/* EX_DATAERR: another process has just created it otherwise. */
	if (inputs.count > 0 && !inputs.straddle &&
	    mq_topic_change(out->mq, MQ_TOPIC_CREATE, out->options.topic,
		&inputs.settings, e) == -1 &&
	    !(denied = e->status == EX_NOPERM) && e->status != EX_DATAERR)
		return -1;
	if (mq_pipe_output_select(out, 0, producer, e) == -1)
		return -1;
	if (is_new)
		mq_report_new_topic(out->options.topic);
	if (denied)
		report_not_inherited(out, &inputs.settings);
	return 0;
}

int
mq_pipe_output_select(struct mq_pipe_output *out, uint32_t queue,
    struct mq_producer **producer, struct mq_error *e)
{
	const size_t slot = queue % MQ_PIPE_PRODUCERS;
	struct mq_producer *opened;

	if (out->producers[slot] == NULL || out->queues[slot] != queue) {
		out->options.has_keyless_queue = true;
		out->options.keyless_queue = queue;
		if (mq_producer_open(out->mq, &out->options, &opened, e) == -1)
			return -1;
		mq_producer_close(out->producers[slot]);
		out->producers[slot] = opened;
		out->queues[slot] = queue;
	}
	*producer = out->producers[slot];
	return 0;
}

void
mq_pipe_output_close(struct mq_pipe_output *out)
{
	for (size_t i = 0; i < MQ_PIPE_PRODUCERS; i++)
		mq_producer_close(out->producers[i]);
}
