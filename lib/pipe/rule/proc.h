/* What /proc tells about another process: what it is blocked on, how much work
 * it has done, its children and its open files.
 *
 * A process may exit or change its user between any two reads, so nothing here
 * fails: what cannot be read is reported as gone, hidden or empty. */
#ifndef MQ_PIPE_RULE_PROC_H
#define MQ_PIPE_RULE_PROC_H

#include <sys/types.h>

#include "base/buf.h"

enum mq_proc_state {
	MQ_PROC_GONE,
	MQ_PROC_ZOMBIE,
	MQ_PROC_RUNNING, /* or asleep for a reason that is not known */
	MQ_PROC_READING, /* blocked in a read of a pipe or a Unix socket */
	MQ_PROC_WAITING, /* for a child */
	MQ_PROC_POLLING, /* for one of several events, perhaps for input */
	MQ_PROC_SLEEPING /* on anything else, such as a timer or a full pipe */
};

/* Counters that only grow.  They include the children that it has reaped. */
struct mq_usage {
	uint64_t reads, read_bytes;
	uint64_t writes, written_bytes;
	uint64_t child_faults; /* grows whenever it reaps a child */
	uint64_t cpu_ticks;
	uint64_t sleeps; /* see mq_proc_count_sleeps */
};

struct mq_proc {
	pid_t pid, parent, group;
	char name[16];
	enum mq_proc_state state;
	bool hidden; /* another user's: no usage, files or reason for sleep */
	bool event_loop; /* it is polling with epoll */
	uint32_t threads;
	int exit_status; /* as from wait(2); -1 until that is certain */
	ino_t input;	 /* what it is reading; 0 if the kernel does not say */
	struct mq_usage usage;
};

/* An open pipe, socket or regular file. */
struct mq_open_file {
	pid_t pid;
	int fd;
	mode_t type; /* S_IFIFO, S_IFSOCK or S_IFREG */
	dev_t device;
	ino_t inode;
	uint64_t size;
	bool readable, writable;
};

static inline bool
mq_is_same_file(const struct mq_open_file *a, const struct mq_open_file *b)
{
	return a->inode == b->inode && a->device == b->device;
}

void mq_proc_read(pid_t pid, struct mq_proc *proc);

/* Fill in only pid, parent, group, name, threads and exit_status.  The state is
 * GONE, ZOMBIE, RUNNING or SLEEPING. */
void mq_proc_read_brief(pid_t pid, struct mq_proc *proc);

/* How often it has blocked.  This is apart because it costs as much as all the
 * rest. */
uint64_t mq_proc_count_sleeps(pid_t pid);

/* Add a pid_t to pids for each child, in the order that they were started. */
void mq_proc_children(const struct mq_proc *proc, struct mq_buf *pids);

/* Add a pid_t to pids for every process. */
void mq_proc_list_all(struct mq_buf *pids);

/* Add its open files to files.  Returns false if they cannot be read. */
bool mq_proc_files(pid_t pid, struct mq_buf *files);

/* Returns false if that descriptor is not a pipe, socket or regular file. */
bool mq_proc_file(pid_t pid, int fd, struct mq_open_file *file);

/* As mq_proc_file and mq_proc_files, for the descriptors that we were started
 * with, of those below 1024. */
bool mq_inherited_file(int fd, struct mq_open_file *file);
void mq_inherited_files(struct mq_buf *files);

/* Is the file still open in that process, under that descriptor? */
bool mq_proc_still_holds(const struct mq_open_file *file);

/* Have the two processes the same standard output, of whatever kind? */
bool mq_proc_shares_output(pid_t pid, pid_t other);

enum mq_device {
	MQ_DEVICE_TERMINAL,
	MQ_DEVICE_NULL,
	MQ_DEVICE_OTHER /* or no device at all */
};

enum mq_device mq_proc_output_device(pid_t pid);

/* Of a process that is polling: false if it surely is not for that input. */
bool mq_proc_may_poll(pid_t pid, ino_t input);

/* Is its program in the list, which ends with NULL?  The name of a process that
 * runs a script is the script's. */
bool mq_proc_runs(pid_t pid, const char *const *programs);

/* Is its name in the list, which ends with NULL? */
bool mq_proc_is_named(const struct mq_proc *proc, const char *const *names);

/* Open one of its pipes anew, without blocking.  Returns -1 on failure. */
int mq_proc_reopen(const struct mq_open_file *file, int access_mode);

/* The inode of a Unix socket's other end; 0 if there is none to be found. */
ino_t mq_socket_peer(ino_t socket_inode);

#endif
