#include "store/state/snapshot.h"

#include <sys/mman.h>

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/io.h"
#include "store/lock.h"
#include "store/reserve.h"

#define CHECKSUM_SIZE MQ_TABLE_TRAILER

/*
 * With more changed queues than this, one syncfs is cheaper than an fsync each.
 */
#define SYNC_EACH_MAX 16

/*
 * Fault in all the pages that the file will fill with one system call, if the
 * kernel supports that.
 */
static void
prefault(const struct mq_table *table, int fd)
{
	const off_t size = lseek(fd, 0, SEEK_END);

	if ((uintptr_t)table->base % (size_t)getpagesize() == 0 && size > 0 &&
	    (size_t)size <= table->size)
		(void)madvise(table->base, (size_t)size, MADV_POPULATE_WRITE);
}

/*
 * Read a snapshot, which is the used part of a table followed by a checksum.
 * Returns 1, or 0 if it is not valid, or -1 with errno set.
 */
static int
read_table(int fd, struct mq_table *table)
{
	uint8_t header[64] = { 0 };
	struct mq_bytes used;
	size_t size;
	ssize_t n = mq_read_at(fd, header, sizeof(header), 0);

	if (n == -1)
		return -1;
	if ((size = mq_table_size_of(mq_bytes_at(header, (size_t)n))) == 0)
		return 0;
	if (mq_table_allocate(table, size) == -1)
		return -1;
	prefault(table, fd);
	if ((n = mq_read_at(fd, table->base, table->size + CHECKSUM_SIZE, 0)) ==
	    -1)
		return -1;
	used = mq_table_used(table);
	return (size_t)n == used.size + CHECKSUM_SIZE &&
	    mq_le_get(used.data + used.size, CHECKSUM_SIZE) ==
	    mq_checksum(0, used);
}

int
mq_snapshot_load(struct mq_store *store, struct mq_state *state,
    struct mq_error *e)
{
	int fd = mq_file_open(&store->dir, MQ_SNAPSHOT_FILE, O_RDONLY, e);
	struct mq_tail_state tail;
	int rc;

	if (fd == -1)
		return e->code == ENOENT ? 0 : -1;
	if ((rc = read_table(fd, &state->staged)) == -1)
		rc = mq_file_fail(e, &store->dir, "read", MQ_SNAPSHOT_FILE);
	mq_close_fd(&fd);
	if (rc == 1)
		rc = mq_state_get_tail(state, &tail, e) == 1 ?
		    mq_log_has_frame(&store->log, tail.last_position,
			(uint32_t)tail.last_checksum, e) :
		    0;
	if (rc != 1)
		mq_table_free(&state->staged);
	return rc;
}

/*
 * The cost of a replay depends on both the bytes of log and the number of
 * consume queue entries.  Both thresholds grow with the size of the table, so
 * that snapshots stay a small part of the work in any store.
 */
bool
mq_snapshot_is_due(const struct mq_store *store)
{
	const struct mq_control *const control = store->control;
	uint64_t table_bytes;

	if (store->view != MQ_VIEW_SHARED)
		return false;
	table_bytes = mq_table_used(&store->state.shared).size;
	return control->flushed >=
	    control->snapshot + mq_max(256 * MQ_KIB, table_bytes / 4) ||
	    control->entries >= 32 + table_bytes / (64 * MQ_KIB);
}

struct changed {
	struct mq_store *store;
	uint64_t since;
	size_t count;
	bool sync;
};

static int
visit_changed(void *arg, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	struct changed *const changed = arg;

	if (state->next_entry == state->first_entry ||
	    state->last_position < changed->since)
		return 0;
	changed->count++;
	return changed->sync ? mq_queue_sync(&changed->store->queues, queue,
				   state, changed->since, e) :
			       0;
}

static int
sync_queues(struct mq_store *store, struct mq_state *state, struct mq_error *e)
{
	struct changed changed = { store, store->control->snapshot, 0, false };

	if (mq_queues_visit(state, visit_changed, &changed, e) == -1)
		return -1;
	changed.sync = true;
	if (changed.count <= SYNC_EACH_MAX)
		return mq_queues_visit(state, visit_changed, &changed, e);
	if (syncfs(store->dir.fd) == -1)
		return mq_file_fail(e, &store->dir, "sync", "queues");
	return 0;
}

static int
write_table(struct mq_store *store, struct mq_table *table, bool use_reserve,
    struct mq_error *e)
{
	const struct mq_bytes used = mq_table_used(table);
	const struct mq_bytes file = { table->base, used.size + CHECKSUM_SIZE };

	mq_le_put(table->base + used.size, mq_checksum(0, used), CHECKSUM_SIZE);
	return use_reserve ?
	    mq_reserve_replace(&store->dir, MQ_SNAPSHOT_FILE, file, e) :
	    mq_file_replace(&store->dir, MQ_SNAPSHOT_FILE, file, 0, true, e);
}

static int
save_snapshot(struct mq_store *store, struct mq_state *copy, bool use_reserve,
    struct mq_error *e)
{
	const uint64_t position = mq_table_position(&copy->staged);
	struct mq_control *const control = store->control;
	int rc = mq_lock_try(store, MQ_LOCK_SNAPSHOT, NULL, e);

	if (rc != 1)
		return rc;
	rc = 0;
	/* A recovery since the copy may have rebuilt the consume queues. */
	if (control->incarnation == store->incarnation &&
	    control->ready == MQ_CONTROL_READY &&
	    position > control->snapshot &&
	    (rc = sync_queues(store, copy, e)) == 0 &&
	    (rc = write_table(store, &copy->staged, use_reserve, e)) == 0) {
		control->snapshot = position;
		control->entries = 0;
	}
	mq_lock_release(store, MQ_LOCK_SNAPSHOT);
	return rc;
}

int
mq_snapshot_save(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e)
{
	return save_snapshot(store, copy, false, e);
}

int
mq_snapshot_save_packed(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e)
{
	return save_snapshot(store, copy, true, e);
}
