# The session in mq-tutorial(7) works, and prints what the page shows.
#
# The page's commands run in the test's own shell, so that its "cd" and its
# variables last from one command to the next, as they do for a reader.

load ../helpers

# The address that the page gives its server.  The test lets the kernel pick a
# port instead.
PAGE_ADDRESS=127.0.0.1:7700

# Print the lines of the page's displays, as a reader sees them.
displays() {
	sed -n '/^\.Bd -literal/,/^\.Ed/{/^\./!p}' "$BATS_TEST_DIRNAME/../../man/mq-tutorial.7" |
	    sed 's/\\-/-/g; s/\\&//g; s/\\e/\\/g'
}

# Split the displays into the arrays "commands" and "shown", which has the output
# of each command.  A command starts after "$ ", and goes on after a backslash or
# to the end of a here-document.
read_session() {
	local line last=-1

	commands=() shown=()
	while IFS= read -r line; do
		if [[ $line == '$ '* ]]; then
			last=$((last + 1))
			commands[last]=${line#'$ '} shown[last]=''
		elif [[ ${commands[last]} == *\\ ||
		    (${commands[last]} == *"<<'END'"* && ${commands[last]} != *$'\nEND') ]]; then
			commands[last]+=$'\n'$line
		else
			shown[last]+=$line$'\n'
		fi
	done < <(displays)
}

# Hide what differs from one run to the next: ids, times, the port, and the age
# in a table, which also changes the width of its column.
masked() {
	sed -E 's/\b[0-9a-f]{32}\b/ID/; s/"[0-9-]{10}T[0-9:.]+Z"/TIME/
	    s/(127\.0\.0\.1):[0-9]+/\1:PORT/; s/  [0-9.]+[a-z][0-9a-z.]*  / AGE /; s/ +/ /g'
}

set_status() {
	return "$1"
}

# run_in_foreground COMMAND FILE: run it with its output in FILE.  "last_status"
# is the $? that it starts with, and is then set to its exit status.
run_in_foreground() {
	if { set_status "$last_status"; eval "$1"; } >"$2" 2>&1; then
		last_status=0
	else
		last_status=$?
	fi
}

# run_in_background COMMAND FILE LINES: start it, and wait until FILE has so many
# lines of its output.  If it is the server, set "address" to where it listens.
run_in_background() {
	local command=${1/"-l tls://$PAGE_ADDRESS"/-l tls://127.0.0.1:0}

	eval "spawn $command" >"$2" 2>&1
	last_status=0
	eventually has_lines "$2" "$3"
	[[ $command != mq-serve* ]] || address=$(sed -n 's|.*listening on tls://||p' "$2")
}

@test "each command of the tutorial prints what the page shows" {
	local address=$PAGE_ADDRESS last_status=0 step command printed

	unset MQ_STORE MQ_CREDENTIALS
	export HOME=$BATS_TEST_TMPDIR XDG_STATE_HOME=$BATS_TEST_TMPDIR
	read_session
	((${#commands[@]} > 40))
	for step in "${!commands[@]}"; do
		command=${commands[step]//"$PAGE_ADDRESS"/$address}
		printed=$BATS_TEST_TMPDIR/printed.$step
		echo "\$ $command"
		if [[ $command == *' &' ]]; then
			run_in_background "${command% &}" "$printed" \
			    "$(printf %s "${shown[step]}" | wc -l)"
		else
			run_in_foreground "$command" "$printed"
		fi
		assert_equal "$(masked <"$printed")" "$(masked <<<"${shown[step]}")"
		# A command may fail only where the page goes on to show its status.
		[[ ${commands[step + 1]-} == 'echo $?' ]] || assert_equal "$last_status" 0
	done
}
