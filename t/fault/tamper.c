/* Make the damage that the shell cannot.
 *
 * tamper flip FILE OFFSET
 *	Invert one byte in place.
 * tamper frame FILE OFFSET POSITION [TYPE FLAGS]
 *	Print the frame at OFFSET, made valid for POSITION in the log. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "log/frame.h"

static long long
number(const char *text, long long most)
{
	const char *why;
	const long long value = strtonum(text, 0, most, &why);

	if (why != NULL)
		errx(EX_USAGE, "\"%s\" is %s", text, why);
	return value;
}

static void
flip(int fd, off_t offset)
{
	uint8_t byte;

	if (pread(fd, &byte, 1, offset) != 1)
		errx(EX_DATAERR, "there is no byte at that offset");
	byte = (uint8_t)~byte;
	if (pwrite(fd, &byte, 1, offset) != 1)
		err(EX_IOERR, "write");
}

/* The file is the log's first segment, so an offset is a position. */
static void
print_frame(int fd, off_t offset, char **args)
{
	static uint8_t bytes[64 * MQ_KIB];
	const ssize_t n = pread(fd, bytes, sizeof(bytes), offset);
	struct mq_frame frame;

	if (n == -1 ||
	    mq_frame_decode(&frame, mq_bytes_at(bytes, (size_t)n),
		(uint64_t)offset) != NULL ||
	    frame.size > (size_t)n)
		errx(EX_DATAERR, "there is no small frame at that offset");
	frame.position = (uint64_t)number(args[0], INT64_MAX);
	if (args[1] != NULL) {
		frame.type = (uint8_t)number(args[1], UINT8_MAX);
		frame.flags = (uint8_t)number(args[2], UINT8_MAX);
	}
	mq_frame_encode(&frame, bytes);
	if (fwrite(bytes, frame.size, 1, stdout) != 1 || fflush(stdout) == EOF)
		err(EX_IOERR, "write standard output");
}

int
main(int argc, char **argv)
{
	const bool flips = argc == 4 && strcmp(argv[1], "flip") == 0;
	off_t offset;
	int fd;

	if (!flips &&
	    ((argc != 5 && argc != 7) || strcmp(argv[1], "frame") != 0))
		errx(EX_USAGE, "see the top of t/fault/tamper.c for usage");
	if ((fd = open(argv[2], O_RDWR | O_CLOEXEC)) == -1)
		err(EX_NOINPUT, "open %s", argv[2]);
	offset = number(argv[3], INT64_MAX);
	if (flips)
		flip(fd, offset);
	else
		print_frame(fd, offset, argv + 4);
	return 0;
}
