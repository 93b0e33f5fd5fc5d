/* Classify a stage by the names of its programs and by where they print. */
#include <sys/stat.h>

#include <unistd.h>

#include "pipe/rule/pipeline.h"

/* Programs that only print their input, or a part or summary of it. In "script
 * | tail" they stand in for the terminal. The formatters are listed apart
 * because what they print to a file may be a wanted result. */
static const char *const pagers[] = { "grep", "head", "less", "logger", "more",
	"tail", "ts", "wc", NULL };
static const char *const formatters[] = { "cat", "column", "cut", "fold", "nl",
	"sed", "sort", "tr", "uniq", NULL };

static const char *const shells[] = { "bash", "dash", "zsh", "ksh93", "fish",
	"xargs", NULL };

/* Programs that may have threads, and hold their output until their input
 * ends. */
static const char *const compressors[] = { "lbzip2", "lz4", "pbzip2", "pigz",
	"pixz", "pzstd", "sort", "xz", "zstd", "zstdmt", NULL };

static bool
is_viewer(const struct mq_stage_process *p)
{
	const bool pager = mq_proc_is_named(&p->proc, pagers);
	struct mq_open_file output;

	if (!pager && !mq_proc_is_named(&p->proc, formatters))
		return false;
	if (mq_proc_file(p->proc.pid, STDOUT_FILENO, &output) &&
	    output.type != S_IFREG)
		return true;
	return pager ? mq_proc_shares_output(p->proc.pid, p->proc.parent) :
		       mq_proc_output_device(p->proc.pid) == MQ_DEVICE_TERMINAL;
}

/* Is the process's output redirected for its results? True for "worker >out",
 * but not for "worker >log 2>&1". */
static bool
prints_results(const struct mq_stage_process *p)
{
	struct mq_open_file output, errors;

	if (mq_proc_shares_output(p->proc.pid, p->proc.parent))
		return false;
	if (!mq_proc_file(p->proc.pid, STDOUT_FILENO, &output))
		return !p->proc.hidden &&
		    mq_proc_output_device(p->proc.pid) == MQ_DEVICE_OTHER;
	return output.type == S_IFREG &&
	    !(mq_proc_file(p->proc.pid, STDERR_FILENO, &errors) &&
		mq_is_same_file(&output, &errors));
}

void
mq_stage_find_traits(const struct mq_pipeline *pipeline, size_t index)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);
	const bool ordinary = stage->kind == MQ_STAGE_ORDINARY;

	stage->viewer = ordinary;
	stage->is_shell = true;
	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *const p = mq_process_at(pipeline,
		    i);

		if (p->stage != index || !p->reads)
			continue;
		stage->viewer = stage->viewer && is_viewer(p);
		stage->is_shell = stage->is_shell &&
		    mq_proc_runs(p->proc.pid, shells);
		stage->compresses |= mq_proc_is_named(&p->proc, compressors);
		stage->prints_results |= ordinary && prints_results(p);
	}
}
