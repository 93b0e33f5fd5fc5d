#include "store/gc/min_end.h"

#include <inttypes.h>
#include <stdio.h>

#include "store/checkpoint.h"
#include "store/kvfile.h"

#define NAME "whole"

int
mq_min_end_read(const struct mq_dir *dir, struct mq_log_point *min_end,
    struct mq_error *e)
{
	uint64_t numbers[2];
	const int found = mq_numbers_read(dir, NAME, "at", numbers,
	    MQ_COUNT(numbers), e);

	*min_end = (struct mq_log_point){ numbers[0], (uint32_t)numbers[1] };
	return found;
}

int
mq_min_end_raise(const struct mq_dir *dir, struct mq_log_point min_end,
    struct mq_error *e)
{
	struct mq_log_point before;
	char text[64];

	if (mq_min_end_read(dir, &before, e) == -1)
		return -1;
	/* Sync even so: whoever raised it may have died before syncing. */
	if (before.position >= min_end.position)
		return mq_file_sync(dir, ".", e);
	(void)snprintf(text, sizeof(text), "at %020" PRIu64 " %020" PRIu32 "\n",
	    min_end.position, min_end.epoch_mark);
	return mq_kvfile_write(dir, NAME, text, e);
}

int
mq_min_end_remove(const struct mq_dir *dir, struct mq_error *e)
{
	return mq_kvfile_write(dir, NAME, NULL, e);
}
