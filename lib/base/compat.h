/* Linux interfaces that glibc declares and musl, or an older glibc, does not.
 * base/io.h includes this file, so callers use the usual names. */
#ifndef MQ_BASE_COMPAT_H
#define MQ_BASE_COMPAT_H

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <stdio.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#ifndef W_EXITCODE
#define W_EXITCODE(status, signal) ((status) << 8 | (signal))
#endif

#ifndef STATX_TYPE
#include <linux/stat.h>

static inline int
statx(int dirfd, const char *path, int flags, unsigned int mask,
    struct statx *st)
{
	return (int)syscall(SYS_statx, dirfd, path, flags, mask, st);
}
#elif !defined(STATX_MNT_ID) && !defined(__GLIBC__)
/* musl 1.2.5 has statx, but leaves this member of the result unnamed. */
#define STATX_MNT_ID 0x1000U
#define stx_mnt_id __pad1[0]
#endif

#ifndef RENAME_NOREPLACE
#define RENAME_NOREPLACE 1U
#define RENAME_EXCHANGE 2U

static inline int
renameat2(int from_dirfd, const char *from, int to_dirfd, const char *to,
    unsigned int flags)
{
	return (int)syscall(SYS_renameat2, from_dirfd, from, to_dirfd, to,
	    flags);
}
#endif

#if __has_include(<sys/pidfd.h>)
#include <sys/pidfd.h>
#else
static inline int
pidfd_open(pid_t pid, unsigned int flags)
{
	return (int)syscall(SYS_pidfd_open, pid, flags);
}
#endif

#ifndef __GLIBC__
#include <bsd/unistd.h> /* closefrom */

/* musl's free returns memory to the kernel without being asked. */
static inline int
malloc_trim(size_t pad)
{
	(void)pad;
	return 0;
}
#endif

#endif
