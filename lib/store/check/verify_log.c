#include "store/check/verify_log.h"

#include "log/error_codes.h"
#include "store/recover.h"

int
mq_verify_log_init(struct mq_verify_log *walk, struct mq_store *store,
    struct mq_error *e)
{
	walk->store = store;
	walk->floor = walk->limit = mq_store_end(store);
	if (store->damage.status == 0)
		return 0;
	walk->limit = UINT64_MAX;
	return mq_recover_floor(store, &walk->floor, e) == -1 ? -1 : 0;
}

/*
 * Report or repair damage, and move the scan past it.  After a repair, the scan
 * restarts at the damaged unit if that unit's frames have not been delivered
 * yet.
 */
static int
step_over(struct mq_verify_log *walk, struct mq_scan *scan, bool unread,
    const char *what, struct mq_error *e)
{
	struct mq_damage damage = { scan->position, scan->broken, UINT64_MAX,
		false, what };
	struct mq_frame next;
	const int found = mq_scan_resume(scan->log, scan->broken, &next, e);

	if (found == -1)
		return -1;
	if (found) {
		damage.resume = next.position;
		damage.resumes_in_unit = next.flags & MQ_FRAME_CONTINUES;
	}
	walk->damages++;
	if (walk->damage == NULL)
		mq_notice(&walk->store->observer, "%s", what);
	else if (walk->damage(walk->arg, &damage, e) == -1)
		return -1;
	*scan = (struct mq_scan){ .log = scan->log,
		.position = found && unread && walk->damage != NULL ?
		    damage.unit :
		    damage.resume,
		.after_damage = true };
	return 0;
}

int
mq_verify_log(struct mq_verify_log *walk, struct mq_error *e)
{
	const struct mq_observer *const observer = &walk->store->observer;
	struct mq_scan scan = { .log = &walk->store->log };
	uint64_t unit = 0;
	bool sealed = false;
	int rc = 0;

	while (rc == 0 && scan.position < walk->limit) {
		struct mq_frame frame;
		struct mq_error stop;
		bool unread = true;

		if (walk->work != NULL && scan.position < walk->floor)
			mq_progress(observer, walk->work, scan.position,
			    walk->floor);
		if (mq_scan_next(&scan, &frame, &stop) == 0) {
			sealed = frame.type == MQ_FRAME_SEAL;
			if (!(frame.flags & MQ_FRAME_CONTINUES))
				unit = frame.position;
			if (walk->frame(walk->arg, &frame, &stop) == 0)
				continue;
			unread = false;
			scan.broken = frame.position;
			scan.position = unit;
		} else if (stop.code == MQ_BAD_LOG) {
			rc = mq_recover_is_tear(&scan, walk->floor, sealed, e);
		}
		if (stop.code != MQ_BAD_LOG) {
			*e = stop;
			rc = -1;
		}
		if (rc == 0)
			rc = step_over(walk, &scan, unread, stop.what, e);
		sealed = false;
	}
	if (walk->work != NULL)
		mq_progress(observer, walk->work, 1, 1);
	return rc == -1 ? -1 : 0;
}
