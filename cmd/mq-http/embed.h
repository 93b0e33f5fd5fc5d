/*
 * Embedding files of the source tree in the program.  The compiler does not
 * report these files as dependencies, so the Makefile must list them.
 */
#ifndef MQ_HTTP_EMBED_H
#define MQ_HTTP_EMBED_H

/* Define a string, name, that holds the text file at path, which is relative to
 * the top of the tree.  Use at file scope. */
#define EMBED(name, path)                         \
	__asm__(".pushsection .rodata\n"          \
		".global " #name "\n"             \
		".hidden " #name "\n" #name ":\n" \
		".incbin \"" path "\"\n"          \
		".byte 0\n"                       \
		".popsection");                   \
	extern const char name[]

#endif
