#!/usr/bin/env bats
# mq-tail without a group: output forms, topics and filters.

load ../helpers

# Two words with one CRC-32C, 98f2c7e0.
TWIN=awrqrbei OTHER_TWIN=gtyziptw

@test "a missing store or topic is an error, and is not created" {
	refuses 66 store mq-tail t
	[[ ! -e store ]]
	mq-append t <<<a
	refuses 66 'topic u: no such topic' mq-tail t u
	refuses 66 'u\*' mq-tail 'u*'
}

@test "-0, -w and the default end each message in their own way" {
	printf 'a\n\nb\n' | mq-append t
	mq-tail -0 t | cmp - <(printf 'a\0\0b\0')
	mq-tail -w t | cmp - <(printf ab)
	mq-tail t | cmp - <(printf 'a\n\nb\n')
}

@test "-j has the fixed fields always, and the others when present" {
	id=$(at_time '2026-03-01 12:00:00' mq-append -p t <<<a)
	mq-append -k k -t g -H h=v t <<<b
	mq-tail -j t | jq -se --arg id "$id" '
	    (.[0] | del(.time)) ==
	        { topic: "t", queue: 0, offset: 0, id: $id, body: "a" } and
	    (.[0].time | test("^2026-03-01T12:00:00(\\.0+)?Z$")) and
	    (.[1] | [.offset, .key, .tag, .headers]) == [1, "k", "g", { h: "v" }]'
}

@test "-F fills in fields and escapes, and leaves absent ones empty" {
	mq-append -k k -t g -H h=v t <<<abc
	mq-append t <<<d
	mq-tail -F '{topic}/{queue}/{offset}\t{key},{tag},{header.h}\{{size}\}{body}\0' t |
	    cmp - <(printf 't/0/0\tk,g,v{3}abc\0t/0/1\t,,{1}d\0')
	refuses 64 'unknown field \{ofset\}' mq-tail -F '{ofset}' t
}

@test "bodies that hold the separator draw one warning" {
	printf 'a\nb\0c\nd\0' | mq-append -0 t
	says 0 'offset 0: .*newline' mq-tail t >out
	prints "a b c d" cat out
	says 0 newline mq-tail -F '{body}\n' t >out
	printf 'a\0b\nc\0d\n' | mq-append u
	says 0 NUL mq-tail -0 u >out
	mq-tail -0 t >out 2>err
	mq-tail -j t u >out 2>>err
	[[ ! -s err ]]
}

@test "several topics and queues come out in the order they went in" {
	mq-topic create a queues=2
	mq-append b <<<1
	mq-append -q 1 a <<<2
	mq-append b <<<3
	mq-append -q 0 a <<<4
	prints "1 2 3 4" mq-tail a b
	prints 2 mq-tail -q 1 a
	refuses 64 'no queue 2' mq-tail -q 2 a
}

@test "globs match whole names, and a topic named twice is read once" {
	for topic in log.a log.b log.cc blog.a; do
		mq-append "$topic" <<<"$topic"
	done
	prints "log.a log.b log.cc" mq-tail 'log.*'
	prints "log.a log.b" mq-tail 'log.?'
	prints log.b mq-tail 'log.[!a]'
	prints "log.a blog.a" mq-tail log.a '*.a' log.a
}

@test "? in a glob matches one character, not one byte" {
	mq-append café <<<a
	LC_ALL=C.UTF-8 prints a mq-tail 'caf?'
}

@test "it stops at the end as it stood at the start" {
	seq 400000 >in
	mq-append t in
	spawn_piped mq-tail t
	takes 1
	mq-append t <<<late
	cmp <(tail -n +2 in) <&8
	ends_with 0 $!
}

@test "a topic can be appended to itself" {
	seq 100000 | mq-append t
	mq-tail t | mq-append t
	holds t 200000
}

@test "filters match exactly, and all of them must" {
	mq-append -t red -k a -H x=1 -H y=2 t <<<1
	mq-append -t redder -k ab -H x=12 t <<<2
	mq-append -t blue -k a -H y=2 t <<<3
	mq-append t <<<4
	mq-append -k '' -H x= t <<<5
	prints 1 mq-tail -t red t
	prints "1 3" mq-tail -t blue,red t
	prints "1 3" mq-tail -t blue -t red t
	prints "1 3" mq-tail -k a t
	prints 5 mq-tail -k '' t
	prints 1 mq-tail -H x=1 t
	prints 5 mq-tail -H x= t
	prints 1 mq-tail -H y=2 -H x=1 t
	prints 3 mq-tail -k a -t blue -H y=2 t
	prints "" mq-tail -k ab -t red t
	prints "" mq-tail -t RED t
}

@test "filters are applied at the store, so the rest never cross a link" {
	printf '{"body":"%s","key":"%s","tag":"%s","headers":{"h":"%s"}}\n' \
	    other b b b wanted a a a other b b b | mq-append -j t
	for filter in key=a tag=a header=h=a; do
		prints wanted mq-tail -s "exec:mq-serve --stdio -s store | tee $filter" "--$filter" t
		eventually grep -q wanted "$filter"
		run -1 grep -q other "$filter"
	done
}

@test "keys and tags with one checksum are told apart, and counted after" {
	for n in 1 3 5; do
		printf '{"body":"%s","key":"%s","tag":"%s"}\n' \
		    "$n" "$TWIN" "$TWIN" $((n + 1)) "$OTHER_TWIN" "$OTHER_TWIN"
	done >in
	mq-append -j together in
	mq-append -j --batch 1 apart in
	mq-append -j -z packed in
	for topic in together apart packed; do
		for filter in -k -t; do
			prints "1 3 5" mq-tail "$filter" "$TWIN" "$topic"
			prints "2 4" mq-tail "$filter" "$OTHER_TWIN" -m 2 "$topic"
			prints "3 5" mq-tail "$filter" "$TWIN" -n 2 "$topic"
		done
	done
}

@test "a key is found in a queue that -q chose, or from before a topic grew" {
	mq-append -k k t <<<1
	mq-topic set t queues=3
	for queue in 0 1 2; do
		mq-append -k k -q "$queue" t <<<$((queue + 2))
	done
	prints "1 2 3 4" mq-tail -k k t
}

@test "it dies of SIGPIPE, quietly, when its reader goes" {
	seq 400000 | mq-append t
	spawn_piped mq-tail t 2>err
	takes 1
	exec 8<&-
	ends_with 141 $!
	[[ ! -s err ]]
}

@test "output that cannot be written is an error" {
	mq-append t <<<a
	says 75 'write standard output: No space' mq-tail t >/dev/full
}
