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
	MQ_PROC_RUNNING, /* or asleep for an unknown reason */
	MQ_PROC_READING, /* blocked in a read of a pipe or a Unix socket */
	MQ_PROC_WAITING, /* for a child */
	/* Waiting for one of several events, perhaps for input. */
	MQ_PROC_POLLING,
	MQ_PROC_SLEEPING /* on anything else, such as a timer or a full pipe */
};

/* A process's counters, which only grow. Those for I/O include the children
 * that it has reaped. */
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
	/* Another user's process, whose usage, files and reason for sleeping
	 * cannot be read. */
	bool hidden;
	bool event_loop; /* it is polling with epoll */
	uint32_t threads;
	int exit_status; /* as from wait(2); -1 until known */
	ino_t input;	 /* inode that it is reading; 0 if unknown */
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

/* A cheaper mq_proc_read, from /proc/PID/stat alone: no I/O counters and no
 * reason for sleeping. The state is GONE, ZOMBIE, RUNNING or SLEEPING. */
void mq_proc_read_brief(pid_t pid, struct mq_proc *proc);

/* Return how often the process has blocked. Not part of mq_proc_read, because
 * it would double the cost. */
uint64_t mq_proc_count_sleeps(pid_t pid);

/* Append a pid_t to pids for each child of proc, oldest first. */
void mq_proc_children(const struct mq_proc *proc, struct mq_buf *pids);

/* Append a pid_t to pids for every process on the system. */
void mq_proc_list_all(struct mq_buf *pids);

/* Append a struct mq_open_file to files for each pipe, socket and regular file
 * that pid has open. Returns false if its descriptors cannot be listed. */
bool mq_proc_files(pid_t pid, struct mq_buf *files);

/* Describe one descriptor of a process. Returns false unless it is a pipe,
 * socket or regular file. */
bool mq_proc_file(pid_t pid, int fd, struct mq_open_file *file);

/* Like mq_proc_file and mq_proc_files, but for the descriptors that this
 * process inherited. mq_inherited_files looks only at those below 1024. */
bool mq_inherited_file(int fd, struct mq_open_file *file);
void mq_inherited_files(struct mq_buf *files);

/* Does file->pid still have the same file open as file->fd? */
bool mq_proc_still_holds(const struct mq_open_file *file);

/* Do the two processes have the same standard output, of whatever type? */
bool mq_proc_shares_output(pid_t pid, pid_t other);

enum mq_device {
	MQ_DEVICE_TERMINAL,
	MQ_DEVICE_NULL,
	MQ_DEVICE_OTHER /* another device, or not a device */
};

enum mq_device mq_proc_output_device(pid_t pid);

/* Could a polling process be waiting for the inode input? False only if it
 * certainly is not. */
bool mq_proc_may_poll(pid_t pid, ino_t input);

/* Is the process's executable in the NULL-terminated list? For a script this
 * tests the interpreter, whereas mq_proc_is_named tests the script's name. */
bool mq_proc_runs(pid_t pid, const char *const *programs);

/* Is the process's name in the NULL-terminated list? */
bool mq_proc_is_named(const struct mq_proc *proc, const char *const *names);

/* Open another process's pipe through /proc, in non-blocking mode. Returns a
 * descriptor that the caller must close, or -1. */
int mq_proc_reopen(const struct mq_open_file *file, int access_mode);

/* Return the inode of a Unix socket's other end, or 0 if it cannot be found. */
ino_t mq_socket_peer(ino_t socket_inode);

#endif
