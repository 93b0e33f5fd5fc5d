/* Find the stages of a pipeline, by matching the inodes of open files among our
 * relatives in the process tree. */
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/scan_internal.h"

/* bash numbers the descriptors for <(...) from 63 downwards. */
#define SUBSTITUTION_FD_MIN 50

/* Shells leave the descriptors below this to the script. */
#define PRIVATE_FD_MIN 10

#define SEARCHES 4

const char *const mq_scan_wrappers[] = { "sudo", "su", "doas", "runuser",
	"timeout", "time", NULL };

struct mq_scan_listing
mq_scan_list_files(struct mq_scan *scan, pid_t pid)
{
	const struct mq_scan_listing *const all = MQ_BUF_ITEMS(&scan->listed,
	    struct mq_scan_listing);
	struct mq_scan_listing listing = { pid,
		.first = MQ_BUF_COUNT(&scan->files, struct mq_open_file) };

	for (size_t i = 0; i < MQ_BUF_COUNT(&scan->listed, *all); i++)
		if (all[i].pid == pid)
			return all[i];
	listing.visible = true;
	if (pid == getpid())
		mq_inherited_files(&scan->files);
	else
		listing.visible = mq_proc_files(pid, &scan->files);
	listing.end = MQ_BUF_COUNT(&scan->files, struct mq_open_file);
	mq_buf_add(&scan->listed, &listing, sizeof(listing));
	return listing;
}

static void
forget_files(const struct mq_scan *scan, pid_t pid)
{
	struct mq_scan_listing *const all = MQ_BUF_ITEMS(&scan->listed,
	    struct mq_scan_listing);

	for (size_t i = 0; i < MQ_BUF_COUNT(&scan->listed, *all); i++)
		if (all[i].pid == pid)
			all[i].pid = 0;
}

static struct mq_open_file
file_at(const struct mq_scan *scan, size_t index)
{
	return MQ_BUF_ITEMS(&scan->files, struct mq_open_file)[index];
}

bool
mq_scan_holds(struct mq_scan *scan, pid_t pid, bool reading,
    struct mq_open_file *file)
{
	const struct mq_scan_listing listing = mq_scan_list_files(scan, pid);

	for (size_t i = listing.first; i < listing.end; i++) {
		const struct mq_open_file other = file_at(scan, i);

		if (mq_is_same_file(&other, file) &&
		    (reading ? other.readable : other.writable)) {
			*file = other;
			return true;
		}
	}
	return false;
}

static bool
reads_stage(struct mq_scan *scan, pid_t pid, size_t index)
{
	return mq_scan_holds(scan, pid, true,
	    &mq_stage_at(scan->pipeline, index)->read_end);
}

/* Is the stage's pipe the standard input of pid? Much cheaper than reads_stage,
 * which lists all of its files. */
static bool
has_as_input(const struct mq_scan *scan, pid_t pid, size_t index)
{
	struct mq_open_file input;

	return mq_proc_file(pid, STDIN_FILENO, &input) && input.readable &&
	    mq_is_same_file(&input,
		&mq_stage_at(scan->pipeline, index)->read_end);
}

/* Add pid and its descendants to a stage, unless pid is already known. */
static void
add_tree(struct mq_scan *scan, pid_t pid, size_t index, pid_t child_to_us)
{
	struct mq_pipeline *const pipeline = scan->pipeline;
	const struct mq_stage_process root = {
		.proc.pid = pid, .stage = index, .child_to_us = child_to_us
	};
	const size_t first = mq_process_count(pipeline);

	if (mq_process_find(pipeline, pid) != NULL)
		return;
	mq_buf_add(&pipeline->processes, &root, sizeof(root));
	for (size_t i = first; i < mq_process_count(pipeline); i++) {
		struct mq_stage_process *const p = mq_process_at(pipeline, i);

		/* A process that is starting may still replace its files. Only
		 * a list made after it was seen asleep is reliable, so read the
		 * state first. */
		mq_proc_read(p->proc.pid, &p->proc);
		forget_files(scan, p->proc.pid);
		pipeline->unsettled |= p->proc.state == MQ_PROC_RUNNING;
		p->reads = reads_stage(scan, p->proc.pid, index) || i == first;
		p->scanned = p->proc.state == MQ_PROC_READING;
		mq_pipeline_add_children(pipeline, i);
	}
}

/* Stage index is read by stage earlier, so the stages between the two are
 * coprocesses. Their exit statuses are for the earlier stage to check, not us:
 * ssh, for example, ends its proxy command with a signal. */
static void
mark_coprocesses(const struct mq_pipeline *pipeline, size_t index,
    size_t earlier)
{
	for (size_t i = earlier + 1; i < index; i++)
		if (mq_stage_follows(mq_stage_at(pipeline, index), i) &&
		    mq_stage_follows(mq_stage_at(pipeline, i), earlier))
			mq_stage_at(pipeline, i)->answers = true;
}

/* Move into this stage the descendants of earlier stages that read it, such as
 * the worker in "sh -c 'grep x | worker'", and set *found if there are any.
 * Returns false if the only reader is an earlier stage's own, as when a worker
 * reads a coprocess's replies. */
static bool
claim_descendants(struct mq_scan *scan, size_t index, bool *found)
{
	const struct mq_pipeline *const pipeline = scan->pipeline;
	bool leads_back = false;

	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		struct mq_stage_process *const p = mq_process_at(pipeline, i);
		const struct mq_stage_process *const parent =
		    mq_process_find(pipeline, p->proc.parent);

		if (!reads_stage(scan, p->proc.pid, index)) {
			if (parent != NULL && parent->stage == index &&
			    !p->reads)
				p->stage = index;
		} else if (p->reads &&
		    mq_stage_at(pipeline, index)->read_end.fd != STDIN_FILENO) {
			leads_back = true;
			mark_coprocesses(pipeline, index, p->stage);
		} else {
			p->stage = index;
			p->reads = *found = true;
		}
	}
	return *found || !leads_back;
}

/* Add those children of parent that read the stage, and return true if there
 * are any. ours is the child that leads to us. Other users' children that might
 * read it are appended to hidden. A process may have thousands of children
 * older than ours, so for those only standard input is checked. */
static bool
search_children(struct mq_scan *scan, size_t index,
    const struct mq_proc *parent, const struct mq_proc *ours,
    struct mq_buf *hidden)
{
	struct mq_buf children = { 0 };
	bool younger = false, found = false;

	mq_proc_children(parent, &children);
	for (size_t i = 0; i < MQ_BUF_COUNT(&children, pid_t); i++) {
		const pid_t pid = MQ_BUF_ITEMS(&children, pid_t)[i];
		struct mq_proc child;

		if (pid == ours->pid) {
			younger = true;
			continue;
		}
		if (mq_process_find(scan->pipeline, pid) != NULL)
			continue;
		if (has_as_input(scan, pid, index) ||
		    (younger && reads_stage(scan, pid, index))) {
			add_tree(scan, pid, index, 0);
			found = true;
		} else if (younger && !mq_scan_list_files(scan, pid).visible) {
			mq_proc_read(pid, &child);
			if (child.hidden && child.group == ours->group)
				mq_buf_add(hidden, &pid, sizeof(pid));
		}
	}
	hidden->failed |= children.failed;
	mq_buf_free(&children);
	return found;
}

static const struct mq_stage *
find_old_stage(const struct mq_scan *scan, const struct mq_stage *stage)
{
	const struct mq_stage *const old = MQ_BUF_ITEMS(&scan->before,
	    struct mq_stage);

	for (size_t i = 0; i < MQ_BUF_COUNT(&scan->before, *old); i++)
		if (mq_is_same_file(&old[i].write_end, &stage->write_end))
			return &old[i];
	return NULL;
}

/* Is the ancestor merely keeping a copy of a pipe that it has made another
 * child's input, as fish does? Then it is not a reader, unless it has been seen
 * reading. */
static bool
has_given_away(const struct mq_scan *scan, pid_t ancestor, size_t index)
{
	const struct mq_stage *const stage = mq_stage_at(scan->pipeline, index);
	const struct mq_stage *const old = find_old_stage(scan, stage);

	return stage->read_end.fd == STDIN_FILENO &&
	    !has_as_input(scan, ancestor, index) &&
	    (old == NULL || old->kind != MQ_STAGE_ANCESTOR ||
		!old->history.rested);
}

/* Is the ancestor itself running the stage before this one? fish runs a stage
 * that is a function, such as its grep, in its own process. It holds both of
 * that stage's pipes meanwhile, but is not waiting for us. */
static bool
runs_upstream(struct mq_scan *scan, pid_t ancestor, size_t index)
{
	struct mq_stage *const stage = mq_stage_at(scan->pipeline, index);

	for (size_t i = 0; i < index; i++) {
		struct mq_open_file input =
		    mq_stage_at(scan->pipeline, i)->read_end;

		if (mq_stage_follows(stage, i) &&
		    mq_process_find(scan->pipeline, ancestor) == NULL &&
		    mq_scan_holds(scan, ancestor, true, &input)) {
			stage->ancestors_copy = input;
			return true;
		}
	}
	return false;
}

bool
mq_scan_search_relatives(struct mq_scan *scan, size_t index)
{
	struct mq_stage *const stage = mq_stage_at(scan->pipeline, index);
	struct mq_proc ours = { .pid = getpid() }, ancestor;
	struct mq_buf hidden = { 0 };
	bool found, may_guess = true;

	if (scan->self.pid == 0)
		mq_proc_read_brief(mq_detach_original_pid(), &scan->self);
	ancestor = scan->self;
	found = search_children(scan, index, &ancestor, &ours, &hidden);
	while (!found && ancestor.parent > 0) {
		struct mq_open_file written = stage->write_end;
		bool writes;

		ours = ancestor;
		mq_proc_read_brief(ours.parent, &ancestor);
		mq_buf_clear(&hidden);
		/* List the ancestor's files before its children, because it
		 * closes a pipe after starting the reader. */
		writes = mq_scan_holds(scan, ancestor.pid, false, &written) &&
		    !runs_upstream(scan, ancestor.pid, index);
		found = search_children(scan, index, &ancestor, &ours, &hidden);
		if (writes && stage->ancestors_copy.pid == 0)
			stage->ancestors_copy = written;
		/* systemd keeps a spare copy of the journal's sockets. */
		if (strcmp(ancestor.name, "systemd") != 0 &&
		    !(found && has_given_away(scan, ancestor.pid, index)) &&
		    reads_stage(scan, ancestor.pid, index)) {
			add_tree(scan, ancestor.pid, index, ours.pid);
			found = true;
		}
		if (!found && may_guess && !writes) {
			for (size_t i = 0; i < MQ_BUF_COUNT(&hidden, pid_t);
			     i++)
				add_tree(scan, MQ_BUF_ITEMS(&hidden, pid_t)[i],
				    index, 0);
			found = hidden.size > 0;
		}
		writes |= !found &&
		    !mq_scan_list_files(scan, ancestor.pid).visible &&
		    mq_proc_is_named(&ancestor, mq_scan_wrappers);
		/* A shell holds both ends while it starts a pipeline. */
		scan->pipeline->unsettled |= ancestor.state ==
			MQ_PROC_RUNNING &&
		    (writes || hidden.size > 0 || !found) && may_guess;
		stage->shared |= writes;
		may_guess &= writes;
	}
	scan->files.failed |= hidden.failed;
	mq_buf_free(&hidden);
	return found;
}

/* Search all processes for the stage's readers: anyone may open a named FIFO,
 * and an orphan's reader is no longer its relative. The first pass checks
 * standard input only. The second, if needed, checks all descriptors (for an
 * unnamed pipe, only within our session), and finds a shell that is about to
 * start the reader. */
static bool
search_everyone(struct mq_scan *scan, size_t index)
{
	const bool named = mq_stage_at(scan->pipeline, index)->named;
	const pid_t session = getsid(0);
	struct mq_buf pids = { 0 };
	bool found = false;

	mq_proc_list_all(&pids);
	for (int turn = 0; turn < 2 && !found; turn++)
		for (size_t i = 0; i < MQ_BUF_COUNT(&pids, pid_t); i++) {
			const pid_t pid = MQ_BUF_ITEMS(&pids, pid_t)[i];

			if (pid == getpid() ||
			    !(turn == 0 ? has_as_input(scan, pid, index) :
					  (named || getsid(pid) == session) &&
					reads_stage(scan, pid, index)))
				continue;
			add_tree(scan, pid, index, 0);
			found = true;
		}
	scan->files.failed |= pids.failed;
	mq_buf_free(&pids);
	return found;
}

/* Find the stage's readers, trying several times. One search can miss a read
 * end that moves meanwhile, from the shell to its child or to that child's
 * standard input, but it cannot move during every search. Searches are slow, so
 * they are not repeated for a stage already known to be unseen. */
static bool
search_for_readers(struct mq_scan *scan, size_t index)
{
	const struct mq_stage *const stage = mq_stage_at(scan->pipeline, index);
	const struct mq_stage *const old = find_old_stage(scan, stage);

	if (old != NULL && old->kind == MQ_STAGE_UNSEEN)
		return mq_scan_search_relatives(scan, index);
	for (int i = 0; i < SEARCHES; i++) {
		if (mq_scan_search_relatives(scan, index) ||
		    (stage->write_end.type == S_IFIFO &&
			search_everyone(scan, index)))
			return true;
		mq_buf_clear(&scan->listed);
	}
	return false;
}

static bool
has_lost_its_readers(const struct mq_open_file *write_end)
{
	struct pollfd end = { .fd = mq_proc_reopen(write_end, O_WRONLY) };
	bool lost;

	if (end.fd == -1)
		return write_end->type == S_IFIFO && errno == ENXIO;
	lost = poll(&end, 1, 0) == 1;
	mq_close_fd(&end.fd);
	return lost;
}

/* Is this ancestor an ordinary filter? In "sort <(mq-tail ... | jq .) |
 * worker", the shell starts us from the process that becomes sort, so sort is
 * our ancestor. We recognize it because it writes to a pipe of its own, and was
 * given our pipe as its input or by name. */
static bool
is_filter(struct mq_scan *scan, const struct mq_stage_process *p)
{
	const struct mq_stage *const stage = mq_stage_at(scan->pipeline,
	    p->stage);
	const struct mq_scan_listing listing = mq_scan_list_files(scan,
	    p->proc.pid);
	size_t inputs = 0;
	bool given = false, piped = false;

	for (size_t i = listing.first; i < listing.end; i++) {
		const struct mq_open_file file = file_at(scan, i);

		piped |= file.fd == STDOUT_FILENO && file.type == S_IFIFO;
		if (mq_is_same_file(&file, &stage->read_end))
			given |= file.fd == STDIN_FILENO ||
			    file.fd >= SUBSTITUTION_FD_MIN || ++inputs > 1;
	}
	return given && piped &&
	    !mq_proc_shares_output(p->proc.pid, p->proc.parent);
}

enum mq_stage_kind
mq_scan_kind_of_readers(struct mq_scan *scan, size_t index)
{
	struct mq_stage *const stage = mq_stage_at(scan->pipeline, index);

	for (size_t i = 0; i < mq_process_count(scan->pipeline); i++) {
		const struct mq_stage_process *const p =
		    mq_process_at(scan->pipeline, i);

		if (p->stage != index || p->child_to_us == 0)
			continue;
		stage->filter = is_filter(scan, p);
		if (!stage->filter || !stage->shared)
			return MQ_STAGE_ANCESTOR;
	}
	return MQ_STAGE_ORDINARY;
}

/* Find the stage's processes and set its kind. Returns false if the pipe only
 * leads back to an earlier stage, and so is no stage at all. */
static bool
find_readers(struct mq_scan *scan, size_t index)
{
	struct mq_stage *const stage = mq_stage_at(scan->pipeline, index);
	bool found = false;

	if (!claim_descendants(scan, index, &found))
		return false;
	if (found || search_for_readers(scan, index))
		stage->kind = mq_scan_kind_of_readers(scan, index);
	else if (has_lost_its_readers(&stage->write_end))
		stage->kind = MQ_STAGE_DEAD;
	else
		stage->kind = MQ_STAGE_UNSEEN;
	return true;
}

struct mq_stage *
mq_scan_add_stage(struct mq_scan *scan, const struct mq_open_file *write_end,
    uint64_t upstream)
{
	struct mq_pipeline *const pipeline = scan->pipeline;
	struct mq_stage stage = { .write_end = *write_end,
		.read_end = *write_end,
		.upstream = upstream };

	for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
		struct mq_stage *const known = mq_stage_at(pipeline, i);

		if (mq_is_same_file(&known->write_end, write_end)) {
			if (i > 0)
				known->upstream |= upstream &
				    ~(UINT64_C(1) << i);
			return NULL;
		}
	}
	if (mq_stage_count(pipeline) == MQ_STAGES_MAX) {
		pipeline->truncated = true;
		return NULL;
	}
	stage.read_end.pid = 0;
	if (write_end->type == S_IFSOCK)
		stage.read_end.inode = mq_socket_peer(write_end->inode);
	else
		stage.named = write_end->device != scan->pipe_device;
	mq_buf_add(&pipeline->stages, &stage, sizeof(stage));
	return pipeline->stages.failed ?
	    NULL :
	    mq_stage_at(pipeline, mq_stage_count(pipeline) - 1);
}

/* Did the pipeline inherit this file, as it would a script's log or the pipes
 * of make's job server? Not if it is a pipe on one of our parent's private
 * descriptors: zsh keeps the pipe of >(...) there until it has started the
 * pipeline, which on a busy machine can take longer than our whole run. */
static bool
is_inherited(struct mq_scan *scan, struct mq_open_file file)
{
	return mq_scan_holds(scan, getpid(), false, &file) ||
	    (mq_scan_holds(scan, scan->self.parent, false, &file) &&
		(file.type != S_IFIFO || file.fd < PRIVATE_FD_MIN));
}

/* Record where a reader's results go, adding a stage for each pipe. An ancestor
 * or a threaded process may have any number of helpers, so only its standard
 * output is followed. */
static void
follow_outputs(struct mq_scan *scan, const struct mq_stage_process *p)
{
	const struct mq_scan_listing listing = mq_scan_list_files(scan,
	    p->proc.pid);

	for (size_t i = listing.first; i < listing.end; i++) {
		const struct mq_open_file file = file_at(scan, i);
		struct mq_stage *const stage = mq_stage_at(scan->pipeline,
		    p->stage);
		const bool is_output = file.fd == STDOUT_FILENO;

		if (!file.writable || file.fd == STDERR_FILENO)
			continue;
		if (file.type == S_IFREG) {
			stage->has_own_file |= !is_inherited(scan, file) &&
			    !(is_output &&
				mq_proc_shares_output(p->proc.pid,
				    p->proc.parent));
			if (is_output)
				stage->output = file;
		} else if (is_output ||
		    (file.type == S_IFIFO && p->proc.threads == 1 &&
			p->child_to_us == 0 && !is_inherited(scan, file))) {
			struct mq_stage *const next = mq_scan_add_stage(scan,
			    &file, UINT64_C(1) << p->stage);
			struct mq_open_file errors;

			if (next != NULL && is_output)
				next->is_log |= mq_proc_file(p->proc.pid,
						    STDERR_FILENO, &errors) &&
				    mq_is_same_file(&errors, &file);
		}
	}
}

/* Follow the outputs of a stage's readers. An ancestor's output is followed
 * only if the ancestor reads our own output directly. */
static void
follow_stage(struct mq_scan *scan, size_t index)
{
	const struct mq_pipeline *const pipeline = scan->pipeline;
	const bool ordinary = mq_stage_at(pipeline, index)->kind ==
	    MQ_STAGE_ORDINARY;

	mq_stage_find_traits(pipeline, index);
	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *const p = mq_process_at(pipeline,
		    i);

		if (p->stage == index && p->reads &&
		    (ordinary || (index == 0 && p->proc.threads == 1)))
			follow_outputs(scan, p);
	}
}

static void
remove_stage(struct mq_pipeline *pipeline, size_t index)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);

	/* Later stages have no processes yet and nothing follows them, so no
	 * index needs adjusting. */
	memmove(stage, stage + 1,
	    (mq_stage_count(pipeline) - index - 1) * sizeof(*stage));
	pipeline->stages.size -= sizeof(*stage);
}

static int
begin_scan(struct mq_scan *scan, struct mq_error *e)
{
	struct stat st;
	int ends[2], rc;

	if (pipe2(ends, O_CLOEXEC) == -1)
		return mq_fail(e, errno, "look at the pipeline");
	if ((rc = fstat(ends[0], &st)) == 0)
		scan->pipe_device = st.st_dev;
	else
		rc = mq_fail(e, errno, "look at the pipeline");
	mq_close_fd(&ends[0]);
	mq_close_fd(&ends[1]);
	return rc;
}

int
mq_scan_end(struct mq_scan *scan, struct mq_error *e)
{
	const bool failed = mq_buf_check(&scan->files, e) == -1 ||
	    mq_buf_check(&scan->listed, e) == -1 ||
	    mq_buf_check(&scan->pipeline->stages, e) == -1 ||
	    mq_buf_check(&scan->pipeline->processes, e) == -1;

	mq_buf_free(&scan->files);
	mq_buf_free(&scan->listed);
	return failed ? -1 : 0;
}

static void
keep_histories(const struct mq_scan *scan)
{
	for (size_t i = 0; i < mq_stage_count(scan->pipeline); i++) {
		struct mq_stage *const stage = mq_stage_at(scan->pipeline, i);
		const struct mq_stage *const old = find_old_stage(scan, stage);

		if (old != NULL &&
		    (old->kind == stage->kind || stage->kind == MQ_STAGE_DEAD))
			stage->history = old->history;
	}
}

int
mq_pipeline_scan(struct mq_pipeline *pipeline, struct mq_error *e)
{
	struct mq_scan scan = { pipeline, .before = pipeline->stages };
	struct mq_open_file output;

	if (begin_scan(&scan, e) == -1)
		return -1;
	if (!mq_inherited_file(STDOUT_FILENO, &output))
		return mq_fail(e, errno, "look at standard output");
	pipeline->stages = (struct mq_buf){ 0 };
	mq_buf_clear(&pipeline->processes);
	pipeline->unsettled = pipeline->truncated = false;
	(void)mq_scan_add_stage(&scan, &output, 0);
	for (size_t index = 0; index < mq_stage_count(pipeline);) {
		if (find_readers(&scan, index))
			follow_stage(&scan, index++);
		else
			remove_stage(pipeline, index);
	}
	keep_histories(&scan);
	mq_buf_free(&scan.before);
	return mq_scan_end(&scan, e);
}
