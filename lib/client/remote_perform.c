#include "client/remote.h"

int
mq_remote_perform(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	(void)mq;
	(void)op;
	return mq_refuse(e, EX_SOFTWARE, "operations are not built yet");
}
