/* The administrative commands of mq-names: --list and --forget. */
#ifndef MQ_NAMES_ADMIN_H
#define MQ_NAMES_ADMIN_H

#include "cluster/route/name_servers.h"

/* Print what the first name server to answer knows: all nodes or, given a topic
 * name or glob, the broker groups that hold it.  Returns 1 if there are
 * none. */
int mq_names_admin_list(const struct mq_name_servers *servers,
    const char *topic, bool json, int64_t timeout_us, struct mq_error *e);

/* Have every name server retire the broker group.  All are tried, even if some
 * fail. */
int mq_names_admin_forget(const struct mq_name_servers *servers,
    const char *broker, int64_t timeout_us, struct mq_error *e);

#endif
