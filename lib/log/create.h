/*
 * Creating files and directories in a store, with permissions that let in
 * exactly the users who can use the store's directory.
 */
#ifndef MQ_LOG_CREATE_H
#define MQ_LOG_CREATE_H

#include <sys/types.h>

/*
 * Prefix of a file's temporary name while it is being created.  Such a file is
 * left behind if its creator is killed.
 */
#define MQ_CREATING_PREFIX ".creating."

/*
 * When running as root, make new files belong to this user and group until
 * mq_act_as_self is called.  This is safer than a chown afterwards, which would
 * never happen if the process were killed in between.
 */
void mq_act_as(uid_t user, gid_t group);
void mq_act_as_self(void);

/*
 * Create and open leaf in the directory parent: a file or, with O_DIRECTORY in
 * flags, a directory.  The new file gives the same access as the directory
 * model_fd.  Returns a descriptor, or -1 with errno set (EEXIST if leaf
 * exists).
 */
int mq_create_like(int model_fd, int parent, const char *leaf, int flags);

/*
 * Rename within a directory, without replacing an existing file.  Returns -1
 * and sets errno on failure (EEXIST if the new name is taken).
 */
int mq_rename_exclusive(int parent, const char *from, const char *to);

#endif
