/* hide-exits [-t] COMMAND...: run it as on a kernel before Linux 6.15, which
 * does not tell how another's child exited.  With -t tracing is forbidden too,
 * as by Yama. */
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <endian.h>
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#define GET_INFO_REQUEST 0xFF0B /* PIDFD_GET_INFO, without its size */

#define LOW_HALF (BYTE_ORDER == BIG_ENDIAN ? 4 : 0)

int
main(int argc, char **argv)
{
	const int no_tracing = argc > 1 && strcmp(argv[1], "-t") == 0;
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
		    offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
		BPF_STMT(BPF_RET | BPF_K,
		    no_tracing ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_ALLOW),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
		    offsetof(struct seccomp_data, args[1]) + LOW_HALF),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffff),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, GET_INFO_REQUEST, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { sizeof(steps) / sizeof(steps[0]),
		steps };
	char **const command = argv + 1 + no_tracing;

	if (command[0] == NULL)
		errx(64, "usage: hide-exits [-t] COMMAND...");
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == -1 ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == -1)
		err(71, "install the filter");
	(void)execvp(command[0], command);
	err(66, "run %s", command[0]);
}
