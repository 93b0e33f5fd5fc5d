# The manual, the completions and the README keep in step with the programs.

load ../helpers

setup() {
	fresh_store
	root=$(realpath "$BATS_TEST_DIRNAME/../..")
	mapfile -t programs < <(basename -s .c "$root"/cmd/mq-*)
	export HOME=$BATS_TEST_TMPDIR TERM=dumb LC_ALL=C.UTF-8
	unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME ZDOTDIR INPUTRC
}

# Each of these prints the options of a program, one a line.

options_in_help() {
	"$1" --help | grep -oE '^ +(-., )?--[a-z0-9-]+' | grep -oE -- '-[^, ]+'
}

options_in_page() {
	grep '^\.It Fl ' "$root/man/$1.1" | grep -oE 'Fl [^ ]+' | sed 's/Fl /-/'
}

options_in_bash() {
	bash -c 'source "$1"; complete -p "$2" >/dev/null || exit
	    COMP_LINE="$2 -" COMP_POINT=$((${#2} + 2))
	    _mq "$2"; printf "%s\n" "${COMPREPLY[@]}"' - "$root/completions/mq.bash" "$1"
}

# shellcheck disable=SC2016 # zsh expands it
options_in_zsh() {
	head -n 1 "$root/completions/_mq" | grep -qw -- "$1" || return
	zsh -fc '_arguments() { print -l -- "$@" }; service=$2; source $1' \
	    - "$root/completions/_mq" "$1" |
	    sed -nE 's/^(\(.*\)|\*)?(-[[:alnum:]-]+)[+=]?\[.*/\2/p'
}

# shellcheck disable=SC2016 # fish expands it
fish_offers() {
	fish --no-config -c 'source $argv[1]; complete -C $argv[2]' \
	    "$root/completions/mq.fish" "$1" | cut -f 1
}

options_in_fish() {
	fish_offers "$1 -"
}

same_options() {
	local program

	for program in "${programs[@]}"; do
		options_in_help "$program" | sort >help
		grep -qx -- --store help
		"options_in_$1" "$program" | sort |
		    diff -u --label "$program --help" --label "$1" help -
	done
}

# completes SHELL LINE WORD: LINE and a tab, typed at an interactive shell, make
# a command whose last argument is WORD.
completes() {
	local shell=$1 start

	if [[ $shell == fish ]]; then
		assert_equal "$(fish_offers "$2" | sed 's|/$||')" "$3"
		return
	fi
	cat >"$shell.rc" <<-'END'
		last() { shift $(($# - 1)); printf '%s\n' "$1" >typed; }
		mq-append() { last "$@"; }
		mq-tail() { last "$@"; }
		mq-gc() { last "$@"; }
		mq-names() { last "$@"; }
		mq-pipe() { last "$@"; }
		mq-query() { last "$@"; }
		mq-replicate() { last "${@%/}"; }
		mq-stat() { last "$@"; }
		mq-work() { last "$@"; }
		mq-topic() { if [ "$1" = list ]; then command mq-topic "$@"; else last "$@"; fi; }
		mq-group() { if [ "$1" = list ]; then command mq-group "$@"; else last "$@"; fi; }
		mq-txn() { if [ "$1" = list ]; then command mq-txn "$@"; else last "$@"; fi; }
	END
	if [[ $shell == bash ]]; then
		printf 'source %q\n' "$root/completions/mq.bash" >>bash.rc
		start='bash --rcfile bash.rc -i'
	else
		printf 'fpath+=(%q); autoload compinit; compinit -u\n' "$root/completions" |
		    cat zsh.rc - >.zshrc
		start='zsh -di'
	fi
	rm -f typed
	printf '%s\t\nexit\n' "$2" | script -qc "$start" /dev/null >screen
	[[ $(<typed) == "$3" ]] || fail "$shell made '$(<typed)' of '$2': $(<screen)"
}

# shellcheck disable=SC2016 # the names are not to be expanded
completions_work() {
	local shell=$1 name

	mq-topic create orders
	mq-topic create -s 'other store' outbox
	mq-topic create -s third host:port
	touch input
	completes "$shell" 'mq-tail -g g ' orders
	completes "$shell" 'mq-append -k key o' orders
	completes "$shell" 'mq-append orders inp' input
	completes "$shell" 'mq-tail -s "other store" o' outbox
	completes "$shell" 'mq-tail -fs ~/third host:' host:port
	completes "$shell" 'mq-topic --store=third show h' host:port
	completes "$shell" 'mq-tail --flush as' async
	completes "$shell" 'mq-tail orders -- mq-inde' mq-index
	completes "$shell" 'mq-topic del' delete
	completes "$shell" 'mq-topic set orders unread=dr' unread=drop
	mq-group seek workers orders earliest
	mq-group seek -s third watchers host:port earliest
	completes "$shell" 'mq-tail orders -g w' workers
	completes "$shell" 'mq-work orders --group w' workers
	completes "$shell" 'mq-pipe -g w' workers
	completes "$shell" 'mq-names --list -t ' orders
	completes "$shell" 'mq-group -s third show ' watchers
	completes "$shell" 'mq-group seek -n -q 0 workers ' orders
	completes "$shell" 'mq-group seek workers orders ea' earliest
	completes "$shell" 'mq-query -m 1 -k key ' orders
	completes "$shell" 'mq-stat --max-lag 5 ' orders
	completes "$shell" 'mq-append -d , -K 2 ' orders
	completes "$shell" 'mq-append --replicas 1 ' orders
	completes "$shell" 'mq-replicate -f store thi' third
	completes "$shell" 'mq-gc --max-age co' consumed
	completes "$shell" 'mq-pipe -g g --batch 5 in o' orders
	completes "$shell" 'mq-work -g g -P 2 ' orders
	mq-append --txn pending orders <<<x
	completes "$shell" 'mq-txn commit ' pending
	completes "$shell" 'mq-txn resolve --older 1m -- mq-inde' mq-index
	for name in 'a$(>ran)' 'b`>ran`' "c';>ran;'\"\\!"; do
		mq-topic create "$name"
		completes "$shell" "mq-tail ${name:0:1}" "$name"
	done
	assert [ ! -e ran ]
}

examples_of() {
	sed -n '/^\.Sh EXAMPLES/,$p' "$root/man/$1" |
	    sed -n 's/^\.Dl //p; /^\.Bd/,/^\.Ed/{/^\./!p}' |
	    sed 's/\\-/-/g; s/\\&//g; s/\\e/\\/g'
}

# The README's indented blocks, without their comments.
readme_commands() {
	awk -v RS= '/^    /' "$root/README.md" | sed 's/^ *//; s/ *#.*//'
}

# runbook HEADING: run the displays of that part of mq-replicate(1).
runbook() {
	sed -n "/^\.Ss $1\$/,/^\.S[sh] /p" "$root/man/mq-replicate.1" |
	    sed -n '/^\.Bd/,/^\.Ed/{/^\./!p}' >steps
	[[ -s steps ]] && bash -e -o pipefail steps
}

# A primary with a group, a delay and a transaction, and a replica of it.
two_stores() {
	export old=$MQ_STORE new=$PWD/new
	seq 3 | mq-append t
	prints 1 mq-tail -g g -m 1 t
	mq-append --at 2040-01-01 t <<<delayed
	mq-append --txn open t <<<prepared
	mq-replicate "$old" "$new"
}

@test "each page has the options of --help, and no others" {
	same_options page
}

@test "bash offers the options of --help, and no others" {
	same_options bash
}

@test "zsh offers the options of --help, and no others" {
	same_options zsh
}

@test "fish offers the options of --help, and no others" {
	same_options fish
}

@test "bash completes names and values, and runs no name" {
	completions_work bash
}

@test "zsh completes names and values, and runs no name" {
	completions_work zsh
}

@test "fish completes names and values, and runs no name" {
	completions_work fish
	run -0 fish_offers 'mq-tail orders -- mq-check --d'
	assert_equal "$output" --dump
}

@test "each setting is in the completions, and in the page with its built-in value" {
	mq-topic create t
	mq-topic defaults -j | jq -r '.setting + " " + .value' | sort >settings
	sed -nE 's/^\.It Cm (.*) Pq /\1 /p' "$root/man/mq-topic.1" | sort | diff settings -
	while read -r setting _; do
		for file in "$root"/completions/{mq.bash,_mq,mq.fish}; do
			grep -qE "[ ']${setting}[=[]" "$file" || fail "$file lacks $setting"
		done
	done <settings
}

@test "the README names every page and example, and the overview every program" {
	for example in "$root"/examples/*; do
		[[ $example == */demo ]] || grep -qF "(examples/${example##*/})" "$root/README.md" ||
		    fail "README lacks $example"
	done
	for page in "$root"/man/*; do
		grep -qF "(man/${page##*/})" "$root/README.md" || fail "README lacks $page"
	done
	for program in "${programs[@]}"; do
		grep -q "^\.It Xr $program 1 " "$root/man/mq.7" || fail "mq.7 lacks $program"
	done
}

@test "the README's two commands carry each line once" {
	producer() { seq 3; }
	worker() { sed 's/^/did /'; }
	export -f producer worker
	readme_commands | grep -v 'make ' >commands
	prints 'did 1 did 2 did 3' bash -e -o pipefail commands
	prints 'did 1 did 2 did 3' bash -e -o pipefail commands
}

# shellcheck disable=SC2016 # the backquotes are Markdown's
@test "the README's tour does what it says, in the store that it names" {
	sed -n '/^`\{3\}sh$/,/^`/{/^`/!p}' "$root/README.md" >tour
	run -0 env -u MQ_STORE -u XDG_STATE_HOME bash -e -o pipefail tour
	assert_output --regexp $'^1\n2\ndid 3\ndid 4\ndid 5\n([0-9]+ 1\n){5}.*sums.*workers'
	prints 5 mq-tail -s "$HOME/.local/state/mq" -n 1 jobs
}

# Nothing is compiled, and nothing is installed outside this test's directory.
@test "the README's make commands work, and CI runs the one that tests" {
	sudo() { "$@"; }
	make() {
		command make -s -C "$root" BUILD="${MQ_BUILD:-build}" -o all -o core \
		    APT=: DESTDIR="$PWD/dest" DISTDIR="$PWD" "$@"
	}
	export root
	export -f sudo make
	readme_commands | grep 'make ' >commands
	grep -qx 'make test-deps test' commands
	sed 's/ -j[^ ]*//' "$root/.ci/run" | grep -x 'make test-deps test'
	# install.bats runs "make deb".
	run -0 bash -e < <(grep -vxE 'make (test-deps test|deb)' commands)
	assert_output --partial '100 jobs: 0 lost'
	ls mq-*.tar.gz dest/usr/local/bin/mq-{tail,serve}
	prints '' find "dest$HOME/.local" ! -type d
	man -l "$root/man/mq.7" >page
	grep -q 'THE PIPE RULE' page
	man -M dest/usr/local/share/man mq | cmp - page
}

@test "the completions are those that make completions would write" {
	local file

	for file in "$root"/completions/{mq.bash,_mq,mq.fish}; do
		"$root/completions/generate" "$MQ_BUILD/bin" "$file" | diff -u "$file" -
	done
}

@test "the overview's examples do what they say" {
	examples_of mq.7 >examples
	run -0 bash -e -o pipefail examples
	assert_output --regexp $'^5\n[{].*"body":"5"[}]\no-7 paid$'
	prints '1 3 5' mq-tail odds
	prints '1 2 3 4 5' mq-tail tasks
}

@test "every file, function and target that mq-internals names exists" {
	local page=$root/man/mq-internals.7

	named() { grep -E '^\.' "$page" | grep -oE "[. ]$1 [^ \"]+" | sed 's/.* //' | sort -u; }
	mapfile -t files < <(named Pa)
	((${#files[@]} > 50))
	(cd "$root" && ls -d "${files[@]}" >/dev/null)
	grep -rhoE --include='*.[ch]' '^mq_[a-z_]+\(|\bMQ_[A-Z_]+' "$root/lib" |
	    tr -d '(' | cat - <(grep -oE '\bmq_[a-z_]+\(' "$root/lib/mq.h" | tr -d '(') |
	    sort -u >defined
	{ named Fn; named Dv; } | sort >wanted
	has_lines wanted 40
	prints '' comm -13 defined wanted
	for target in $(named make); do
		grep -qE "^([a-z-]+ )*$target( [a-z-]+)*:" "$root/t/rules.mk" || fail "no target $target"
	done
}

@test "the examples in the pages run" {
	echo '2026-12-25 10:00:00 INFO request=r1' >app.log
	echo '{"customer":{"id":7}}' >orders.jsonl
	# In an order in which each finds what the earlier ones made.
	for page in append tail work ack pipe txn query check index topic group stat gc user; do
		examples_of "mq-$page.1" >examples
		assert [ -s examples ]
		run -0 bash -e -o pipefail examples
	done
}

@test "the runbook's switchover loses nothing, and turns the old primary's writers away" {
	two_stores
	mq-append t <<<4
	prints 2 mq-tail -g g -m 1 t
	prints '' runbook 'Switching over'
	refuses 75 "its primary, $new" mq-append t <<<stray
	mq-txn -s new commit open
	prints '3 4 prepared delayed' at_time '2040-01-02 00:00:00' mq-tail -s new -g g t
	spawn mq-replicate -f "$new" "$old"
	mq-append -s new --replicas 1 t <<<5
	prints '1 2 3 4 prepared delayed 5' mq-tail t
}

@test "the runbook's failover and rejoin bring back the tail that was not copied" {
	two_stores
	mq-append -k key t <<<4
	mq-append u <<<other
	prints '' runbook 'Failing over'
	mq-append -s new t <<<5
	says 0 'set aside' mq-replicate "$new" "$old"
	lost=$(echo store/lost/*) prints '' runbook Rejoining
	prints '2 3 5 4' mq-tail -s new -g g t
	prints 4 mq-query -s new -k key
	prints other mq-tail -s new u
}
