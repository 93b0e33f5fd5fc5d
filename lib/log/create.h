/* Creating files and directories that exactly the users of a store can use. */
#ifndef MQ_LOG_CREATE_H
#define MQ_LOG_CREATE_H

#include <sys/types.h>

/* Begins the name of a file that is being created, or whose maker was killed.
 */
#define MQ_CREATING_PREFIX ".creating."

/* Have what root creates belong to a user, until mq_act_as_self.  A chown
 * afterwards could be cut off by a kill. */
void mq_act_as(uid_t user, gid_t group);
void mq_act_as_self(void);

/* Create and open a file or, with O_DIRECTORY, a directory, with the access
 * that the directory model_fd gives.  Sets errno, to EEXIST if it is there. */
int mq_create_like(int model_fd, int parent, const char *leaf, int flags);

/* Rename within a directory.  Sets errno, to EEXIST if the name is taken. */
int mq_rename_exclusive(int parent, const char *from, const char *to);

#endif
