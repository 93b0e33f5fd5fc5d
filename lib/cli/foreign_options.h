/* Options as tail, kcat, curl, journalctl and their like spell them, and what
 * to type here in their place. */
#ifndef MQ_CLI_FOREIGN_OPTIONS_H
#define MQ_CLI_FOREIGN_OPTIONS_H

/* Advice for an option that the program lacks, such as "-c" or "--lines"; NULL
 * if there is none. */
const char *mq_habit_of_option(const char *program, const char *option);

/* Why a value must be refused, which another tool would read differently; NULL
 * if it need not be.  option is a long name without its dashes.  For an option
 * that takes no value, value is the word after it. */
const char *mq_habit_of_value(const char *program, const char *option,
    const char *value);

#endif
