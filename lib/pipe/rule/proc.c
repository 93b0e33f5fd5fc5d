#include "pipe/rule/proc.h"

#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <dirent.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME_SIZE 32
#define PATH_SIZE 64
#define INHERITED_MAX 1024
#define LINK_SIZE 256
#define CALL_WORDS 3
#define POLLED_MAX 64
#define EXITING_FLAG 0x4 /* PF_EXITING */

/* Newer architectures have only ppoll and pselect6. */
#ifndef SYS_poll
#define SYS_poll SYS_ppoll
#endif
#ifndef SYS_select
#define SYS_select SYS_pselect6
#endif

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
	STAT_PARENT = 4,
	STAT_GROUP = 5,
	STAT_FLAGS = 9,
	STAT_CHILD_FAULTS = 11,
	STAT_USER_TICKS = 14,
	STAT_SYSTEM_TICKS = 15,
	STAT_THREADS = 20,
	STAT_MEMORY = 23,
	STAT_EXIT_STATUS = 52
};

/* Substrings of the kernel function names that /proc/PID/wchan shows for a
 * sleeping process. The full names differ between kernel versions. The first
 * match counts. */
static const struct {
	const char *part;
	enum mq_proc_state state;
} sleep_reasons[] = {
	{ "futex", MQ_PROC_POLLING }, /* first, because of futex_do_wait */
	{ "pipe_read", MQ_PROC_READING },
	{ "unix_stream_data_wait", MQ_PROC_READING },
	{ "unix_stream_read", MQ_PROC_READING }, { "do_wait", MQ_PROC_WAITING },
	{ "sigsuspend", MQ_PROC_WAITING }, { "poll", MQ_PROC_POLLING },
	{ "select", MQ_PROC_POLLING }, { "io_cqring", MQ_PROC_POLLING },
	{ "pipe_wait_readable", MQ_PROC_POLLING }, /* splice(2) */
};

static int
open_entry(pid_t pid, const char *name, int flags)
{
	char path[PATH_SIZE];

	(void)snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
	return open(path, flags | O_CLOEXEC);
}

/* Read the start of /proc/PID/name as a string. Returns false if it is empty or
 * unreadable. */
static bool
read_entry(pid_t pid, const char *name, char *text, size_t size)
{
	const int fd = open_entry(pid, name, O_RDONLY);
	const ssize_t n = fd == -1 ? -1 : read(fd, text, size - 1);

	if (fd != -1)
		(void)close(fd);
	text[n > 0 ? n : 0] = '\0';
	return n > 0;
}

static uint64_t
number_after(const char *text, const char *label)
{
	const char *const found = strstr(text, label);

	return found == NULL ? 0 : strtoull(found + strlen(label), NULL, 10);
}

void
mq_proc_read_brief(pid_t pid, struct mq_proc *proc)
{
	uint64_t fields[STAT_EXIT_STATUS + 1] = { 0 };
	char text[1024], *name, *next;

	*proc = (struct mq_proc){ .pid = pid, .exit_status = -1 };
	if (!read_entry(pid, "stat", text, sizeof(text)) ||
	    (name = strchr(text, '(')) == NULL ||
	    (next = strrchr(text, ')')) == NULL || strlen(next) < 4)
		return;
	(void)snprintf(proc->name, sizeof(proc->name), "%.*s",
	    (int)(next - name - 1), name + 1);
	proc->state = next[2] == 'S' ? MQ_PROC_SLEEPING :
	    next[2] == 'Z'	     ? MQ_PROC_ZOMBIE :
				       MQ_PROC_RUNNING;
	next += 3;
	for (size_t i = STAT_PARENT; i < MQ_COUNT(fields); i++)
		fields[i] = strtoull(next, &next, 10);
	proc->parent = (pid_t)fields[STAT_PARENT];
	proc->group = (pid_t)fields[STAT_GROUP];
	proc->threads = (uint32_t)fields[STAT_THREADS];
	proc->usage.child_faults = fields[STAT_CHILD_FAULTS];
	proc->usage.cpu_ticks = fields[STAT_USER_TICKS] +
	    fields[STAT_SYSTEM_TICKS];
	/* A process whose main thread has exited shows as a zombie while its
	 * other threads run. */
	if (proc->state == MQ_PROC_ZOMBIE && proc->threads > 1)
		proc->state = MQ_PROC_RUNNING;
	/* The kernel sets the exit status before it frees the process's memory,
	 * so the status is valid once the memory is gone. */
	if ((fields[STAT_FLAGS] & EXITING_FLAG) != 0 &&
	    fields[STAT_MEMORY] == 0 && proc->threads == 1)
		proc->exit_status = (int)fields[STAT_EXIT_STATUS];
}

/* Get the number and first arguments of the system call that pid is blocked in.
 * Returns false if they are hidden, as the Yama security module may do. */
static bool
read_call(pid_t pid, uint64_t call[CALL_WORDS])
{
	char text[256], *next = text;

	if (!read_entry(pid, "syscall", text, sizeof(text)) ||
	    strchr(text, ' ') == NULL)
		return false;
	for (size_t i = 0; i < CALL_WORDS; i++)
		call[i] = strtoull(next, &next, 0);
	return true;
}

static ino_t
inode_of(pid_t pid, uint64_t fd)
{
	struct mq_open_file file;

	return mq_proc_file(pid, (int)fd, &file) ? file.inode : 0;
}

/* Read a link such as /proc/PID/exe. target is empty if it is hidden. */
static void
read_link(pid_t pid, const char *name, char target[LINK_SIZE])
{
	char path[PATH_SIZE];
	ssize_t size;

	(void)snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
	size = readlink(path, target, LINK_SIZE - 1);
	target[size > 0 ? size : 0] = '\0';
}

static bool
is_among(const char *name, const char *const *names)
{
	while (*names != NULL && strcmp(name, *names) != 0)
		names++;
	return *names != NULL;
}

bool
mq_proc_runs(pid_t pid, const char *const *programs)
{
	char path[LINK_SIZE];
	const char *slash;

	read_link(pid, "exe", path);
	slash = strrchr(path, '/');
	return slash != NULL && is_among(slash + 1, programs);
}

static bool
read_memory(pid_t pid, uint64_t address, void *to, size_t size)
{
	const int fd = open_entry(pid, "mem", O_RDONLY);
	const bool whole = fd != -1 &&
	    pread(fd, to, size, (off_t)address) == (ssize_t)size;

	if (fd != -1)
		(void)close(fd);
	return whole;
}

static bool
is_call(uint64_t number, long first, long second)
{
	return number == (uint64_t)first || number == (uint64_t)second;
}

bool
mq_proc_may_poll(pid_t pid, ino_t input)
{
	uint64_t call[CALL_WORDS];
	struct pollfd fds[POLLED_MAX];
	fd_set readers;

	FD_ZERO(&readers);
	if (!read_call(pid, call))
		return true;
	if (is_call(call[0], SYS_ppoll, SYS_poll) && call[2] <= POLLED_MAX &&
	    read_memory(pid, call[1], fds, (size_t)call[2] * sizeof(*fds))) {
		for (size_t i = 0; i < call[2]; i++)
			if (fds[i].fd >= 0 &&
			    inode_of(pid, (uint64_t)fds[i].fd) == input)
				return true;
		return false;
	}
	if (is_call(call[0], SYS_pselect6, SYS_select) &&
	    call[1] <= POLLED_MAX &&
	    (call[2] == 0 ||
		read_memory(pid, call[2], &readers, sizeof(uint64_t)))) {
		for (size_t fd = 0; fd < call[1]; fd++)
			if (FD_ISSET(fd, &readers) &&
			    inode_of(pid, fd) == input)
				return true;
		return false;
	}
	return true;
}

static void
find_sleep_reason(struct mq_proc *proc)
{
	static const char *const bash[] = { "bash", NULL };
	uint64_t call[CALL_WORDS];
	char function[128];

	/* wchan is also "0" for a process that has yet to leave the CPU. */
	if (!read_entry(proc->pid, "wchan", function, sizeof(function)) ||
	    function[0] == '0') {
		proc->state = MQ_PROC_RUNNING;
		return;
	}
	for (size_t i = MQ_COUNT(sleep_reasons); i-- > 0;)
		if (strstr(function, sleep_reasons[i].part) != NULL)
			proc->state = sleep_reasons[i].state;
	proc->event_loop = strstr(function, "ep_poll") != NULL ||
	    strstr(function, "epoll") != NULL;
	/* bash's "read -t" waits in select(2) for one descriptor. Count that as
	 * a read. */
	if (proc->state == MQ_PROC_POLLING && proc->threads == 1 &&
	    !proc->event_loop && mq_proc_runs(proc->pid, bash) &&
	    read_call(proc->pid, call) &&
	    (proc->input = inode_of(proc->pid, call[1] - 1)) != 0) {
		proc->state = MQ_PROC_READING;
		return;
	}
	if (proc->state != MQ_PROC_READING)
		return;
	/* Find out what it is reading. A read of a Unix socket may be for a
	 * database's reply and not for our output. */
	if (read_call(proc->pid, call))
		proc->input = inode_of(proc->pid, call[1]);
	if (proc->input == 0 && strstr(function, "pipe") == NULL)
		proc->state = MQ_PROC_POLLING;
}

void
mq_proc_read(pid_t pid, struct mq_proc *proc)
{
	char text[256];

	mq_proc_read_brief(pid, proc);
	if (proc->state == MQ_PROC_GONE || proc->state == MQ_PROC_ZOMBIE)
		return;
	if (proc->state == MQ_PROC_SLEEPING)
		find_sleep_reason(proc);
	/* Read the counters last, so that they include all that the process did
	 * before it went to sleep. */
	if (!read_entry(pid, "io", text, sizeof(text))) {
		/* The /proc files of an exiting process belong to root. That
		 * must not be mistaken for another user's process. */
		const bool had_memory = proc->exit_status == -1;

		mq_proc_read_brief(pid, proc);
		proc->hidden = had_memory && proc->exit_status == -1 &&
		    proc->state != MQ_PROC_GONE;
		if (proc->state == MQ_PROC_SLEEPING)
			proc->state = MQ_PROC_POLLING;
		return;
	}
	proc->usage.read_bytes = number_after(text, "rchar:");
	proc->usage.written_bytes = number_after(text, "wchar:");
	proc->usage.reads = number_after(text, "syscr:");
	proc->usage.writes = number_after(text, "syscw:");
}

uint64_t
mq_proc_count_sleeps(pid_t pid)
{
	char text[8192];

	(void)read_entry(pid, "status", text, sizeof(text));
	return number_after(text, "\nvoluntary_ctxt_switches:");
}

/* Append an int to numbers for each numeric name in the directory. With 64-bit
 * file offsets, struct dirent matches what getdents64(2) writes. */
static void
list_numbers(int directory, struct mq_buf *numbers)
{
	_Alignas(struct dirent) char entries[4096];
	ssize_t size;

	while ((size = syscall(SYS_getdents64, directory, entries,
		    sizeof(entries))) > 0)
		for (ssize_t at = 0; at < size;) {
			const struct dirent *const entry =
			    (const void *)(entries + at);
			char *end;
			const int number = (int)strtol(entry->d_name, &end, 10);

			if (*end == '\0')
				mq_buf_add(numbers, &number, sizeof(number));
			at += entry->d_reclen;
		}
}

static void
add_children_of_thread(pid_t pid, pid_t thread, struct mq_buf *pids)
{
	char name[NAME_SIZE], text[4096];
	pid_t child = 0;
	ssize_t size;
	int fd;

	(void)snprintf(name, sizeof(name), "task/%d/children", (int)thread);
	if ((fd = open_entry(pid, name, O_RDONLY)) == -1)
		return;
	while ((size = read(fd, text, sizeof(text))) > 0)
		for (ssize_t i = 0; i < size; i++) {
			if (text[i] != ' ') {
				child = child * 10 + (text[i] - '0');
				continue;
			}
			mq_buf_add(pids, &child, sizeof(child));
			child = 0;
		}
	(void)close(fd);
}

void
mq_proc_children(const struct mq_proc *proc, struct mq_buf *pids)
{
	struct mq_buf threads = { 0 };
	int directory;

	if (proc->threads <= 1) {
		add_children_of_thread(proc->pid, proc->pid, pids);
		return;
	}
	if ((directory = open_entry(proc->pid, "task", O_RDONLY)) == -1)
		return;
	list_numbers(directory, &threads);
	(void)close(directory);
	for (size_t i = 0; i < MQ_BUF_COUNT(&threads, pid_t); i++)
		add_children_of_thread(proc->pid,
		    MQ_BUF_ITEMS(&threads, pid_t)[i], pids);
	pids->failed |= threads.failed;
	mq_buf_free(&threads);
}

void
mq_proc_list_all(struct mq_buf *pids)
{
	const int directory = open("/proc", O_RDONLY | O_CLOEXEC);

	if (directory == -1)
		return;
	list_numbers(directory, pids);
	(void)close(directory);
}

static bool
describe_target(const struct stat *target, struct mq_open_file *file)
{
	file->type = target->st_mode & S_IFMT;
	file->device = target->st_dev;
	file->inode = target->st_ino;
	file->size = (uint64_t)target->st_size;
	return file->type == S_IFIFO || file->type == S_IFSOCK ||
	    file->type == S_IFREG;
}

/* Describe the descriptor whose /proc link is at path. The mode of the link
 * itself shows whether it is open for reading or writing. */
static bool
describe_file(int directory, const char *path, struct mq_open_file *file)
{
	struct stat st;

	if (fstatat(directory, path, &st, 0) == -1 ||
	    !describe_target(&st, file) ||
	    fstatat(directory, path, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return false;
	file->readable = (st.st_mode & S_IRUSR) != 0;
	file->writable = (st.st_mode & S_IWUSR) != 0;
	return true;
}

/* Inherited descriptors are told by FD_CLOEXEC: all that we open ourselves have
 * it set, and no inherited one does. */
bool
mq_inherited_file(int fd, struct mq_open_file *file)
{
	struct stat st;
	int flags;

	*file = (struct mq_open_file){ .pid = getpid(), .fd = fd };
	if (fcntl(fd, F_GETFD) != 0 || fstat(fd, &st) == -1 ||
	    !describe_target(&st, file) || (flags = fcntl(fd, F_GETFL)) == -1)
		return false;
	file->readable = (flags & O_ACCMODE) != O_WRONLY;
	file->writable = (flags & O_ACCMODE) != O_RDONLY;
	return true;
}

/* One poll(2) finds the open descriptors much faster than listing /proc. */
void
mq_inherited_files(struct mq_buf *files)
{
	struct pollfd fds[INHERITED_MAX];
	const size_t count = (size_t)mq_min(MQ_COUNT(fds),
	    (uint64_t)sysconf(_SC_OPEN_MAX));
	struct mq_open_file file;

	for (size_t i = 0; i < count; i++)
		fds[i] = (struct pollfd){ .fd = (int)i };
	(void)poll(fds, count, 0); /* on failure, every one is tried */
	for (size_t i = 0; i < count; i++)
		if ((fds[i].revents & POLLNVAL) == 0 &&
		    mq_inherited_file((int)i, &file))
			mq_buf_add(files, &file, sizeof(file));
}

bool
mq_proc_file(pid_t pid, int fd, struct mq_open_file *file)
{
	char path[PATH_SIZE];

	*file = (struct mq_open_file){ .pid = pid, .fd = fd };
	(void)snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)pid, fd);
	return describe_file(AT_FDCWD, path, file);
}

bool
mq_proc_still_holds(const struct mq_open_file *file)
{
	struct mq_open_file now;

	return mq_proc_file(file->pid, file->fd, &now) &&
	    mq_is_same_file(&now, file);
}

bool
mq_proc_shares_output(pid_t pid, pid_t other)
{
	char path[PATH_SIZE];
	struct stat outputs[2];

	for (size_t i = 0; i < MQ_COUNT(outputs); i++) {
		(void)snprintf(path, sizeof(path), "/proc/%d/fd/1",
		    (int)(i == 0 ? pid : other));
		if (stat(path, &outputs[i]) == -1)
			return false;
	}
	return outputs[0].st_dev == outputs[1].st_dev &&
	    outputs[0].st_ino == outputs[1].st_ino;
}

enum mq_device
mq_proc_output_device(pid_t pid)
{
	char path[LINK_SIZE];

	read_link(pid, "fd/1", path);
	if (strncmp(path, "/dev/pts/", 9) == 0 ||
	    strncmp(path, "/dev/tty", 8) == 0 ||
	    strcmp(path, "/dev/console") == 0)
		return MQ_DEVICE_TERMINAL;
	if (strcmp(path, "/dev/null") == 0)
		return MQ_DEVICE_NULL;
	return MQ_DEVICE_OTHER;
}

bool
mq_proc_is_named(const struct mq_proc *proc, const char *const *names)
{
	return is_among(proc->name, names);
}

bool
mq_proc_files(pid_t pid, struct mq_buf *files)
{
	const int directory = open_entry(pid, "fd", O_RDONLY);
	struct mq_buf fds = { 0 };

	if (directory == -1)
		return false;
	list_numbers(directory, &fds);
	for (size_t i = 0; i < MQ_BUF_COUNT(&fds, int); i++) {
		struct mq_open_file file = { .pid = pid,
			.fd = MQ_BUF_ITEMS(&fds, int)[i] };
		char name[NAME_SIZE];

		(void)snprintf(name, sizeof(name), "%d", file.fd);
		if (describe_file(directory, name, &file))
			mq_buf_add(files, &file, sizeof(file));
	}
	files->failed |= fds.failed;
	mq_buf_free(&fds);
	(void)close(directory);
	return true;
}

int
mq_proc_reopen(const struct mq_open_file *file, int access_mode)
{
	char name[NAME_SIZE];
	struct stat st;
	int handle, fd = -1;

	/* The descriptor may by now refer to a device, and opening a device has
	 * side effects. So open it with O_PATH first, and check that it is
	 * still the pipe. */
	(void)snprintf(name, sizeof(name), "fd/%d", file->fd);
	if (file->type != S_IFIFO ||
	    (handle = open_entry(file->pid, name, O_PATH)) == -1)
		return -1;
	(void)snprintf(name, sizeof(name), "/proc/self/fd/%d", handle);
	if (fstat(handle, &st) == 0 && st.st_dev == file->device &&
	    st.st_ino == file->inode)
		fd = open(name, access_mode | O_NONBLOCK | O_CLOEXEC);
	(void)close(handle);
	return fd;
}

ino_t
mq_socket_peer(ino_t socket_inode)
{
	const struct {
		struct nlmsghdr head;
		struct unix_diag_req body;
	} request = { { .nlmsg_len = sizeof(request),
			  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
			  .nlmsg_flags = NLM_F_REQUEST },
		{ .sdiag_family = AF_UNIX,
		    .udiag_ino = (uint32_t)socket_inode,
		    .udiag_show = UDIAG_SHOW_PEER,
		    .udiag_cookie = { UINT32_MAX, UINT32_MAX } } };
	struct {
		struct nlmsghdr head;
		struct unix_diag_msg body;
		struct rtattr attribute;
		uint32_t peer;
	} reply;
	const int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC,
	    NETLINK_SOCK_DIAG);
	bool found;

	if (fd == -1)
		return 0;
	found = send(fd, &request, sizeof(request), 0) != -1 &&
	    recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) ==
		(ssize_t)sizeof(reply) &&
	    reply.head.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
	    reply.attribute.rta_type == UNIX_DIAG_PEER;
	(void)close(fd);
	return found ? reply.peer : 0;
}
