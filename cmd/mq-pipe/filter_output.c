#include "filter_output.h"

#include "base/text.h"
#include "cli/creation_notice.h"

bool
mq_filter_output_has_input(const struct mq_filter_output *out)
{
	const char *const from = out->options.input_topic, *name = NULL;
	struct mq_error ignored; /* the consumer will report the same error */
	struct mq_settings settings;
	struct mq_buf names = { 0 };
	bool found = false;

	if (!mq_is_glob(from))
		return mq_topic_settings(out->mq, from, &settings, &ignored) ==
		    0;
	(void)mq_topic_list(out->mq, &names, &ignored);
	while (!found && (name = mq_names_next(&names, name)) != NULL)
		found = mq_glob_matches(from, name);
	mq_buf_free(&names);
	return found;
}

int
mq_filter_output_select(struct mq_filter_output *out, uint32_t queue,
    struct mq_producer **producer, struct mq_error *e)
{
	const size_t slot = queue % MQ_FILTER_PRODUCERS;
	struct mq_producer *opened;

	if (out->producers[slot] == NULL || out->queues[slot] != queue) {
		out->options.has_keyless_queue = true;
		out->options.keyless_queue = queue;
		if (mq_open_writer(out->mq, &out->options, &opened, e) == -1)
			return -1;
		mq_producer_close(out->producers[slot]);
		out->producers[slot] = opened;
		out->queues[slot] = queue;
	}
	*producer = out->producers[slot];
	return 0;
}

void
mq_filter_output_close(struct mq_filter_output *out)
{
	for (size_t i = 0; i < MQ_FILTER_PRODUCERS; i++)
		mq_producer_close(out->producers[i]);
}
