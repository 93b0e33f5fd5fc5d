#include "store/room.h"

#include <sys/statvfs.h>

#include <errno.h>

#include "model/settings.h"
#include "store/reserve.h"

/* Larger than any disk, but small enough that adding to it cannot overflow. */
#define UNBOUNDED (INT64_MAX / 4)

int
mq_room_measure(struct mq_store *store, struct mq_disk_room *room,
    struct mq_error *e)
{
	struct mq_topic_state state;
	struct mq_settings defaults;
	struct statvfs fs;
	uint64_t min_free, available;

	if (mq_state_get_topic(&store->state, mq_bytes_of(""), &state, e) == -1)
		return -1;
	mq_settings_decode(&defaults, state.settings);
	mq_settings_complete(&defaults, NULL);
	if (fstatvfs(store->dir.fd, &fs) == -1)
		return mq_file_fail(e, &store->dir, "measure", ".");
	room->disk_bytes = (uint64_t)fs.f_blocks * fs.f_frsize;
	available = (uint64_t)fs.f_bavail * fs.f_frsize;
	min_free = mq_min_free_bytes(defaults.value[MQ_SET_MIN_FREE],
	    room->disk_bytes);
	room->spare_bytes = room->disk_bytes == 0 ?
	    UNBOUNDED :
	    (int64_t)mq_min(available, UNBOUNDED) -
		(int64_t)mq_min(min_free, UNBOUNDED);
	return 0;
}
