#include "log/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/io.h"
#include "log/error_codes.h"

/* The value of mapping->failure when the file has been truncated. */
#define TRUNCATED ESTALE

/*
 * Protects the list of open mappings.  The signal handler can safely take this
 * lock: it runs in the thread that touched a mapping, and no thread touches a
 * mapping while holding the lock.
 */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct mq_mapping *open_mappings;
static struct sigaction previous_action;
static size_t page_bytes; /* 0 until the handler is installed */

/*
 * Work out an errno for a SIGBUS, which carries no reason.  A failed file
 * system also refuses fallocate, and says why.  A full one may accept it,
 * because the file's old blocks are still there, so success means ENOSPC.
 */
static int
guess_errno(const struct mq_mapping *mapping)
{
	struct stat st;

	if (fstat(mapping->fd, &st) == 0 &&
	    (uint64_t)st.st_size < mapping->offset + mapping->size)
		return TRUNCATED;
	if (!mapping->writable || mapping->failure != 0)
		return EIO;
	if (fallocate(mapping->fd, FALLOC_FL_KEEP_SIZE, (off_t)mapping->offset,
		1) == -1 &&
	    errno != EOPNOTSUPP)
		return errno;
	return ENOSPC;
}

static bool
make_private(struct mq_mapping *mapping, int failure)
{
	if (mapping == NULL || mapping->base == NULL)
		return true;
	return atomic_exchange(&mapping->failure, failure) != 0 ||
	    mmap(mapping->base, mapping->size, PROT_READ | PROT_WRITE,
		MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, mapping->fd,
		(off_t)mapping->offset) != MAP_FAILED;
}

/*
 * Make the mapping private, so that the faulting access succeeds when it is
 * repeated.  If a page faults although it is private already, it cannot even be
 * read, and is replaced with zeros.
 */
static bool
absorb_fault(struct mq_mapping *mapping, size_t offset)
{
	const int failure = guess_errno(mapping);

	if (mapping->failure != 0 &&
	    mmap((uint8_t *)mapping->base + offset - offset % page_bytes,
		page_bytes, PROT_READ | PROT_WRITE,
		MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
		return false;
	return make_private(mapping, failure) &&
	    make_private(mapping->partner, failure);
}

static void
on_bus_error(int number, siginfo_t *info, void *context)
{
	const int saved = errno;
	bool absorbed = false;

	(void)context;
	if (info->si_code == BUS_ADRERR) {
		(void)pthread_mutex_lock(&list_lock);
		for (struct mq_mapping *m = open_mappings; m; m = m->next) {
			const size_t offset = (uintptr_t)info->si_addr -
			    (uintptr_t)m->base;

			if (offset / page_bytes <= (m->size - 1) / page_bytes)
				absorbed = absorb_fault(m, offset);
		}
		(void)pthread_mutex_unlock(&list_lock);
	}
	/*
	 * Pass on a signal that is not ours.  A real fault happens again when
	 * we return, but a signal sent by kill has to be raised again.
	 */
	if (!absorbed && sigaction(number, &previous_action, NULL) == 0 &&
	    info->si_code <= 0)
		(void)raise(number);
	errno = saved;
}

static void
register_mapping(struct mq_mapping *mapping)
{
	const struct sigaction action = { .sa_sigaction = on_bus_error,
		.sa_flags = SA_SIGINFO };

	(void)pthread_mutex_lock(&list_lock);
	if (page_bytes == 0) {
		page_bytes = (size_t)sysconf(_SC_PAGESIZE);
		(void)sigaction(SIGBUS, &action, &previous_action);
	}
	if ((mapping->next = open_mappings) != NULL)
		open_mappings->link = &mapping->next;
	mapping->link = &open_mappings;
	open_mappings = mapping;
	(void)pthread_mutex_unlock(&list_lock);
}

static int
map_range(struct mq_mapping *mapping, int fd, uint64_t offset, size_t size,
    bool writable)
{
	void *const base = mmap(NULL, size,
	    PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd,
	    (off_t)offset);

	if (base == MAP_FAILED)
		return -1;
	mq_mapping_close(mapping);
	mapping->fd = fd;
	mapping->base = base;
	mapping->size = size;
	mapping->offset = offset;
	mapping->writable = writable;
	register_mapping(mapping);
	return 0;
}

int
mq_mapping_from_fd(struct mq_mapping *mapping, int fd, size_t size,
    bool writable)
{
	if (map_range(mapping, fd, 0, size, writable) == 0)
		return 0;
	mq_close_fd(&fd);
	return -1;
}

int
mq_mapping_of_part(struct mq_mapping *mapping, int fd, uint64_t offset,
    size_t size)
{
	if (map_range(mapping, fd, offset, size, true) == -1)
		return -1;
	mapping->borrows_fd = true;
	return 0;
}

int
mq_mapping_open(struct mq_mapping *mapping, const struct mq_dir *dir,
    const char *name, size_t least, bool writable, struct mq_error *e)
{
	int fd = mq_file_open(dir, name, writable ? O_RDWR : O_RDONLY, e);
	off_t size;

	mq_mapping_close(mapping);
	if (fd == -1)
		return e->code == ENOENT ? 0 : -1;
	if ((size = lseek(fd, 0, SEEK_END)) < (off_t)least) {
		mq_close_fd(&fd);
		return size == -1 ? mq_file_fail(e, dir, "map", name) : 0;
	}
	if (mq_mapping_from_fd(mapping, fd, (size_t)size, writable) == -1)
		return mq_file_fail(e, dir, "map", name);
	return 1;
}

int
mq_mapping_share(struct mq_mapping *mapping, const struct mq_dir *dir,
    const char *name, size_t size, struct mq_error *e)
{
	int fd = mq_file_open(dir, name, O_RDWR | O_CREAT, e);

	mq_mapping_close(mapping);
	if (fd == -1)
		return -1;
	mq_file_write_in_place(fd);
	if ((errno = posix_fallocate(fd, 0, (off_t)size)) != 0)
		mq_close_fd(&fd);
	if (fd == -1 || mq_mapping_from_fd(mapping, fd, size, true) == -1)
		return mq_file_fail(e, dir, "map", name);
	return 0;
}

void
mq_mapping_close(struct mq_mapping *mapping)
{
	if (mapping->base == NULL)
		return;
	(void)pthread_mutex_lock(&list_lock);
	if ((*mapping->link = mapping->next) != NULL)
		mapping->next->link = mapping->link;
	(void)pthread_mutex_unlock(&list_lock);
	(void)munmap(mapping->base, mapping->size);
	if (!mapping->borrows_fd)
		mq_close_fd(&mapping->fd);
	mapping->borrows_fd = false;
	mapping->base = NULL;
	mapping->failure = 0;
}

bool
mq_mapping_intact(const struct mq_mapping *mapping)
{
	struct statx st;

	/* Do not ask for times: that makes the next write update them. */
	return mapping->base != NULL && mapping->failure == 0 &&
	    statx(mapping->fd, "", AT_EMPTY_PATH, STATX_NLINK | STATX_SIZE,
		&st) == 0 &&
	    st.stx_nlink > 0 && st.stx_size >= mapping->size;
}

int
mq_mapping_check(const struct mq_mapping *mapping, const struct mq_dir *dir,
    struct mq_error *e)
{
	const int failure = mapping->failure;

	if (failure == 0)
		return 0;
	if (failure == TRUNCATED)
		return mq_fault(e, MQ_MOVED,
		    "use store %s: a file was truncated while it was mapped",
		    dir->path);
	return mq_fail(e, failure, "%s store %s",
	    mapping->writable ? "write to" : "read", dir->path);
}
