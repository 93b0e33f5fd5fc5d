/* An operator's dealings with name servers. */
#ifndef MQ_NAMES_ADMIN_H
#define MQ_NAMES_ADMIN_H

#include "cluster/route/name_servers.h"

/* Print what the first that answers knows: its nodes; or, given a name or glob,
 * the groups that hold such topics.  Returns 1 if there are none. */
int mq_directory_list(const struct mq_name_servers *servers, const char *topic,
    bool json, int64_t timeout_us, struct mq_error *e);

/* Have each retire the group.  All are tried, whichever fail. */
int mq_directory_forget(const struct mq_name_servers *servers,
    const char *broker, int64_t timeout_us, struct mq_error *e);

#endif
