#include "pipe/rule/detach_check.h"

#include <sys/stat.h>
#include <sys/vfs.h>

#include <linux/magic.h>
#include <unistd.h>

#include "pipe/rule/scan_internal.h"

/* Does pid hold the read end of our output, file? A named pipe does not count,
 * because its reader need not be the process that waits for us. */
static bool
is_read_by(struct mq_scan *scan, pid_t pid, struct mq_open_file file)
{
	struct statfs system;

	if (file.type == S_IFSOCK)
		file.inode = mq_socket_peer(file.inode);
	else if (fstatfs(file.fd, &system) == -1 ||
	    system.f_type != PIPEFS_MAGIC)
		return false;
	return mq_scan_holds(scan, pid, true, &file);
}

/* Is the parent of pid polling for output, to collect it? This is the usual
 * case, and is quicker to check than a search. */
static bool
is_polled_for(struct mq_scan *scan, pid_t pid, struct mq_open_file output)
{
	struct mq_proc proc;

	mq_proc_read_brief(pid, &proc);
	mq_proc_read(proc.parent, &proc);
	return proc.state == MQ_PROC_POLLING && proc.threads == 1 &&
	    output.type == S_IFIFO &&
	    mq_scan_holds(scan, proc.pid, true, &output);
}

static bool
is_read_by_a_stage(struct mq_scan *scan, const struct mq_open_file *file)
{
	if (mq_scan_add_stage(scan, file, 0) == NULL)
		return false;
	return (mq_scan_search_relatives(scan, 0) &&
		   mq_scan_kind_of_readers(scan, 0) == MQ_STAGE_ORDINARY) ||
	    scan->pipeline->unsettled;
}

/* The stages may not exist yet, so decide from what our parent holds: either
 * end of our own output, or a pipe that the last stage will inherit as its
 * output. */
bool
mq_pipeline_may_outlast_us(bool endless)
{
	/* When fish captures a function's output, the pipe is not its own
	 * standard output. */
	static const char *const fish[] = { "fish", NULL };
	const pid_t pid = getppid();
	struct mq_pipeline pipeline = { 0 };
	struct mq_scan scan = { .pipeline = &pipeline };
	struct mq_open_file ours, theirs;
	struct mq_proc parent;
	struct mq_error ignored; /* the next scan will report the same error */
	bool outlasts = false;

	if (!mq_inherited_file(STDOUT_FILENO, &ours) || ours.type == S_IFREG)
		return false;
	if (!mq_scan_list_files(&scan, pid).visible) {
		mq_proc_read_brief(pid, &parent);
		outlasts = mq_proc_is_named(&parent, mq_scan_wrappers);
	} else if (!endless &&
	    (is_read_by(&scan, pid, ours) || mq_proc_runs(pid, fish))) {
		outlasts = true;
	} else if (mq_scan_holds(&scan, pid, false, &ours)) {
		outlasts = is_read_by_a_stage(&scan, &ours);
	} else if (!endless && mq_proc_file(pid, STDOUT_FILENO, &theirs) &&
	    theirs.type != S_IFREG && !is_polled_for(&scan, pid, theirs)) {
		outlasts = is_read_by_a_stage(&scan, &theirs);
	}
	(void)mq_scan_end(&scan, &ignored);
	mq_pipeline_free(&pipeline);
	return outlasts;
}
