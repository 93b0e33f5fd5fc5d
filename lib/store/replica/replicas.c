#include "store/replica/replicas.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/stdlib.h>
#include <bsd/string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "log/error_codes.h"
#include "store/checkpoint.h"
#include "store/kvfile.h"
#include "store/lock.h"
#include "store/replica/election.h"
#include "store/replica/high_watermark.h"
#include "store/reserve.h"
#include "store/room.h"

#define DIRECTORY "replicas"
#define SAVE_INTERVAL_US MQ_SECOND

/*
 * A replica's file has the line that mq_flushed_write writes, of this size, and
 * then the line FULL_WORD if the replica is full.
 */
#define FLUSHED_BYTES 29
#define FULL_WORD "full"

/*
 * A replica may always lag by LAG_BYTES or, on a small disk, by 1/LAG_SHARE of
 * it.
 */
#define LAG_BYTES (16 * MQ_MIB)
#define LAG_SHARE 64

/*
 * Values of a slot's "follows".  FOLLOWS_FULL + n means that the replica has
 * room for n KiB.
 */
enum {
	COPIES_ONCE,
	FOLLOWS,
	FOLLOWS_FULL
};

static void
path_of(const char *name, char path[MQ_PATH_SIZE])
{
	(void)snprintf(path, MQ_PATH_SIZE, DIRECTORY "/%s", name);
}

/*
 * A slot from before a recovery is not valid: the log may have been truncated.
 */
static bool
is_valid(const struct mq_store *store, const struct mq_replica_slot *slot)
{
	return slot->ticket != 0 && slot->incarnation == store->incarnation;
}

static bool
is_named(const struct mq_replica_slot *slot, const char *name)
{
	return strncmp(slot->name, name, sizeof(slot->name)) == 0;
}

/*
 * Choose a free slot.  Slots of detached replicas are cleared on the way, or a
 * replica that came back under another name would count twice.
 */
static int
choose_slot(struct mq_store *store, const char *name, struct mq_error *e)
{
	int chosen = -1;

	for (int i = MQ_SLOTS - 1; i >= 0; i--) {
		struct mq_replica_slot *const slot = &store->control->slots[i];
		const int attached = mq_presence_test(store,
		    MQ_PRESENCE_SLOTS + (uint32_t)i, e);

		if (attached == -1)
			return -1;
		if (!attached || is_named(slot, name))
			slot->ticket = 0;
		if (!attached)
			chosen = i;
	}
	if (chosen == -1)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s already has %d replicas attached; copy from one of them",
		    store->dir.path, MQ_SLOTS);
	return chosen;
}

static int
save_progress(struct mq_attachment *attachment, const struct mq_store *store,
    const struct mq_replica_progress *holding, struct mq_error *e)
{
	int rc = mq_flushed_write(attachment->fd, holding->flushed);

	if (rc == 0 && holding->full)
		rc = mq_write_at(attachment->fd, mq_bytes_of(FULL_WORD "\n"),
		    FLUSHED_BYTES);
	else if (rc == 0 && attachment->saved_full)
		rc = ftruncate(attachment->fd, FLUSHED_BYTES);
	attachment->saved = holding->flushed;
	attachment->saved_full = holding->full;
	attachment->saved_us = mq_clock_steady_us();
	return rc == -1 ? mq_file_fail(e, &store->dir, "write", DIRECTORY) : 0;
}

static void
find_full(void *full, const char *key, const char *value)
{
	(void)value;
	*(bool *)full |= strcmp(key, FULL_WORD) == 0;
}

/*
 * Create or update a replica's file.  A position that is too low only keeps
 * more of the log, so the file is synced only when it is new or moves
 * backwards.
 */
static int
create_file(struct mq_attachment *attachment, const struct mq_store *store,
    const char *name, const struct mq_replica_progress *holding,
    struct mq_error *e)
{
	char path[MQ_PATH_SIZE];
	uint64_t before;
	int known;

	path_of(name, path);
	if ((known = mq_flushed_read(&store->dir, path, &before, e)) == -1 ||
	    mq_kvfile_read(&store->dir, path, find_full,
		&attachment->saved_full, e) == -1 ||
	    (attachment->fd = mq_file_open(&store->dir, path,
		 O_WRONLY | O_CREAT, e)) == -1 ||
	    save_progress(attachment, store, holding, e) == -1)
		return -1;
	if (known && before <= holding->flushed)
		return 0;
	if (mq_file_sync(&store->dir, path, e) == -1 ||
	    mq_file_sync(&store->dir, DIRECTORY, e) == -1)
		return -1;
	return mq_file_sync(&store->dir, ".", e);
}

/* Under mq-elect, writers are woken only when the high watermark moves. */
static void
wake_writers(struct mq_store *store)
{
	if (store->control->election.leadership == MQ_UNELECTED)
		mq_control_wake_writers(store->control);
	else
		mq_high_watermark_advance(store);
}

static uint32_t
encode_room(const struct mq_replica_progress *holding)
{
	if (holding->full)
		return FOLLOWS_FULL;
	return holding->room_kib == 0 ? FOLLOWS :
					FOLLOWS_FULL + holding->room_kib;
}

/* Whether a replica has room for bytes, on top of what it has yet to copy. */
static bool
has_room(const struct mq_store *store, const struct mq_replica_slot *slot,
    uint64_t bytes)
{
	const uint32_t follows = slot->follows;

	return follows < FOLLOWS_FULL ||
	    store->control->end + bytes <
	    slot->written + (uint64_t)(follows - FOLLOWS_FULL) * MQ_KIB;
}

static void
update_slot(const struct mq_attachment *attachment,
    const struct mq_replica_progress *holding)
{
	struct mq_replica_slot *const slot = attachment->slot;

	slot->follows = attachment->follows ? encode_room(holding) :
					      COPIES_ONCE;
	if (!holding->complete)
		slot->complete = 0;
	slot->written = holding->written;
	slot->flushed = holding->flushed;
	slot->complete = holding->complete;
	slot->reports++;
}

int
mq_attachment_open(struct mq_attachment *attachment, struct mq_store *store,
    const char *name, const struct mq_replica_progress *holding, bool follows,
    struct mq_error *e)
{
	const int number = choose_slot(store, name, e);

	*attachment = (struct mq_attachment){ .follows = follows, .fd = -1 };
	if (number == -1 ||
	    mq_presence_show(store, MQ_PRESENCE_SLOTS + (uint32_t)number, e) ==
		-1)
		return -1;
	attachment->number = (uint32_t)number;
	attachment->slot = &store->control->slots[number];
	attachment->ticket = mq_ticket_new();
	(void)strlcpy(attachment->slot->name, name,
	    sizeof(attachment->slot->name));
	attachment->slot->incarnation = store->incarnation;
	attachment->slot->election_incarnation = holding->election_incarnation;
	update_slot(attachment, holding);
	attachment->slot->ticket = attachment->ticket;
	mq_high_watermark_advance(store);
	mq_control_wake_writers(store->control);
	return 0;
}

int
mq_attachment_register(struct mq_attachment *attachment,
    const struct mq_store *store, const char *name,
    const struct mq_replica_progress *holding, struct mq_error *e)
{
	if (create_file(attachment, store, name, holding, e) == 0)
		return 0;
	/* Go on without the file: a full primary needs copying most of all. */
	if (!mq_is_disk_full(e))
		return -1;
	mq_close_fd(&attachment->fd);
	mq_notice(&store->observer,
	    "%s; mq-gc may not keep what replica %s lacks", e->what, name);
	return 0;
}

/*
 * Fail after losing our slot.  If another replica with the same name has it,
 * the error is permanent, or the two would take it from each other for ever.
 */
static int
fail_slot_lost(const struct mq_attachment *attachment,
    const struct mq_store *store, struct mq_error *e)
{
	const char *const name = attachment->slot->name;

	for (size_t i = 0; i < MQ_SLOTS; i++)
		if (is_valid(store, &store->control->slots[i]) &&
		    is_named(&store->control->slots[i], name))
			return mq_refuse(e, EX_CONFIG,
			    "%s: another replica named %.*s has attached; give each its own --name",
			    store->dir.path, MQ_NAME_MAX, name);
	return mq_start_over(e, "%s has forgotten its replica",
	    store->dir.path);
}

int
mq_attachment_report(struct mq_attachment *attachment, struct mq_store *store,
    const struct mq_replica_progress *holding, bool last, struct mq_error *e)
{
	if (attachment->slot == NULL)
		return 0;
	if (attachment->slot->ticket != attachment->ticket)
		return fail_slot_lost(attachment, store, e);
	update_slot(attachment, holding);
	wake_writers(store);
	if (attachment->fd == -1 ||
	    (holding->full == attachment->saved_full &&
		(holding->flushed == attachment->saved ||
		    (!last &&
			mq_clock_steady_us() <
			    attachment->saved_us + SAVE_INTERVAL_US))))
		return 0;
	return save_progress(attachment, store, holding, e);
}

void
mq_attachment_close(struct mq_attachment *attachment,
    const struct mq_store *store)
{
	if (attachment->slot == NULL)
		return;
	mq_presence_hide(store, MQ_PRESENCE_SLOTS + attachment->number);
	mq_close_fd(&attachment->fd);
	attachment->slot = NULL;
}

static int
is_attached(const struct mq_store *store, uint32_t number, struct mq_error *e)
{
	return is_valid(store, &store->control->slots[number]) ?
	    mq_presence_test(store, MQ_PRESENCE_SLOTS + number, e) :
	    0;
}

static int
count_following(const struct mq_store *store, uint64_t bytes, bool with_room,
    struct mq_error *e)
{
	int count = 0;

	for (uint32_t i = 0; i < MQ_SLOTS; i++) {
		const struct mq_replica_slot *const slot =
		    &store->control->slots[i];
		int attached;

		if (slot->follows == COPIES_ONCE ||
		    has_room(store, slot, bytes) != with_room)
			continue;
		if ((attached = is_attached(store, i, e)) == -1)
			return -1;
		count += attached;
	}
	return count;
}

int
mq_replicas_with_room(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e)
{
	return count_following(store, bytes, true, e);
}

int
mq_replicas_without_room(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e)
{
	return count_following(store, bytes, false, e);
}

static int
slot_of(const struct mq_store *store, const char *name)
{
	for (int i = 0; i < MQ_SLOTS; i++) {
		const struct mq_replica_slot *const slot =
		    &store->control->slots[i];

		if (is_valid(store, slot) && slot->election_incarnation != 0 &&
		    is_named(slot, name))
			return i;
	}
	return -1;
}

void
mq_replica_get_progress(const struct mq_store *store, const char *name,
    struct mq_replica_progress *holding)
{
	const int number = slot_of(store, name);
	const struct mq_replica_slot *slot;
	uint64_t ticket;

	*holding = (struct mq_replica_progress){ 0 };
	if (number == -1)
		return;
	slot = &store->control->slots[number];
	ticket = slot->ticket;
	*holding = (struct mq_replica_progress){ slot->written, slot->flushed,
		slot->complete,
		.election_incarnation = slot->election_incarnation };
	/* The slot may have been given to another replica meanwhile. */
	if (!is_valid(store, slot) || !is_named(slot, name) ||
	    slot->ticket != ticket || !holding->complete)
		*holding = (struct mq_replica_progress){ 0 };
}

bool
mq_replica_has_room(const struct mq_store *store, const char *name,
    uint64_t bytes)
{
	const int number = slot_of(store, name);

	return number != -1 &&
	    has_room(store, &store->control->slots[number], bytes);
}

uint64_t
mq_replica_reports(const struct mq_store *store, const char *name)
{
	const int number = slot_of(store, name);
	const struct mq_replica_slot *const slots = store->control->slots;

	return number == -1 ? 0 : slots[number].ticket + slots[number].reports;
}

int
mq_replica_is_attached(const struct mq_store *store, const char *name,
    struct mq_error *e)
{
	const int number = slot_of(store, name);

	return number == -1 ? 0 : is_attached(store, (uint32_t)number, e);
}

/*
 * A replica that moves to another slot while we count must not be counted
 * twice, so a second pass counts only the slots whose tickets are unchanged.
 */
uint32_t
mq_replicas_holding(const struct mq_store *store, uint64_t end, bool flushed)
{
	const struct mq_replica_slot *const slots = store->control->slots;
	uint64_t tickets[MQ_SLOTS];
	uint32_t count = 0;

	for (size_t i = 0; i < MQ_SLOTS; i++) {
		const struct mq_replica_slot *const slot = &slots[i];

		tickets[i] = slot->ticket;
		if (!is_valid(store, slot) ||
		    (flushed ? slot->flushed : slot->written) < end ||
		    !slot->complete || !slot->follows)
			tickets[i] = 0;
	}
	for (size_t i = 0; i < MQ_SLOTS; i++)
		count += tickets[i] != 0 && tickets[i] == slots[i].ticket;
	return count;
}

/*
 * Whether to release a replica.  What is kept for it may take a quarter of the
 * space that producers would otherwise have, so that most of that remains until
 * mq-gc next runs.
 */
static bool
lags_too_far(uint64_t lag_bytes, const struct mq_disk_room *room)
{
	return lag_bytes > mq_min(LAG_BYTES, room->disk_bytes / LAG_SHARE) &&
	    (int64_t)lag_bytes > room->spare_bytes / 3;
}

/*
 * Fill in a replica's state.  A damaged file reads as position 0, which keeps
 * as much of the log as there is room for.
 */
static int
describe_replica(struct mq_store *store, struct mq_replica *replica,
    struct mq_error *e)
{
	char path[MQ_PATH_SIZE];
	struct mq_disk_room room;
	bool full = false;

	path_of(replica->name, path);
	if (mq_flushed_read(&store->dir, path, &replica->flushed, e) == -1 ||
	    mq_kvfile_read(&store->dir, path, find_full, &full, e) == -1 ||
	    mq_room_measure(store, &room, e) == -1)
		return -1;
	replica->written = replica->flushed;
	for (uint32_t i = 0; store->view == MQ_VIEW_SHARED && i < MQ_SLOTS;
	     i++) {
		const struct mq_replica_slot *const slot =
		    &store->control->slots[i];
		int attached;

		if (!is_valid(store, slot) || !is_named(slot, replica->name))
			continue;
		if ((attached = is_attached(store, i, e)) == -1)
			return -1;
		replica->attached = attached;
		replica->flushed = slot->flushed;
		replica->written = slot->written;
	}
	for (size_t i = 0; store->view == MQ_VIEW_SHARED &&
	     mq_leadership_is_held(store->control->election.leadership) &&
	     i < MQ_REPLICAS_MAX;
	     i++) {
		const struct mq_set_member *const member =
		    &store->control->election.members[i];

		replica->in_sync |= member->status == MQ_RECORDED &&
		    strncmp(member->name, replica->name, MQ_NAME_MAX) == 0;
	}
	replica->written = mq_min(replica->written, mq_store_end(store));
	replica->flushed = mq_min(replica->flushed, replica->written);
	replica->released = full ||
	    lags_too_far(mq_store_end(store) - replica->flushed, &room);
	return 0;
}

static int
compare_names(const void *left, const void *right)
{
	const struct mq_replica *const a = left, *const b = right;

	return strcmp(a->name, b->name);
}

int
mq_replicas_list(struct mq_store *store, struct mq_buf *replicas,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_dir_list(&store->dir, DIRECTORY, &names, e);

	if (rc == -1 && e->code == ENOENT)
		rc = 0;
	mq_buf_clear(replicas);
	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL) {
		struct mq_replica replica = { 0 };

		if (mq_name_problem(mq_bytes_of(name)) != NULL)
			continue;
		(void)strlcpy(replica.name, name, sizeof(replica.name));
		rc = describe_replica(store, &replica, e);
		mq_buf_add(replicas, &replica, sizeof(replica));
	}
	mq_buf_free(&names);
	mq_buf_sort(replicas, sizeof(struct mq_replica), compare_names);
	return rc == -1 ? -1 : mq_buf_check(replicas, e);
}

const struct mq_replica *
mq_replicas_slowest(const struct mq_buf *replicas)
{
	const struct mq_replica *const all = MQ_BUF_ITEMS(replicas,
	    struct mq_replica);
	const struct mq_replica *last = NULL;

	for (size_t i = 0; i < MQ_BUF_COUNT(replicas, struct mq_replica); i++)
		if (!all[i].released &&
		    (last == NULL || all[i].flushed < last->flushed))
			last = &all[i];
	return last;
}

int
mq_replica_forget(struct mq_store *store, const char *name, struct mq_error *e)
{
	char path[MQ_PATH_SIZE] = DIRECTORY;
	int fd;

	if (name != NULL)
		path_of(name, path);
	/* An attached replica will reconnect, and so become known again. */
	for (size_t i = 0; store->control != NULL && i < MQ_SLOTS; i++)
		if (name == NULL || is_named(&store->control->slots[i], name))
			store->control->slots[i].ticket = 0;
	if ((fd = mq_file_open(&store->dir, path, O_RDONLY, e)) == -1)
		return e->code == ENOENT ? 0 : -1;
	mq_close_fd(&fd);
	if (mq_file_remove(&store->dir, path, e) == -1 ||
	    mq_file_sync(&store->dir, name != NULL ? DIRECTORY : ".", e) == -1)
		return -1;
	return 1;
}
