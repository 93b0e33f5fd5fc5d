#include "log/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/search.h"

#define NAME_DIGITS 20
#define PACKED_SUFFIX ".zst"

void
mq_segment_name(uint64_t base, bool packed, char name[MQ_PATH_SIZE])
{
	(void)snprintf(name, MQ_PATH_SIZE, "commitlog/%0*" PRIu64 "%s",
	    NAME_DIGITS, base, packed ? PACKED_SUFFIX : "");
}

int
mq_segment_remove(const struct mq_dir *dir, uint64_t base, bool packed_too,
    struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	mq_segment_name(base, false, name);
	if (mq_file_remove(dir, name, e) == -1)
		return -1;
	mq_segment_name(base, true, name);
	return packed_too ? mq_file_remove(dir, name, e) : 0;
}

int
mq_segment_fail(const struct mq_log *log, const char *verb,
    const struct mq_segment *segment, struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	mq_segment_name(segment->base, segment->packed, name);
	return mq_file_fail(e, log->dir, verb, name);
}

int
mq_segment_open(const struct mq_log *log, struct mq_segment *segment,
    uint64_t base, bool packed, int flags, struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	mq_close_fd(&segment->fd);
	mq_segment_name(base, packed, name);
	*segment = (struct mq_segment){ mq_file_open(log->dir, name, flags, e),
		base, mq_log_next_base(log, base), packed };
	return segment->fd == -1 ? -1 : 0;
}

int
mq_segment_open_either(const struct mq_log *log, struct mq_segment *segment,
    uint64_t base, struct mq_error *e)
{
	for (int i = 0; i < 3; i++)
		if (mq_segment_open(log, segment, base, i != 1, O_RDONLY, e) ==
			0 ||
		    e->code != ENOENT)
			break;
	return segment->fd == -1 ? -1 : 0;
}

int
mq_log_list(struct mq_log *log, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_dir_list(log->dir, "commitlog", &names, e);

	if (rc == -1 && e->code == ENOENT)
		rc = 0;
	mq_buf_clear(&log->bases);
	while ((name = mq_names_next(&names, name)) != NULL) {
		const uint64_t base = strtoull(name, NULL, 10);

		if (strspn(name, "0123456789") == NAME_DIGITS &&
		    (name[NAME_DIGITS] == '\0' ||
			strcmp(name + NAME_DIGITS, PACKED_SUFFIX) == 0))
			mq_buf_add(&log->bases, &base, sizeof(base));
	}
	mq_buf_free(&names);
	mq_buf_sort_unique(&log->bases);
	return rc == -1 ? -1 : mq_buf_check(&log->bases, e);
}

size_t
mq_segments_up_to(const struct mq_log *log, uint64_t position)
{
	return mq_upper_bound(log->bases.data,
	    MQ_BUF_COUNT(&log->bases, uint64_t), sizeof(position),
	    mq_compare_u64, &position);
}

uint64_t
mq_log_base_of(const struct mq_log *log, uint64_t position)
{
	const size_t before = mq_segments_up_to(log, position);

	return before > 0 ? MQ_BUF_ITEMS(&log->bases, uint64_t)[before - 1] :
			    UINT64_MAX;
}

uint64_t
mq_log_next_base(const struct mq_log *log, uint64_t position)
{
	const size_t next = mq_segments_up_to(log, position);

	return next < MQ_BUF_COUNT(&log->bases, uint64_t) ?
	    MQ_BUF_ITEMS(&log->bases, uint64_t)[next] :
	    UINT64_MAX;
}

void
mq_log_heartbeat(const struct mq_log *log)
{
	if (log->heartbeat != NULL)
		(*log->heartbeat)++;
}
