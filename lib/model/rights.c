#include "model/rights.h"

int
mq_rights_need(const struct mq_rights_check *check, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	static const char *const realms[] = { "the store", "topic ", "group ",
		"transaction " };
	const char *verb = "use";

	if (mq_rights_allow(check, rights, realm, name))
		return 0;
	if (rights == MQ_READ)
		verb = "read";
	else if (rights == MQ_WRITE)
		verb = "write to";
	else if (rights == MQ_ADMIN)
		verb = "administer";
	return mq_refuse(e, EX_NOPERM,
	    "permission denied: %s%s may not %s %s%s",
	    check->user != NULL ? "user " : "the user",
	    check->user != NULL ? check->user : "", verb, realms[realm],
	    name != NULL ? name : "");
}
