/* Recognizes options typed as for tail, kcat, curl, journalctl and similar
 * tools, and says what to type in mq instead. */
#ifndef MQ_CLI_FOREIGN_OPTIONS_H
#define MQ_CLI_FOREIGN_OPTIONS_H

/* Advice for an option that the program lacks, such as "-c" or "--lines"; NULL
 * if there is none. */
const char *mq_foreign_option_advice(const char *program, const char *option);

/* If the value suggests that the user expects another tool's meaning of the
 * option, returns advice, and the caller refuses the value.  Otherwise returns
 * NULL.  option is a long name without its dashes.  For an option that takes no
 * value, value is the next word. */
const char *mq_foreign_value_advice(const char *program, const char *option,
    const char *value);

#endif
