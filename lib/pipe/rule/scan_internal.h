/* The parts of pipeline_scan.c that detach_check.c also uses. */
#ifndef MQ_PIPE_RULE_SCAN_INTERNAL_H
#define MQ_PIPE_RULE_SCAN_INTERNAL_H

#include "pipe/rule/pipeline.h"

/* The working state of one scan. */
struct mq_scan {
	struct mq_pipeline *pipeline;
	struct mq_buf before; /* struct mq_stage, from the previous scan */
	struct mq_buf files;  /* struct mq_open_file, of the listed processes */
	struct mq_buf listed; /* struct mq_scan_listing */
	/* The process that our parent started; read on first use. */
	struct mq_proc self;
	dev_t pipe_device; /* the device number of unnamed pipes */
};

/* The open files of one process, cached for the length of a scan. */
struct mq_scan_listing {
	pid_t pid;
	bool visible;
	size_t first, end; /* its range of scan->files */
};

/* Programs that start a command and keep its standard files open. We go by
 * their names when they belong to another user, which hides their files from
 * us. */
extern const char *const mq_scan_wrappers[];

/* Return the open files of pid. The result is cached in the scan. */
struct mq_scan_listing mq_scan_list_files(struct mq_scan *scan, pid_t pid);

/* Does pid have *file open for reading (or, if reading is false, for writing)?
 * If so, *file is set to its lowest such descriptor. */
bool mq_scan_holds(struct mq_scan *scan, pid_t pid, bool reading,
    struct mq_open_file *file);

/* Add a stage for the pipe write_end, and return it. Returns NULL if there is
 * no room, or if the pipe is already known, in which case only upstream is
 * merged. */
struct mq_stage *mq_scan_add_stage(struct mq_scan *scan,
    const struct mq_open_file *write_end, uint64_t upstream);

/* Go up through our ancestors until one of them, or one of their children,
 * reads the stage. Returns true if a reader was found. Another user's process
 * shows no files, so it is assumed to be a reader if it is where the shell
 * would have put one. */
bool mq_scan_search_relatives(struct mq_scan *scan, size_t index);

/* Classify a stage whose readers have been found. An ancestor that is a filter
 * with a shared pipe counts as ordinary, because it exits once we have
 * detached. */
enum mq_stage_kind mq_scan_kind_of_readers(struct mq_scan *scan, size_t index);

/* Free the scan's lists of files. Fails if the scan ran out of memory. */
int mq_scan_end(struct mq_scan *scan, struct mq_error *e);

#endif
