#include "store/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"

#define NAME "checkpoint"
#define WORD "flushed"
#define DIGITS 20 /* fixed, so that a write fully covers the previous one */

int
mq_numbers_read(const struct mq_dir *dir, const char *name, const char *word,
    uint64_t *numbers, size_t count, struct mq_error *e)
{
	int fd = mq_file_open(dir, name, O_RDONLY, e);
	char text[128] = { 0 };
	const char *const fields = text + strlen(word);
	ssize_t n;

	memset(numbers, 0, count * sizeof(*numbers));
	if (fd == -1)
		return e->code == ENOENT ? 0 : -1;
	n = mq_read_at(fd, text, sizeof(text) - 1, 0);
	mq_close_fd(&fd);
	if (n == -1)
		return mq_file_fail(e, dir, "read", name);
	if (strncmp(text, word, strlen(word)) != 0)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (fields[i * (1 + DIGITS)] != ' ' ||
		    strspn(fields + i * (1 + DIGITS) + 1, "0123456789") !=
			DIGITS)
			return 0;
	for (size_t i = 0; i < count; i++)
		numbers[i] = strtoull(fields + i * (1 + DIGITS), NULL, 10);
	return 1;
}

int
mq_flushed_read(const struct mq_dir *dir, const char *name, uint64_t *position,
    struct mq_error *e)
{
	return mq_numbers_read(dir, name, WORD, position, 1, e);
}

int
mq_flushed_write(int fd, uint64_t position)
{
	char text[64];

	(void)snprintf(text, sizeof(text), WORD " %0*" PRIu64 "\n", DIGITS,
	    position);
	return mq_write_at(fd, mq_bytes_of(text), 0);
}

int
mq_checkpoint_read(const struct mq_dir *dir, uint64_t *position,
    struct mq_error *e)
{
	return mq_flushed_read(dir, NAME, position, e);
}

int
mq_checkpoint_create(const struct mq_dir *dir, struct mq_error *e)
{
	return mq_file_replace(dir, NAME,
	    mq_bytes_of(WORD " 00000000000000000000\n"), 0, true, e);
}

int
mq_checkpoint_write(struct mq_store *store, uint64_t position,
    struct mq_error *e)
{
	if (store->checkpoint_fd == -1)
		store->checkpoint_fd = mq_file_open(&store->dir, NAME,
		    O_WRONLY | O_CREAT, e);
	if (store->checkpoint_fd == -1)
		return -1;
	/*
	 * Ignore a full disk: the checkpoint is allowed to lag, and on btrfs
	 * even overwriting it needs a free block.
	 */
	if (mq_flushed_write(store->checkpoint_fd, position) == -1 &&
	    errno != ENOSPC && errno != EDQUOT)
		return mq_file_fail(e, &store->dir, "write", NAME);
	store->checkpoint_unsynced = true;
	return 0;
}

int
mq_checkpoint_sync(struct mq_store *store, struct mq_error *e)
{
	if (!store->checkpoint_unsynced)
		return 0;
	store->checkpoint_unsynced = false;
	return mq_file_sync(&store->dir, NAME, e);
}
