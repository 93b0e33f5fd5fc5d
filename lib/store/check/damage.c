#include "store/check/damage.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "log/scan.h"
#include "store/kvfile.h"
#include "store/view.h"

#define NAME "damaged"

int
mq_damage_is_marked(const struct mq_dir *dir, struct mq_error *e)
{
	int fd = mq_file_open(dir, NAME, O_RDONLY, e);

	if (fd == -1)
		return e->code == ENOENT ? 0 : -1;
	mq_close_fd(&fd);
	return 1;
}

/* The file is written in place, as any number of readers may do so at once.  On
 * a disk with no free blocks it stays empty, which is enough except in a sticky
 * directory, where an empty file counts as absent. */
int
mq_damage_mark(const struct mq_dir *dir, struct mq_error *e)
{
	int fd = mq_file_open(dir, NAME, O_WRONLY | O_CREAT, e);

	if (fd == -1)
		return -1;
	if (mq_write_at(fd, mq_bytes_of(NAME "\n"), 0) == 0)
		(void)fsync(fd); /* the file's existence is enough */
	mq_close_fd(&fd);
	return mq_file_sync(dir, ".", e);
}

int
mq_damage_clear(const struct mq_dir *dir, struct mq_error *e)
{
	const int marked = mq_damage_is_marked(dir, e);

	return marked == 1 ? mq_kvfile_write(dir, NAME, NULL, e) : marked;
}

static int
verify_range(struct mq_log *log, uint64_t from, uint64_t to, struct mq_error *e)
{
	struct mq_scan scan = {
		.log = log, .position = from, .after_damage = true
	};
	struct mq_frame frame;

	while (scan.position < to)
		if (mq_scan_next(&scan, &frame, e) == -1)
			return -1;
	return 0;
}

/* A reader may have followed a stale position into the middle of a frame, or
 * read a file that was being packed.  So the segment is opened again and read
 * from its start. */
static bool
is_damaged_at(const struct mq_dir *dir, uint64_t position)
{
	struct mq_log log;
	struct mq_error e;
	int rc;

	mq_log_init(&log, dir);
	if ((rc = mq_log_list(&log, &e)) == 0)
		rc = verify_range(&log,
		    mq_min(mq_log_base_of(&log, position), position),
		    position + 1, &e);
	mq_log_close(&log);
	return rc == -1 && e.code == MQ_BAD_LOG;
}

void
mq_damage_confirm(struct mq_store *store, const struct mq_error *seen)
{
	struct mq_error ignored;

	if (seen->code != MQ_BAD_LOG || !store->format.writable ||
	    !mq_view_is_current(store))
		return;
	if ((seen->position >= mq_store_end(store) &&
		store->damage.status == 0) ||
	    mq_damage_is_marked(&store->dir, &ignored) != 0 ||
	    !is_damaged_at(&store->dir, seen->position))
		return;
	/*
	 * A truncation, repair or reseed may have changed the log meanwhile.
	 * Test the view after marking, so that the mark cannot outlive one of
	 * those.
	 */
	if (mq_damage_mark(&store->dir, &ignored) == 0 &&
	    !mq_view_is_current(store))
		(void)mq_damage_clear(&store->dir, &ignored);
}

void
mq_damage_search(struct mq_store *store, uint64_t from, uint64_t to)
{
	struct mq_log log;
	struct mq_error e;

	mq_log_init(&log, &store->dir);
	if (verify_range(&log, from, mq_min(to, mq_store_end(store)), &e) == -1)
		mq_damage_confirm(store, &e);
	mq_log_close(&log);
}
